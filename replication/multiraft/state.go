package multiraft

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
)

// closeBehind is how far a replica may lag, in time, and still serve reads, be promoted to voter or
// be given the leadership.
const closeBehind = time.Second

// A ReplicaState is what callers need to know of a replica in order to route a request.
type ReplicaState struct {
	// Leader is the node id of the broker that leads, or 0.
	Leader uint64
	// Current means that the replica leads, or is close behind the leader.
	Current bool
	// HasLongestLog means that there is no leader, and no live voter's log is ahead of this one.
	HasLongestLog bool
	// Votes means that the replica is a voter, and so would know of a leader if there were one.
	Votes bool
}

// ReplicaState returns the state as of the last worker's turn. It is zero once the group has ended.
func (g *Group) ReplicaState() ReplicaState {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.state
}

// refreshState recomputes the ReplicaState, and reports whether it changed. It also unquiesces a
// group that has lost its leader, and frees the campaign slot of one that has found a leader. mu
// must be held.
func (g *Group) refreshState() bool {
	was := g.state
	g.state = ReplicaState{}
	if g.err == nil {
		status := g.node.BasicStatus()
		g.state = ReplicaState{Leader: stored.NodeOf(status.Lead), Current: g.lead != nil, Votes: g.Members().Votes(g.id)}
		if status.Lead != raft.None && status.Lead != g.id {
			g.state.Current = g.Members().Has(g.id) && g.closeBehindLeader(status.GetTerm())
		}
		if status.Lead == raft.None {
			g.state.HasLongestLog = g.hasLongestLog()
		} else {
			g.notAhead = nil
		}
		if was.Leader != 0 && status.Lead == raft.None {
			g.unquiesce()
		}
		if g.lead != nil || status.Lead != raft.None && status.Lead != g.id {
			g.releaseCampaignSlot()
		}
	}
	return g.state != was
}

// compareLogs records whether another replica's log, which ends at theirs, is ahead of this one.
func (g *Group) compareLogs(id uint64, theirs *stored.Point) {
	ours := g.storage.Log().End()
	order := cmp.Or(cmp.Compare(theirs.GetTerm(), ours.Term), cmp.Compare(theirs.GetIndex(), ours.Index))
	g.notAhead = without(g.notAhead, id)
	if order <= 0 {
		g.notAhead = append(g.notAhead, id)
	}
	g.tickState.ahead = g.tickState.ahead || order < 0
}

// hasLongestLog reports whether a quorum is live, and every other live voter has said that its log
// is not ahead of this one.
func (g *Group) hasLongestLog() bool {
	return g.roster.quorumLive() && !slices.ContainsFunc(g.Members().GetVoters(), func(id uint64) bool {
		return id != g.id && g.roster.live(id) && !slices.Contains(g.notAhead, id)
	})
}

// A commitCatchUp tracks how far a follower is behind its leader's commit index.
type commitCatchUp struct {
	catchUp
	term, commit uint64
}

// observeCommit records a commit index from the leader of term. A new term starts afresh.
func (c *commitCatchUp) observeCommit(term, commit uint64) {
	if term != c.term {
		*c = commitCatchUp{term: term}
	}
	c.commit = max(c.commit, commit)
}

// closeBehindLeader reports whether this follower was caught up with the leader of term within
// closeBehind.
func (g *Group) closeBehindLeader(term uint64) bool {
	// A new leader's commit index may be too low until it has committed an entry of its own term.
	if appliedTerm, _ := g.storage.Term(g.applied); g.catchUp.term != term || appliedTerm != term {
		return false
	}
	now := time.Now()
	g.catchUp.observe(g.applied, g.catchUp.commit, now)
	return now.Sub(g.catchUp.caughtUpAt) < closeBehind
}

// A catchUp tracks when a replica was last caught up with an index that keeps moving.
//
// Under load a replica never reaches the latest index. So the index at one moment is kept as a
// goal, and a replica that reaches the goal counts as having been caught up at that moment.
type catchUp struct {
	goal                  uint64
	goalSetAt, caughtUpAt time.Time
}

// observe records that, at a time, the replica was at index have and the moving index was want.
func (c *catchUp) observe(have, want uint64, at time.Time) {
	switch {
	case have >= want:
		c.goal, c.goalSetAt, c.caughtUpAt = want, at, at
	case have >= c.goal:
		c.goal, c.goalSetAt, c.caughtUpAt = want, at, c.goalSetAt
	}
}

// A follower is what a leader knows of another member, in addition to Raft's progress.
type follower struct {
	catchUp
	answered time.Time
	damaged  bool
}

// follower returns what this leader knows of another member, or nil. mu must be held.
func (g *Group) follower(id uint64) *follower {
	if g.lead == nil || id == g.id || !g.Members().Has(id) {
		return nil
	}
	if g.lead.followers[id] == nil {
		g.lead.followers[id] = new(follower)
	}
	return g.lead.followers[id]
}

// trackFollowers records how far each follower has caught up, if this replica leads. mu must be
// held.
func (g *Group) trackFollowers() {
	if !g.leads() {
		return
	}
	commit := g.node.BasicStatus().GetCommit()
	maps.DeleteFunc(g.lead.followers, func(id uint64, _ *follower) bool { return !g.Members().Has(id) })
	g.node.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		if f := g.follower(id); f != nil { // A follower's progress is known only as of its broker's last packet.
			f.observe(p.Match, commit, g.roster.brokerOf(id).Heard)
		}
	})
}

func (g *Group) caughtUpWithin(window time.Duration, id uint64) bool {
	f := g.follower(id)
	return id == g.id || f != nil && time.Since(f.caughtUpAt) < window
}

// reliable reports whether this leader can count on a member now: it is caught up, and has answered
// recently. A live broker is not enough, because its replica may have failed or been wiped while
// the group was quiesced.
func (g *Group) reliable(id uint64) bool {
	if !g.roster.live(id) || !g.caughtUpWithin(closeBehind, id) {
		return false
	}
	if id != g.id && time.Since(g.follower(id).answered) > closeBehind {
		g.lead.awaitingAnswer = true
		return false
	}
	return true
}

// Status returns the replica's state as Raft sees it.
func (g *Group) Status() *peerpb.ReplicaStatus {
	log := g.storage.Log()
	end := log.End()
	status := &peerpb.ReplicaStatus{
		Log: g.log, Id: g.id, Voters: g.Members().GetVoters(), LastTerm: end.Term, LastIndex: end.Index, Bytes: log.Size(),
		LogEnd: end.Offset,
	}
	_ = g.locked(func() error { // The caller looks at Err.
		if !g.leads() {
			return nil
		}
		g.trackFollowers()
		status.Leads = g.lead.term
		for _, id := range g.roster.byPreference() {
			if g.caughtUpWithin(max(g.host.InSyncWindow, closeBehind), id) {
				status.InSync = append(status.InSync, id)
			}
		}
		return nil
	})
	return status
}
