package multiraft

import (
	"context"
	"slices"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/stored"
)

// maxTransfers limits the leadership transfers in progress on a broker. A group takes no writes
// during its transfer, so transfers must not queue behind each other.
const maxTransfers = 128

// A leaderTransfer is a leadership transfer in progress. The leader refuses new proposals, and
// tells Raft to transfer only once the earlier ones are applied. So no proposal ends with an
// unknown outcome.
type leaderTransfer struct {
	transferee uint64
	begun      bool // Raft has been told
	ticks      int
}

// A reconciler moves a group toward its target placement, by leadership transfers and membership
// changes, one at a time. It belongs to one leadership. Except for close, its methods may be called
// only during that leadership, with Group.mu held.
type reconciler struct {
	group                *Group
	transfer             *leaderTransfer // nil unless one is in progress
	lastMembershipChange uint64          // the index of the latest one proposed
}

// transferring reports whether a leadership transfer is in progress.
func (r *reconciler) transferring() bool { return r.transfer != nil }

// close is called when the leadership has ended. It takes any transfer off the broker's count.
func (r *reconciler) close() {
	if r.transferring() {
		r.group.host.transfers.Add(-1)
	}
}

// reconcile runs on each of a leader's ticks. It takes one step toward the target placement: a
// leadership transfer or a membership change. It reports whether it needs more ticks.
func (r *reconciler) reconcile() (busy bool) {
	g := r.group
	g.trackFollowers()
	if t := r.transfer; t != nil {
		t.ticks++
		if t.ticks >= electionTicks {
			g.stepDown()
		}
		return true
	}
	if g.applied < r.lastMembershipChange {
		return true
	}
	g.lead.followers.awaitingAnswer = false
	next, leave := nextMembers(g.Members(), g.roster.target, g.id, g.lead.followers.reliable)
	switch transferee := r.chooseTransferee(leave); {
	case transferee != 0:
		if g.host.transfers.Load() < maxTransfers {
			g.host.transfers.Add(1)
			r.transfer = &leaderTransfer{transferee: transferee}
		}
	case next != nil:
		r.proposeMembers(next)
	default:
		return g.lead.followers.awaitingAnswer // Stay awake, so that heartbeats get an answer from the silent follower.
	}
	return true
}

// chooseTransferee returns the voter that should lead instead of this one, or 0. leave means that
// this replica is to be removed from the group.
func (r *reconciler) chooseTransferee(leave bool) (transferee uint64) {
	g := r.group
	leave = leave || g.host.leaving.Load()
	full, damaged := g.host.Network.State(g.host.Node).Full, g.storage.Damage() != nil
	for _, id := range g.roster.byPreference() {
		state := g.roster.brokerOf(id)
		if id == g.id || state.Draining {
			continue
		}
		// A leader with a full disk takes no records, and one with a damaged log cannot bring a
		// lagging follower up to date. So such a leader hands over to a healthy voter.
		healthy := state.Ready && !state.Full && !g.lead.followers.get(id).damaged
		preferred := !g.config.Sticky && slices.Index(g.roster.target.GetReplicas(), id) == 0
		switch {
		case healthy && (leave || full || damaged || preferred) && g.lead.followers.reliable(id):
			return id
		case leave && transferee == 0 && g.lead.followers.reliable(id):
			transferee = id
		}
	}
	return transferee
}

// maybeBeginTransfer tells Raft of a pending transfer once all proposals have been applied and
// answered.
func (r *reconciler) maybeBeginTransfer() {
	g := r.group
	if t := r.transfer; t != nil && !t.begun && g.applied == g.lead.lastIndex && len(g.lead.proposals) == 0 {
		t.begun = true
		g.node.TransferLeader(t.transferee)
	}
}

// proposeMembers proposes a membership. The entry carries the whole membership in its context. Its
// ConfChange is a no-op, which only tells Raft that the entry is a membership change.
func (r *reconciler) proposeMembers(next *stored.Membership) {
	g := r.group
	whole, _ := proto.Marshal(next) // It has only numbers, so it always encodes.
	g.quiescer.unquiesceForWork()
	if g.node.ProposeConfChange(&raftpb.ConfChange{Type: raftpb.ConfChangeUpdateNode.Enum(), Context: whole}) == nil {
		g.lead.lastIndex++
		r.lastMembershipChange = g.lead.lastIndex
	}
}

// SetTarget gives the group its latest placement.
func (g *Group) SetTarget(target *stored.Placement) {
	_ = g.withNode(func() error { // It fails only if the group has ended.
		if g.roster.target != target && g.lead != nil {
			g.quiescer.unquiesce()
		}
		g.roster.target = target
		return nil
	})
}

// TransferLeaderships moves leaderships off this broker, which must be draining. It returns once
// the broker leads no group that another broker could lead, or when ctx ends.
func (h *Host) TransferLeaderships(ctx context.Context) {
	h.leaving.Store(true)
	leading := h.all()
	for _, g := range leading {
		g.post(0, func() {
			if g.lead != nil {
				g.quiescer.unquiesce()
			}
		})
	}
	for {
		leading = slices.DeleteFunc(leading, func(g *Group) bool { return !g.blocksShutdown() })
		if len(leading) == 0 {
			return
		}
		select {
		case <-time.After(tickInterval / 10):
		case <-ctx.Done():
			return
		}
	}
}

// blocksShutdown reports whether stopping this replica now would leave the group without a leader,
// although the brokers that stay up have a majority.
func (g *Group) blocksShutdown() bool {
	state := g.ReplicaState()
	return g.roster.quorumStaysUp() && g.Err() == nil && (state.Leader == g.host.Node || state.Leader == 0 && state.Votes)
}
