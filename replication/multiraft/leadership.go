package multiraft

import (
	"cmp"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/arusmq/arus/internal/errs"
)

// A leadership is the state that a leader keeps for one term, and drops when the term ends.
type leadership struct {
	term       uint64
	lastIndex  uint64 // of the latest proposal
	proposals  proposalQueue
	reads      pendingReads
	followers  followerTracker
	reconciler reconciler
}

// leads reports whether the machine has been told to lead, and Raft is still leader in that term.
func (g *Group) leads() bool {
	if g.lead == nil {
		return false
	}
	status := g.node.BasicStatus()
	return status.RaftState == raft.StateLeader && status.GetTerm() == g.lead.term
}

// NotLeader returns the error for a call that only the leader serves.
func (g *Group) NotLeader() error {
	return cmp.Or(g.Err(), errs.Unavailable.New("%s has no leader just now; try again", g.config.Name))
}

// endLeadership ends the leadership, if there is one, and fails its proposals and reads. The
// proposals may still commit under the next leader, so their outcome is unknown.
func (g *Group) endLeadership() {
	g.mu.Lock()
	lead, cause := g.lead, g.NotLeader()
	g.lead = nil
	g.mu.Unlock()
	if lead == nil {
		return
	}
	lead.reconciler.close()
	g.config.Machine.Follow()
	unknown := errs.OutcomeUnknown.New("the write may or may not have been made: %v", cause)
	for _, p := range lead.proposals {
		p.done(unknown)
	}
	for _, read := range lead.reads {
		read.done(cause)
	}
}

// StepDown gives up the leadership of term. It is for a state machine that cannot continue in that
// term.
func (g *Group) StepDown(term uint64) {
	g.post(0, func() {
		if g.leads() && g.lead.term == term && !g.lead.reconciler.transferring() {
			g.stepDown()
		}
	})
}

// stepDown shows Raft a message with a later term, which is the only way to make a leader a
// follower. The term must change, because a state machine leads at most once in a term.
func (g *Group) stepDown() {
	_ = g.node.Step(&raftpb.Message{Type: raftpb.MsgHeartbeatResp.Enum(), From: new(g.id), To: new(g.id), Term: new(g.lead.term + 1)})
	g.sender.sendUnquiesceToVoters()
	g.election.seekLeader()
}

// trackFollowers records how far each follower has caught up, if this replica leads. mu must be
// held.
func (g *Group) trackFollowers() {
	if !g.leads() {
		return
	}
	commit := g.node.BasicStatus().GetCommit()
	g.lead.followers.forgetRemoved()
	g.node.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		g.lead.followers.observeMatch(id, p.Match, commit)
	})
}

// FollowersNeed reports whether the log should keep its entries up to index as they are for now. That is so while it is
// being sent in a snapshot, and while a follower that lacks some of them is catching up. Taking them from that follower
// would cost it a copy of the whole log.
func (g *Group) FollowersNeed(index uint64) (needed bool) {
	needed = g.sendingSnapshots.Load() > 0
	_ = g.locked(func() error { // It fails only if the group has ended.
		if g.leads() {
			g.node.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
				needed = g.lead.followers.catchingUpTo(id, p.Match, index) || needed
			})
		}
		return nil
	})
	return needed
}
