package multiraft

import (
	"slices"

	"go.etcd.io/raft/v3"

	"github.com/arusmq/arus/internal/stored"
)

// The methods here start elections sooner than Raft's timeouts would. They need the group's lock.

// announce is a replica's first word. If all have just started, the last of a
// majority to do so sets off the election.
func (g *Group) announce() {
	g.sendUnquiesceToVoters()
	g.handleUnquiesce(g.id)
}

func (g *Group) handleUnquiesce(from uint64) {
	switch status := g.node.BasicStatus(); status.Lead {
	case g.id:
		g.unquiesce()
	case from:
		g.seekLeader()
	case raft.None:
		if g.unquiesce(); g.rank() == 0 && status.RaftState != raft.StateCandidate {
			g.campaign()
		}
	}
}

// resumeElection sets going a group that had to wait for its turn.
func (g *Group) resumeElection() {
	switch status := g.node.BasicStatus(); {
	case status.Lead != raft.None:
	case g.rank() == 0:
		g.handleUnquiesce(g.id)
	default:
		g.seekLeader()
	}
}

// seekLeader has a follower stop waiting for its leader. The voters campaign one
// after the other, so that they neither wait for a timeout nor split the vote.
func (g *Group) seekLeader() {
	_ = g.node.ForgetLeader() // It fails only with reads by lease.
	g.unquiesce()
	if g.tickState.campaignIn == 0 {
		g.tickState.campaignIn = 1 + 3*g.rank()
	}
}

// rank returns how many voters that could lead are preferred to this one.
func (g *Group) rank() (rank int) {
	for _, id := range g.byPreference() {
		if id == g.id {
			break
		}
		if state := g.host.Network.State(stored.NodeOf(id)); state.Live && !state.Draining {
			rank++
		}
	}
	return rank
}

// byPreference returns the voters, those that are to stay first.
func (g *Group) byPreference() []uint64 {
	members := g.Members()
	staying := slices.DeleteFunc(slices.Clone(g.target.GetReplicas()), func(id uint64) bool { return !members.Votes(id) })
	for _, id := range members.GetVoters() {
		if !slices.Contains(staying, id) {
			staying = append(staying, id)
		}
	}
	return staying
}

func (g *Group) campaign() {
	switch status := g.node.BasicStatus(); {
	case !g.Members().Votes(g.id) || !g.quorumLive() || !g.mayCampaign():
	case status.Applied < status.GetCommit(): // Raft refuses while that may hide a change of members.
		g.tickState.campaignIn = 1
	default:
		_ = g.node.Campaign() // It never fails.
	}
}
