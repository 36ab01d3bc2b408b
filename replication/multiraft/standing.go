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
	return g.standing
}

// takeStock brings the standing up to date, and reports whether it has changed. The lock is held.
func (g *Group) takeStock() bool {
	was := g.standing
	if g.standing = (ReplicaState{}); g.err == nil {
		status := g.node.BasicStatus()
		g.standing = ReplicaState{Leader: stored.NodeOf(status.Lead), Current: g.lead != nil, Votes: g.Members().Votes(g.id)}
		if status.Lead != raft.None && status.Lead != g.id {
			g.standing.Current = g.Members().Has(g.id) && g.following(status.GetTerm())
		}
		if status.Lead == raft.None {
			g.standing.HasLongestLog = g.level()
		} else {
			g.notAhead = nil
		}
		if was.Leader != 0 && status.Lead == raft.None {
			g.rouse()
		}
		if g.lead != nil || status.Lead != raft.None && status.Lead != g.id {
			g.endBallot()
		}
	}
	return g.standing != was
}

// compareLogs notes whether another replica's log, which ends there, is no further on than this one.
func (g *Group) compareLogs(id uint64, theirs *stored.Point) {
	ours := g.storage.Log().End()
	order := cmp.Or(cmp.Compare(theirs.GetTerm(), ours.Term), cmp.Compare(theirs.GetIndex(), ours.Index))
	if g.notAhead = without(g.notAhead, id); order <= 0 {
		g.notAhead = append(g.notAhead, id)
	}
	g.clock.ahead = g.clock.ahead || order < 0
}

func (g *Group) level() bool {
	return g.quorumLive() && !slices.ContainsFunc(g.Members().GetVoters(), func(id uint64) bool {
		return id != g.id && g.live(id) && !slices.Contains(g.notAhead, id)
	})
}

// A chase is a follower's pursuit of its leader's commit index.
type chase struct {
	pursuit
	term, commit uint64
}

func (c *chase) hear(term, commit uint64) {
	if term != c.term {
		*c = chase{term: term}
	}
	c.commit = max(c.commit, commit)
}

func (g *Group) following(term uint64) bool {
	// Until a new leader has committed in its own term, its commit index may be short of the truth.
	if appliedTerm, _ := g.storage.Term(g.applied); g.chase.term != term || appliedTerm != term {
		return false
	}
	now := time.Now()
	g.chase.note(g.applied, g.chase.commit, now)
	return now.Sub(g.chase.met) < closeBehind
}

// A pursuit tells when a replica was last caught up with an index that keeps
// moving. Under load it is never level, so it is judged by when its goal was set.
type pursuit struct {
	goal     uint64
	set, met time.Time
}

func (p *pursuit) note(have, want uint64, at time.Time) {
	switch {
	case have >= want:
		p.goal, p.set, p.met = want, at, at
	case have >= p.goal:
		p.goal, p.set, p.met = want, at, p.set
	}
}

// A follower is what a leader knows of one beyond Raft's progress.
type follower struct {
	pursuit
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

// pursue has a leader note how far its followers are. The lock is held.
func (g *Group) pursue() {
	if !g.leads() {
		return
	}
	commit := g.node.BasicStatus().GetCommit()
	maps.DeleteFunc(g.lead.followers, func(id uint64, _ *follower) bool { return !g.Members().Has(id) })
	g.node.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		if f := g.follower(id); f != nil { // Of a silent broker, all that is known is how it was when it last spoke.
			f.note(p.Match, commit, g.host.Network.State(stored.NodeOf(id)).Heard)
		}
	})
}

func (g *Group) caughtUpWithin(window time.Duration, id uint64) bool {
	f := g.follower(id)
	return id == g.id || f != nil && time.Since(f.met) < window
}

// fit reports whether a leader can rely on a member just now. That its broker is up
// is not enough: while the group was quiet, the replica may have failed or been wiped.
func (g *Group) fit(id uint64) bool {
	if !g.live(id) || !g.caughtUpWithin(closeBehind, id) {
		return false
	}
	if id != g.id && time.Since(g.follower(id).answered) > closeBehind {
		g.lead.unsure = true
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
		g.pursue()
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
