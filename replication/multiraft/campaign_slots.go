package multiraft

import "sync"

const (
	// maxCampaignSlots limits a broker's concurrent elections for groups that no caller is waiting
	// for. Thousands at once would time each other out, and delay the urgent ones.
	maxCampaignSlots = 256
	// campaignSlotTicks is how long a group may keep its slot without electing a leader.
	campaignSlotTicks = 3 * electionTicks
)

// A campaignPriority orders the groups that wait for a slot. The lowest goes first.
type campaignPriority int

const (
	aheadOfAPeer    campaignPriority = iota + 1 // its log is ahead of a peer's, so some of its records lack a copy
	preferredLeader                             // electing it saves a later leadership transfer
	anyVoter
)

// campaignSlots limits how many of a broker's groups campaign at once. A slot is one group's
// permission to campaign.
type campaignSlots struct {
	mu      sync.Mutex
	holders map[*Group]bool
	queued  map[*Group]campaignPriority
	queues  [anyVoter + 1][]*Group // by priority; they may still list groups that are no longer queued
}

func newCampaignSlots() *campaignSlots {
	return &campaignSlots{holders: map[*Group]bool{}, queued: map[*Group]campaignPriority{}}
}

// acquire reports whether g holds a slot. If none is free it queues g, whose election resumes when
// it gets one.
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

// release frees g's slot, or takes g out of the queue, and gives free slots to waiting groups.
func (s *campaignSlots) release(g *Group) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.holders, g)
	delete(s.queued, g)
	for i := range s.queues {
		for len(s.queues[i]) > 0 && len(s.holders) < maxCampaignSlots {
			next := s.queues[i][0]
			s.queues[i][0] = nil
			s.queues[i] = s.queues[i][1:]
			if s.queued[next] != 0 {
				delete(s.queued, next)
				s.holders[next] = true
				next.post(0, next.election.resume)
			}
		}
	}
}
