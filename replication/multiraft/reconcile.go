package multiraft

import (
	"context"
	"slices"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/arusmq/arus/internal/stored"
)

// maxTransfers bounds those under way on a broker. Each pauses its group, so it must not queue.
const maxTransfers = 128

// A leaderTransfer is a leader on its way out. It takes no more proposals, and passes
// the leadership on once those that it took are applied, so none ends unknown.
type leaderTransfer struct {
	transferee uint64
	begun      bool // Raft has been told
	ticks      int
}

// SetTarget gives the group its latest placement.
func (g *Group) SetTarget(target *stored.Placement) {
	_ = g.withNode(func() error { // It fails only if the group has ended.
		if g.target != target && g.lead != nil {
			g.unquiesce()
		}
		g.target = target
		return nil
	})
}

// reconcile is a leader's work on each tick: one step toward the placement, in who
// leads or who is a member. It reports whether it needs more ticks.
func (g *Group) reconcile() (busy bool) {
	g.trackFollowers()
	if t := g.lead.transfer; t != nil {
		if t.ticks++; t.ticks >= electionTicks {
			g.stepDown()
		}
		return true
	}
	if g.applied < g.lead.lastMembershipChange {
		return true
	}
	g.lead.awaitingAnswer = false
	next, leave := nextMembers(g.Members(), g.target, g.id, g.reliable)
	switch transferee := g.chooseTransferee(leave); {
	case transferee != 0:
		if g.host.transfers.Load() < maxTransfers {
			g.host.transfers.Add(1)
			g.lead.transfer = &leaderTransfer{transferee: transferee}
		}
	case next != nil:
		g.proposeMembers(next)
	default:
		return g.lead.awaitingAnswer // Its heartbeats will tell.
	}
	return true
}

// chooseTransferee returns the voter that should lead instead of this one, or 0.
func (g *Group) chooseTransferee(leave bool) (transferee uint64) {
	leave = leave || g.host.leaving.Load()
	full, damaged := g.host.Network.State(g.host.Node).Full, g.storage.Damage() != nil
	for _, id := range g.byPreference() {
		state := g.host.Network.State(stored.NodeOf(id))
		if id == g.id || state.Draining {
			continue
		}
		// A full leader takes no records, and a damaged one cannot bring a follower up to date.
		healthy := state.Ready && !state.Full && !g.follower(id).damaged
		preferred := !g.config.Sticky && slices.Index(g.target.GetReplicas(), id) == 0
		switch {
		case healthy && (leave || full || damaged || preferred) && g.reliable(id):
			return id
		case leave && transferee == 0 && g.reliable(id):
			transferee = id
		}
	}
	return transferee
}

func (g *Group) maybeBeginTransfer() {
	if !g.leads() {
		return
	}
	if t := g.lead.transfer; t != nil && !t.begun && g.applied == g.lead.lastIndex && len(g.lead.proposals) == 0 {
		t.begun = true
		g.node.TransferLeader(t.transferee)
	}
}

// StepDown ends a term as leader, for a machine that cannot go on in it.
func (g *Group) StepDown(term uint64) {
	g.post(0, func() {
		if g.leads() && g.lead.term == term && g.lead.transfer == nil {
			g.stepDown()
		}
	})
}

// stepDown has Raft see a later term, which is the one way to make it follow.
// A machine leads at most once in a term, so it cannot simply take over again.
func (g *Group) stepDown() {
	_ = g.node.Step(&raftpb.Message{Type: raftpb.MsgHeartbeatResp.Enum(), From: new(g.id), To: new(g.id), Term: new(g.lead.term + 1)})
	g.sendUnquiesceToVoters()
	g.seekLeader()
}

// TransferLeaderships returns once the broker, which must be draining, leads nothing that another could.
func (h *Host) TransferLeaderships(ctx context.Context) {
	h.leaving.Store(true)
	leading := h.all()
	for _, g := range leading {
		g.post(0, func() {
			if g.lead != nil {
				g.unquiesce()
			}
		})
	}
	for {
		if leading = slices.DeleteFunc(leading, func(g *Group) bool { return !g.blocksShutdown() }); len(leading) == 0 {
			return
		}
		select {
		case <-time.After(tickInterval / 10):
		case <-ctx.Done():
			return
		}
	}
}

// blocksShutdown reports whether the group would be without a leader if this replica stopped, though it need not be.
func (g *Group) blocksShutdown() bool {
	state := g.ReplicaState()
	others := stored.Majority(g.Members().GetVoters(), func(id uint64) bool {
		state := g.host.Network.State(stored.NodeOf(id))
		return state.Live && !state.Draining
	})
	return others && g.Err() == nil && (state.Leader == g.host.Node || state.Leader == 0 && state.Votes)
}
