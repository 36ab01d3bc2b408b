package multiraft

import "go.etcd.io/raft/v3"

// The methods in this file start elections sooner than Raft's timeouts would. They need Group.mu to
// be held.

// announce tells the other voters that this replica has started. When all replicas start together,
// the election begins as soon as a majority has announced itself.
func (g *Group) announce() {
	g.sender.sendUnquiesceToVoters()
	g.handleUnquiesce(g.id)
}

// handleUnquiesce reacts to a replica that says that it is awake and is not the leader.
func (g *Group) handleUnquiesce(from uint64) {
	switch status := g.node.BasicStatus(); status.Lead {
	case g.id:
		g.unquiesce()
	case from:
		g.seekLeader()
	case raft.None:
		g.unquiesce()
		if g.roster.rank() == 0 && status.RaftState != raft.StateCandidate {
			g.campaign()
		}
	}
}

// resumeElection starts the election of a group that had to wait for a campaign slot.
func (g *Group) resumeElection() {
	switch status := g.node.BasicStatus(); {
	case status.Lead != raft.None:
	case g.roster.rank() == 0:
		g.handleUnquiesce(g.id)
	default:
		g.seekLeader()
	}
}

// seekLeader makes a follower forget its leader and schedules its campaign. The voters campaign one
// after another in order of rank, so they neither wait for a timeout nor split the vote.
func (g *Group) seekLeader() {
	_ = g.node.ForgetLeader() // It fails only with reads by lease.
	g.unquiesce()
	if g.tickState.campaignIn == 0 {
		g.tickState.campaignIn = 1 + 3*g.roster.rank()
	}
}

func (g *Group) campaign() {
	switch status := g.node.BasicStatus(); {
	case !g.Members().Votes(g.id) || !g.roster.quorumLive() || !g.mayCampaign():
	case status.Applied < status.GetCommit(): // Raft refuses to campaign while an unapplied entry may be a membership change.
		g.tickState.campaignIn = 1
	default:
		_ = g.node.Campaign() // It never fails.
	}
}
