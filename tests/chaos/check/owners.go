package check

import (
	"cmp"
	"slices"
	"time"

	"github.com/arusmq/arus/tests/chaos/history"
)

// A claim is a period in which one member's stream is certain to be the only owner of a partition, or in a queue of a
// key.
//
// It begins when the stream is given the partition or the record. It ends when the member gives that up, or else a
// session timeout after the member sent its last confirmed command. Until then no broker, and no later coordinator, is
// allowed to treat the member as dead.
type claim struct {
	began *history.Event
	until time.Duration
	limit time.Duration // if set, the latest time at which the claim can end, because the partition is being revoked
}

// A holder is a stream's open claims, by partition and, in a queue, offset.
type holder struct {
	claims map[spot]*claim
	heard  time.Duration
	over   bool // its member has left, or joined again
}

// A prize is what claims compete for: a partition, or in a queue a key of a partition. Its claims must not overlap.
type prize struct {
	place
	key string
}

func (h *holder) end(s spot, at time.Duration) {
	if c := h.claims[s]; c != nil {
		c.until = min(at, cmp.Or(c.limit, h.heard+history.SessionTimeout))
		delete(h.claims, s)
	}
}

func (h *holder) endAll(at time.Duration) {
	for s := range h.claims {
		h.end(s, at)
	}
	h.over = true
}

func (c *checker) checkOwners() {
	for prize, claims := range c.claims() {
		slices.SortFunc(claims, func(a, b *claim) int { return cmp.Compare(a.began.At, b.began.At) })
		longest := new(claim)
		for _, next := range claims {
			if e := next.began; e.At < next.until && e.At < longest.until {
				c.report(TwoOwners, e, "%s gets %v %s, which %s has from line %d until %v later",
					e.Member, prize.place, prize.key, longest.began.Member, longest.began.Line, longest.until-e.At)
			}
			if next.until > max(longest.until, next.began.At) {
				longest = next
			}
		}
	}
}

func (c *checker) claims() map[prize][]*claim {
	type member struct{ group, id string }
	all, holders, latest := map[prize][]*claim{}, map[string]*holder{}, map[member]*holder{}
	for e := range c.all {
		if m := (member{e.Group, e.Member}); e.Op == history.Join {
			if before := latest[m]; before != nil {
				before.endAll(e.At)
			}
			latest[m] = &holder{claims: map[spot]*claim{}, heard: e.At}
			holders[e.Who] = latest[m]
		}
		h := holders[e.Who]
		if h == nil || h.over {
			continue
		}
		s := spot{place: placeOf(e)}
		if e.Group == history.QueueGroup {
			s.offset = e.Offset
		}
		switch e.Op {
		case history.Assigned, history.Delivered:
			if e.Op == history.Assigned || e.Group == history.QueueGroup {
				h.end(s, e.At)
				h.claims[s] = &claim{began: e}
				all[prize{s.place, e.Key}] = append(all[prize{s.place, e.Key}], h.claims[s])
			}
		case history.Revoking:
			if open := h.claims[s]; open != nil {
				open.limit = h.heard + history.SessionTimeout
			}
		case history.Confirmed:
			if command := c.confirmed[e.Line]; command != nil {
				h.heard = max(h.heard, command.At)
			}
		case history.Ack, history.Release, history.Fail:
			for _, offset := range e.Offsets {
				h.end(spot{s.place, offset}, e.At)
			}
			if e.Offsets == nil {
				h.end(s, e.At)
			}
		case history.Leave:
			h.endAll(e.At)
		}
	}
	for _, h := range holders {
		h.endAll(never)
	}
	return all
}
