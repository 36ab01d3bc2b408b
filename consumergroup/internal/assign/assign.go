// Package assign shares partitions among members, moving as few as it can.
package assign

import (
	"cmp"
	"slices"
)

// Nobody stands for no member.
const Nobody = -1

// A Topic is a set of partitions and who may have them. Members are numbered from 0.
type Topic struct {
	Takers []int // the members that take the topic
	Owners []int // by partition
}

// Balance rewrites the topics' Owners. Each topic's partitions end up spread
// evenly over its takers, and the odd ones go where they even out the totals.
// An owner is changed only if that makes things more even, so balancing a
// balanced group, or any subset of its members, moves nothing.
func Balance(topics []Topic, members int) {
	totals := make([]int, members)
	tables := make([]table, len(topics))
	for i, topic := range topics {
		tables[i] = newTable(topic, totals)
	}
	for _, t := range tables {
		t.placeUnowned()
	}
	// Each move lowers the sum of the squares of the hands, or keeps it and lowers that of the totals.
	for moved := true; moved; {
		moved = false
		for _, t := range tables {
			for t.moveOne() {
				moved = true
			}
		}
	}
}

// A hand is one member's partitions of one topic, those it has had longest first.
type hand struct {
	member     int
	partitions []int
}

// A table is a topic being dealt.
type table struct {
	owners []int
	hands  []*hand
	totals []int // by member, over all topics
}

func newTable(topic Topic, totals []int) table {
	t := table{owners: topic.Owners, totals: totals}
	byMember := make(map[int]*hand, len(topic.Takers))
	for _, member := range topic.Takers {
		byMember[member] = &hand{member: member}
		t.hands = append(t.hands, byMember[member])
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

func (t table) give(h *hand, partition int) {
	h.partitions = append(h.partitions, partition)
	t.owners[partition] = h.member
	t.totals[h.member]++
}

func (t table) compare(a, b *hand) int {
	return cmp.Or(len(a.partitions)-len(b.partitions), t.totals[a.member]-t.totals[b.member])
}

func (t table) placeUnowned() {
	for partition, owner := range t.owners {
		if owner == Nobody && len(t.hands) > 0 {
			t.give(slices.MinFunc(t.hands, t.compare), partition)
		}
	}
}

func (t table) moveOne() bool {
	if len(t.hands) < 2 {
		return false
	}
	from, to := slices.MaxFunc(t.hands, t.compare), slices.MinFunc(t.hands, t.compare)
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
