// Package assign shares partitions among members, moving as few as it can. It uses only the standard library.
package assign

import (
	"cmp"
	"slices"
)

// Nobody stands for no member.
const Nobody = -1

// A Topic is a set of partitions and who may have them. Members are numbered from 0.
type Topic struct {
	Subscribers []int // the members that subscribe to the topic
	Owners      []int // each partition's member, or Nobody
}

// Balance rewrites the topics' Owners. Each topic's partitions end up spread evenly over its subscribers, and the
// remainder goes where it evens out the members' totals. An owner is changed only if that makes things more even, so
// balancing a balanced group, or any subset of its members, moves nothing.
func Balance(topics []Topic, members int) {
	totals := make([]int, members)
	balancers := make([]balancer, len(topics))
	for i, topic := range topics {
		balancers[i] = newBalancer(topic, totals)
	}
	for _, t := range balancers {
		t.assignUnowned()
	}
	// The loop ends, because each move lowers the sum of the squares of the allocations' sizes, or keeps that sum and
	// lowers the sum of the squares of the totals.
	for moved := true; moved; {
		moved = false
		for _, t := range balancers {
			for t.moveOne() {
				moved = true
			}
		}
	}
}

// An allocation is one member's partitions of one topic, ordered by how long the member has had them, longest first.
type allocation struct {
	member     int
	partitions []int
}

// A balancer balances one topic.
type balancer struct {
	owners      []int
	allocations []*allocation
	totals      []int // by member, over all topics
}

func newBalancer(topic Topic, totals []int) balancer {
	t := balancer{owners: topic.Owners, totals: totals}
	byMember := make(map[int]*allocation, len(topic.Subscribers))
	for _, member := range topic.Subscribers {
		byMember[member] = &allocation{member: member}
		t.allocations = append(t.allocations, byMember[member])
	}
	for partition, owner := range t.owners {
		if h := byMember[owner]; h != nil {
			t.give(h, partition)
		} else {
			t.owners[partition] = Nobody
		}
	}
	return t
}

func (t balancer) give(h *allocation, partition int) {
	h.partitions = append(h.partitions, partition)
	t.owners[partition] = h.member
	t.totals[h.member]++
}

func (t balancer) compare(a, b *allocation) int {
	return cmp.Or(len(a.partitions)-len(b.partitions), t.totals[a.member]-t.totals[b.member])
}

func (t balancer) assignUnowned() {
	for partition, owner := range t.owners {
		if owner == Nobody && len(t.allocations) > 0 {
			t.give(slices.MinFunc(t.allocations, t.compare), partition)
		}
	}
}

func (t balancer) moveOne() bool {
	if len(t.allocations) < 2 {
		return false
	}
	from, to := slices.MaxFunc(t.allocations, t.compare), slices.MinFunc(t.allocations, t.compare)
	lead, totalLead := len(from.partitions)-len(to.partitions), t.totals[from.member]-t.totals[to.member]
	if lead == 0 || lead == 1 && totalLead < 2 {
		return false
	}
	last := len(from.partitions) - 1
	t.give(to, from.partitions[last])
	from.partitions = from.partitions[:last]
	t.totals[from.member]--
	return true
}
