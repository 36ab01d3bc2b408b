package multiraft

import (
	"sync"

	"github.com/arusmq/arus/internal/stored"
)

const (
	// maxBallots bounds the elections that a broker holds for groups that nobody is
	// waiting for. Thousands at once would time each other out, and delay those that matter.
	maxBallots = 256
	// ballotTicks is how long a group that cannot elect anyone keeps its turn.
	ballotTicks = 3 * electionTicks
)

// A claim is why a group should have its turn soon. The lowest goes first.
type claim int

const (
	aheadOfAPeer    claim = iota + 1 // some of its records lack a copy
	preferredLeader                  // no other broker should have to
	anyVoter
)

// ballots gives groups their turns to campaign.
type ballots struct {
	mu      sync.Mutex
	holders map[*Group]bool
	queued  map[*Group]claim
	queues  [anyVoter + 1][]*Group // by claim; they may have groups that are no longer queued
}

// take reports whether it is g's turn. If not, g is roused when it is.
func (b *ballots) take(g *Group, c claim) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch queued := b.queued[g]; {
	case b.holders[g] || queued != 0 && queued <= c:
	case len(b.holders) < maxBallots:
		b.holders[g] = true
	default:
		b.queued[g], b.queues[c] = c, append(b.queues[c], g)
	}
	return b.holders[g]
}

// give ends g's turn, or its wait for one.
func (b *ballots) give(g *Group) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.holders, g)
	delete(b.queued, g)
	for i := range b.queues {
		for q := &b.queues[i]; len(*q) > 0 && len(b.holders) < maxBallots; (*q)[0], *q = nil, (*q)[1:] {
			if next := (*q)[0]; b.queued[next] != 0 {
				delete(b.queued, next)
				b.holders[next] = true
				next.post(0, next.pursueElection)
			}
		}
	}
}

// mayCampaign reports whether a group with no leader may go about getting one now. The lock is held.
func (g *Group) mayCampaign() bool {
	if g.clock.urgent || stored.IsLedger(g.log) {
		return true
	}
	if g.host.Network.State(g.host.Node).Draining { // It would only have to hand over again.
		return false
	}
	g.clock.balloting = true
	switch {
	case g.clock.ahead:
		return g.host.ballots.take(g, aheadOfAPeer)
	case g.rank() == 0:
		return g.host.ballots.take(g, preferredLeader)
	}
	return g.host.ballots.take(g, anyVoter)
}

func (g *Group) endBallot() {
	if g.clock.balloting {
		g.host.ballots.give(g)
	}
	g.clock.balloting, g.clock.ballotAge, g.clock.urgent, g.clock.ahead = false, 0, false, false
}
