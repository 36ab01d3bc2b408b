package multiraft

import "testing"

func TestAFreedCampaignSlotGoesToTheWaitingGroupWithTheBestPriority(t *testing.T) {
	host, slots := &Host{scheduler: newScheduler(t.Context())}, newCampaignSlots()
	holder := &Group{host: host}
	for g := holder; len(slots.holders) < maxCampaignSlots; g = new(Group) {
		if !slots.acquire(g, anyVoter) {
			t.Fatal("a free slot was refused")
		}
	}

	ordinary, preferred, promoted, gone := &Group{host: host}, &Group{host: host}, &Group{host: host}, &Group{host: host}
	for _, waiting := range []struct {
		group    *Group
		priority campaignPriority
	}{{gone, aheadOfAPeer}, {ordinary, anyVoter}, {promoted, anyVoter}, {preferred, preferredLeader}, {promoted, aheadOfAPeer}} {
		if slots.acquire(waiting.group, waiting.priority) {
			t.Fatal("a group got a slot over the limit")
		}
	}
	slots.release(gone)

	for i, next := range []*Group{promoted, preferred, ordinary} {
		slots.release(holder)
		events, _ := next.inbox.take()
		if !slots.holders[next] || len(events) != 1 {
			t.Fatalf("freed slot %d: the expected group holds it: %t, and was told %d times", i, slots.holders[next], len(events))
		}
		holder = next
	}
	slots.release(holder)
	if len(slots.holders) != maxCampaignSlots-1 {
		t.Fatal("a slot went to a group that was no longer waiting")
	}
}
