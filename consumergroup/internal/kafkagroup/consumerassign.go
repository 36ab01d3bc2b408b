package kafkagroup

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/arusmq/arus/consumergroup/internal/assign"
)

// The names of the assignors.
const (
	uniformAssignor = "uniform"
	rangeAssignor   = "range"
)

// assignors rewrite the topics' owners, given how many members there are.
var assignors = map[string]func([]assign.Topic, int){uniformAssignor: assign.Balance, rangeAssignor: assignRanges}

// assignRanges gives each subscriber one run of a topic's partitions. So topics with the same subscribers and the same
// number of partitions have each partition number on one member, as a join of two topics needs.
func assignRanges(topics []assign.Topic, _ int) {
	for _, t := range topics {
		rest := t.Owners
		for i := range rest {
			rest[i] = assign.Nobody
		}
		for i, member := range t.Subscribers {
			left := len(t.Subscribers) - i
			share := (len(rest) + left - 1) / left
			for partition := range share {
				rest[partition] = member
			}
			rest = rest[share:]
		}
	}
}

// assignor returns the one that most members ask for.
func (c *Consumer) assignor() string {
	votes := map[string]int{}
	for _, m := range c.members {
		if m.Assignor != "" {
			votes[m.Assignor]++
		}
	}
	return cmp.Or(winner(votes), uniformAssignor)
}

// retarget works out the members' targets if they are stale, and raises the group's epoch if anything has changed.
func (c *Consumer) retarget() {
	if !c.stale {
		return
	}
	// A static member keeps its place in this order when it restarts under a new id.
	members := slices.SortedFunc(maps.Values(c.members), func(a, b *Member) int {
		return cmp.Or(strings.Compare(a.InstanceId, b.InstanceId), strings.Compare(a.ID, b.ID))
	})
	changed := c.membersChanged
	for i, target := range c.plan(members) {
		m := members[i]
		changed = changed || !target.equals(m.target)
		m.target = target
		if m.Epoch == awayEpoch { // It is not working, so there is no release to wait for.
			c.releaseSurplus(m)
		}
	}
	if changed {
		c.nextEpoch()
	}
	c.stale, c.membersChanged = false, false
}

func (c *Consumer) releaseSurplus(m *Member) {
	if surplus := m.assigned.without(m.target); len(surplus) > 0 {
		c.release(m, surplus)
		c.saveOwner(m)
	}
}

// plan returns a new target for each member.
func (c *Consumer) plan(members []*Member) []partitionSet {
	targets := make([]partitionSet, len(members))
	previous := map[Partition]int{}
	subscribers := map[string][]int{}
	for i, m := range members {
		targets[i] = partitionSet{}
		for p := range m.target {
			previous[p] = i
		}
		for _, topic := range m.Topics {
			subscribers[topic] = append(subscribers[topic], i)
		}
	}
	topics := c.topics()
	plans := make([]assign.Topic, len(topics))
	for i, t := range topics {
		plans[i] = assign.Topic{Subscribers: subscribers[t.Name], Owners: make([]int, t.Partitions)}
		for index := range t.Partitions {
			owner, found := previous[Partition{t.UUID, index}]
			if !found {
				owner = assign.Nobody
			}
			plans[i].Owners[index] = owner
		}
	}
	assignors[c.assignor()](plans, len(members))
	for i, t := range topics {
		for index, owner := range plans[i].Owners {
			if owner != assign.Nobody {
				targets[owner][Partition{t.UUID, int32(index)}] = 0
			}
		}
	}
	return targets
}
