package multiraft

import (
	"context"
	"slices"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/arusmq/arus/internal/stored"
)

// maxHandovers bounds those under way on a broker. Each pauses its group, so it must not queue.
const maxHandovers = 128

// A handover is a leader on its way out. It takes no more proposals, and passes
// the leadership on once those that it took are applied, so none ends unknown.
type handover struct {
	heir  uint64
	begun bool // Raft has been told
	ticks int
}

// SetTarget gives the group its latest placement.
func (g *Group) SetTarget(target *stored.Placement) {
	_ = g.withNode(func() error { // It fails only if the group has ended.
		if g.target != target && g.lead != nil {
			g.rouse()
		}
		g.target = target
		return nil
	})
}

// steer is a leader's work on each tick: one step toward the placement, in who
// leads or who is a member. It reports whether it needs more ticks.
func (g *Group) steer() (busy bool) {
	g.pursue()
	if h := g.lead.handover; h != nil {
		if h.ticks++; h.ticks >= electionTicks {
			g.stepDown()
		}
		return true
	}
	if g.applied < g.lead.change {
		return true
	}
	g.lead.unsure = false
	next, leave := nextMembers(g.Members(), g.target, g.id, g.fit)
	switch heir := g.heir(leave); {
	case heir != 0:
		if g.host.handovers.Load() < maxHandovers {
			g.host.handovers.Add(1)
			g.lead.handover = &handover{heir: heir}
		}
	case next != nil:
		g.proposeMembers(next)
	default:
		return g.lead.unsure // Its heartbeats will tell.
	}
	return true
}

// heir returns the voter that should lead instead of this one, or 0.
func (g *Group) heir(leave bool) (heir uint64) {
	leave = leave || g.host.leaving.Load()
	full, damaged := g.host.Network.State(g.host.Node).Full, g.storage.Damage() != nil
	for _, id := range g.byPreference() {
		state := g.host.Network.State(stored.NodeOf(id))
		if id == g.id || state.Draining {
			continue
		}
		// A full leader takes no records, and a damaged one cannot bring a follower up to date.
		well := state.Ready && !state.Full && !g.follower(id).damaged
		preferred := !g.config.Sticky && slices.Index(g.target.GetReplicas(), id) == 0
		switch {
		case well && (leave || full || damaged || preferred) && g.fit(id):
			return id
		case leave && heir == 0 && g.fit(id):
			heir = id
		}
	}
	return heir
}

func (g *Group) pressHandover() {
	if !g.leads() {
		return
	}
	if h := g.lead.handover; h != nil && !h.begun && g.applied == g.lead.lastIndex && len(g.lead.proposals) == 0 {
		h.begun = true
		g.node.TransferLeader(h.heir)
	}
}

// StepDown ends a term as leader, for a machine that cannot go on in it.
func (g *Group) StepDown(term uint64) {
	g.post(0, func() {
		if g.leads() && g.lead.term == term && g.lead.handover == nil {
			g.stepDown()
		}
	})
}

// stepDown has Raft see a later term, which is the one way to make it follow.
// A machine leads at most once in a term, so it cannot simply take over again.
func (g *Group) stepDown() {
	_ = g.node.Step(&raftpb.Message{Type: raftpb.MsgHeartbeatResp.Enum(), From: new(g.id), To: new(g.id), Term: new(g.lead.term + 1)})
	g.nudgeVoters()
	g.seekLeader()
}

// TransferLeaderships returns once the broker, which must be draining, leads nothing that another could.
func (h *Host) TransferLeaderships(ctx context.Context) {
	h.leaving.Store(true)
	leading := h.all()
	for _, g := range leading {
		g.post(0, func() {
			if g.lead != nil {
				g.rouse()
			}
		})
	}
	for {
		if leading = slices.DeleteFunc(leading, func(g *Group) bool { return !g.inTheWay() }); len(leading) == 0 {
			return
		}
		select {
		case <-time.After(tickInterval / 10):
		case <-ctx.Done():
			return
		}
	}
}

// inTheWay reports whether the group would be without a leader if this replica stopped, though it need not be.
func (g *Group) inTheWay() bool {
	standing := g.ReplicaState()
	others := stored.Majority(g.Members().GetVoters(), func(id uint64) bool {
		state := g.host.Network.State(stored.NodeOf(id))
		return state.Live && !state.Draining
	})
	return others && g.Err() == nil && (standing.Leader == g.host.Node || standing.Leader == 0 && standing.Votes)
}
