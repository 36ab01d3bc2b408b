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

// closeBehind is how far a replica may trail, in time, and still serve reads, vote or take over.
const closeBehind = time.Second

// ReplicaState is what callers need to know of a replica to choose where to go.
type ReplicaState struct {
	// Leader is the node id of the broker that leads, or 0.
	Leader uint64
	// Current means that it leads, or is close behind a leader.
	Current bool
	// HasLongestLog means that it has no leader, but has all that any voter that is up has.
	HasLongestLog bool
	// Votes means that it is a voter, and so would know of a leader.
	Votes bool
}

// ReplicaState returns how the replica stood after its last turn. It is zero once the group has ended.
func (g *Group) ReplicaState() ReplicaState {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.state
}

// refreshState brings the standing up to date, and reports whether it has changed. The lock is held.
func (g *Group) refreshState() bool {
	was := g.state
	if g.state = (ReplicaState{}); g.err == nil {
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

// compareLogs notes whether another replica's log, which ends there, is no further on than this one.
func (g *Group) compareLogs(id uint64, theirs *stored.Point) {
	ours := g.storage.Log().End()
	order := cmp.Or(cmp.Compare(theirs.GetTerm(), ours.Term), cmp.Compare(theirs.GetIndex(), ours.Index))
	if g.notAhead = without(g.notAhead, id); order <= 0 {
		g.notAhead = append(g.notAhead, id)
	}
	g.tickState.ahead = g.tickState.ahead || order < 0
}

func (g *Group) hasLongestLog() bool {
	return g.quorumLive() && !slices.ContainsFunc(g.Members().GetVoters(), func(id uint64) bool {
		return id != g.id && g.live(id) && !slices.Contains(g.notAhead, id)
	})
}

// A chase is a follower's pursuit of its leader's commit index.
type commitCatchUp struct {
	catchUp
	term, commit uint64
}

func (c *commitCatchUp) observeCommit(term, commit uint64) {
	if term != c.term {
		*c = commitCatchUp{term: term}
	}
	c.commit = max(c.commit, commit)
}

func (g *Group) closeBehindLeader(term uint64) bool {
	// Until a new leader has committed in its own term, its commit index may be short of the truth.
	if appliedTerm, _ := g.storage.Term(g.applied); g.catchUp.term != term || appliedTerm != term {
		return false
	}
	now := time.Now()
	g.catchUp.observe(g.applied, g.catchUp.commit, now)
	return now.Sub(g.catchUp.caughtUpAt) < closeBehind
}

// A catchUp tells when a replica was last caught up with an index that keeps
// moving. Under load it is never level, so it is judged by when its goal was set.
type catchUp struct {
	goal                  uint64
	goalSetAt, caughtUpAt time.Time
}

func (c *catchUp) observe(have, want uint64, at time.Time) {
	switch {
	case have >= want:
		c.goal, c.goalSetAt, c.caughtUpAt = want, at, at
	case have >= c.goal:
		c.goal, c.goalSetAt, c.caughtUpAt = want, at, c.goalSetAt
	}
}

// A follower is what a leader knows of one beyond Raft's progress.
type follower struct {
	catchUp
	answered time.Time
	damaged  bool
}

// follower returns a leader's notes on another member, or nil. The lock is held.
func (g *Group) follower(id uint64) *follower {
	if g.lead == nil || id == g.id || !g.Members().Has(id) {
		return nil
	}
	if g.lead.followers[id] == nil {
		g.lead.followers[id] = new(follower)
	}
	return g.lead.followers[id]
}

// trackFollowers has a leader note how far its followers are. The lock is held.
func (g *Group) trackFollowers() {
	if !g.leads() {
		return
	}
	commit := g.node.BasicStatus().GetCommit()
	maps.DeleteFunc(g.lead.followers, func(id uint64, _ *follower) bool { return !g.Members().Has(id) })
	g.node.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		if f := g.follower(id); f != nil { // Of a silent broker, all that is known is how it was when it last spoke.
			f.observe(p.Match, commit, g.host.Network.State(stored.NodeOf(id)).Heard)
		}
	})
}

func (g *Group) caughtUpWithin(window time.Duration, id uint64) bool {
	f := g.follower(id)
	return id == g.id || f != nil && time.Since(f.caughtUpAt) < window
}

// reliable reports whether a leader can rely on a member just now. That its broker is up
// is not enough: while the group was quiet, the replica may have failed or been wiped.
func (g *Group) reliable(id uint64) bool {
	if !g.live(id) || !g.caughtUpWithin(closeBehind, id) {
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
		for _, id := range g.byPreference() {
			if g.caughtUpWithin(max(g.host.InSyncWindow, closeBehind), id) {
				status.InSync = append(status.InSync, id)
			}
		}
		return nil
	})
	return status
}
