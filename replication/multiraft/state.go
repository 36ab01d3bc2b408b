package multiraft

import (
	"time"

	"go.etcd.io/raft/v3"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
)

// A ReplicaState is what callers need to know of a replica in order to route a request.
type ReplicaState struct {
	// Leader is the node id of the broker that leads, or 0.
	Leader uint64
	// Current means that the replica leads, or lags the leader by less time than closeBehind.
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
			g.state.HasLongestLog = g.election.hasLongestLog()
		} else {
			g.election.forgetPeerLogs()
		}
		if was.Leader != 0 && status.Lead == raft.None {
			g.quiescer.unquiesce()
		}
		if g.lead != nil || status.Lead != raft.None && status.Lead != g.id {
			g.election.releaseSlot()
		}
	}
	return g.state != was
}

// Status returns the replica's state as Raft sees it.
func (g *Group) Status() *peerpb.ReplicaStatus {
	log := g.storage.Log()
	end := log.End()
	status := &peerpb.ReplicaStatus{
		Log: g.log, Id: g.id, Voters: g.Members().GetVoters(), LastTerm: end.Term, LastIndex: end.Index, Bytes: log.Size(),
		LogEnd: end.Offset,
	}
	_ = g.locked(func() error { // It fails only if the group has ended, which the caller learns from Err.
		if !g.leads() {
			return nil
		}
		g.trackFollowers()
		status.Leads = g.lead.term
		for _, id := range g.roster.byPreference() {
			if g.lead.followers.caughtUpWithin(max(g.host.InSyncWindow, closeBehind), id) {
				status.InSync = append(status.InSync, id)
			}
		}
		return nil
	})
	return status
}

// closeBehindLeader reports whether this follower is close behind the leader of term.
func (g *Group) closeBehindLeader(term uint64) bool {
	appliedTerm, _ := g.storage.Term(g.applied) // On an error it is 0, which matches no leader's term.
	return g.catchUp.closeBehindLeader(term, g.applied, appliedTerm, time.Now())
}
