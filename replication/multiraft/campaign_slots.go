package multiraft

import (
	"sync"

	"github.com/arusmq/arus/internal/stored"
)

const (
	// maxCampaignSlots bounds the elections that a broker holds for groups that nobody is
	// waiting for. Thousands at once would time each other out, and delay those that matter.
	maxCampaignSlots = 256
	// campaignSlotTicks is how long a group that cannot elect anyone keeps its turn.
	campaignSlotTicks = 3 * electionTicks
)

// A campaignPriority is why a group should have its turn soon. The lowest goes first.
type campaignPriority int

const (
	aheadOfAPeer    campaignPriority = iota + 1 // some of its records lack a copy
	preferredLeader                             // no other broker should have to
	anyVoter
)

// campaignSlots gives groups their turns to campaign.
type campaignSlots struct {
	mu      sync.Mutex
	holders map[*Group]bool
	queued  map[*Group]campaignPriority
	queues  [anyVoter + 1][]*Group // by claim; they may have groups that are no longer queued
}

// acquire reports whether it is g's turn. If not, g is roused when it is.
func (s *campaignSlots) acquire(g *Group, p campaignPriority) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch queued := s.queued[g]; {
	case s.holders[g] || queued != 0 && queued <= p:
	case len(s.holders) < maxCampaignSlots:
		s.holders[g] = true
	default:
		s.queued[g], s.queues[p] = p, append(s.queues[p], g)
	}
	return s.holders[g]
}

// release ends g's turn, or its wait for one.
func (s *campaignSlots) release(g *Group) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.holders, g)
	delete(s.queued, g)
	for i := range s.queues {
		for q := &s.queues[i]; len(*q) > 0 && len(s.holders) < maxCampaignSlots; (*q)[0], *q = nil, (*q)[1:] {
			if next := (*q)[0]; s.queued[next] != 0 {
				delete(s.queued, next)
				s.holders[next] = true
				next.post(0, next.resumeElection)
			}
		}
	}
}

// mayCampaign reports whether a group with no leader may go about getting one now. The lock is held.
func (g *Group) mayCampaign() bool {
	if g.tickState.urgent || stored.IsLedger(g.log) {
		return true
	}
	if g.host.Network.State(g.host.Node).Draining { // It would only have to hand over again.
		return false
	}
	g.tickState.wantsSlot = true
	switch {
	case g.tickState.ahead:
		return g.host.campaignSlots.acquire(g, aheadOfAPeer)
	case g.rank() == 0:
		return g.host.campaignSlots.acquire(g, preferredLeader)
	}
	return g.host.campaignSlots.acquire(g, anyVoter)
}

func (g *Group) releaseCampaignSlot() {
	if g.tickState.wantsSlot {
		g.host.campaignSlots.release(g)
	}
	g.tickState.wantsSlot, g.tickState.slotTicks, g.tickState.urgent, g.tickState.ahead = false, 0, false, false
}
