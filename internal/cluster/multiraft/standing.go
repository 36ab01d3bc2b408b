package multiraft

import (
	"maps"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/arusmq/arus/internal/peerpb"
	"github.com/arusmq/arus/internal/stored"
)

// closeBehind is how far a replica may trail, in time, and still serve reads, vote or take over.
const closeBehind = time.Second

// Standing is what callers need to know of a replica to choose where to go.
type Standing struct {
	// Leader is the node id of the broker that leads, or 0.
	Leader uint64
	// Current means that it leads, or is close behind a leader.
	Current bool
	// Votes means that it is a voter, and so would know of a leader.
	Votes bool
}

// Standing returns how the replica stood after its last turn. It is zero once the group has ended.
func (g *Group) Standing() Standing {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.standing
}

// takeStock brings the standing up to date, and reports whether it has changed. The lock is held.
func (g *Group) takeStock() bool {
	was := g.standing
	if g.standing = (Standing{}); g.err == nil {
		status := g.node.BasicStatus()
		g.standing = Standing{Leader: stored.NodeOf(status.Lead), Current: g.lead != nil, Votes: g.Members().Votes(g.id)}
		if status.Lead != raft.None && status.Lead != g.id {
			g.standing.Current = g.following(status.GetTerm())
		}
		if was.Leader != 0 && status.Lead == raft.None {
			g.rouse()
		}
	}
	return g.standing != was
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

// pursue has a leader note how far its followers are. The lock is held.
func (g *Group) pursue() {
	if !g.leads() {
		return
	}
	followers, commit, members := g.lead.followers, g.node.BasicStatus().GetCommit(), g.Members()
	maps.DeleteFunc(followers, func(id uint64, _ *pursuit) bool { return !members.Has(id) })
	g.node.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		if id == g.id {
			return
		}
		if followers[id] == nil {
			followers[id] = new(pursuit)
		}
		// Of a silent broker, all that is known is how it was when it last spoke.
		followers[id].note(p.Match, commit, g.host.Network.State(stored.NodeOf(id)).Heard)
	})
}

func (g *Group) caughtUpWithin(window time.Duration, id uint64) bool {
	p := g.lead.followers[id]
	return id == g.id || p != nil && time.Since(p.met) < window
}

// fit reports whether a leader can rely on a member just now.
func (g *Group) fit(id uint64) bool { return g.live(id) && g.caughtUpWithin(closeBehind, id) }

// Status returns the replica's state as Raft sees it.
func (g *Group) Status() *peerpb.ReplicaStatus {
	log := g.storage.Log()
	end := log.End()
	status := &peerpb.ReplicaStatus{
		Log: g.log, Id: g.id, Voters: g.Members().GetVoters(), LastTerm: end.Term, LastIndex: end.Index, Bytes: log.Size(),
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
