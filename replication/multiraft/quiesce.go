package multiraft

import (
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/arusmq/arus/internal/stored"
)

// A quiet follower never campaigns and ignores those that do, and a quiet leader
// never steps down. So whatever could call for either must wake the group:
//
//	a call, or a message       wakes the replica that gets it
//	a follower that wakes      nudges its leader, which answers or is replaced
//	a leader that ends         nudges its followers, which forget it
//	a broker that falls silent wakes what it shares, and is forgotten as leader
//
// The methods here need the group's lock, but for those of the Host.

// quiesceAfterTicks is how long a leader must have had nothing to do before it goes quiet.
const quiesceAfterTicks = 3

// A tickState is how a group stands with time.
type tickState struct {
	awake      bool
	idleTicks  int // ticks since there was work
	campaignIn int // ticks until it campaigns, if it has no leader by then; 0 leaves that to Raft

	// While it has no leader.
	urgent    bool // a caller is waiting
	ahead     bool // of a peer
	wantsSlot bool // it has a turn to campaign, or waits for one
	slotTicks int  // ticks
}

// unquiesce has the group ticked.
func (g *Group) unquiesce() {
	if !g.tickState.awake {
		g.tickState.awake = true
		g.host.setAwake(g, true)
		g.trackFollowers() // Followers were caught up for as long as it was quiet.
	}
}

// unquiesceForWork rouses the group because it has work.
func (g *Group) unquiesceForWork() {
	g.unquiesce()
	g.tickState.idleTicks = 0
}

// unquiesceWithLeader rouses the group, and its leader too.
func (g *Group) unquiesceWithLeader() {
	if leader := g.node.BasicStatus().Lead; !g.tickState.awake && leader != raft.None && leader != g.id {
		g.sendUnquiesce(leader)
	}
	g.unquiesce()
}

func (g *Group) quiesce() {
	if g.tickState.awake {
		g.tickState.awake, g.tickState.campaignIn = false, 0
		g.host.setAwake(g, false)
	}
}

// Unquiesce wakes the group, for a caller that needs a leader and has found none.
func (g *Group) Unquiesce() {
	g.post(0, func() {
		if g.node.BasicStatus().Lead == raft.None {
			if g.tickState.urgent = true; !g.tickState.awake {
				g.resumeElection()
			}
		}
		g.unquiesceWithLeader()
	})
}

func (g *Group) tick() {
	status := g.node.BasicStatus()
	switch {
	case status.RaftState == raft.StateLeader:
		if g.tickState.idleTicks++; g.leads() && !g.reconcile() && g.tickState.idleTicks > quiesceAfterTicks && g.tryQuiesceGroup(status) {
			return
		}
	case status.Lead != raft.None:
		g.tickState.campaignIn = 0
	case !g.Members().Votes(g.id) || !g.quorumLive():
		g.releaseCampaignSlot()
		g.quiesce() // Only a message or another broker can change that.
		return
	case !g.mayCampaign():
		g.quiesce()
		return
	case g.tickState.slotTicks >= campaignSlotTicks:
		g.releaseCampaignSlot()
	case g.tickState.campaignIn > 0:
		if g.tickState.campaignIn--; g.tickState.campaignIn == 0 {
			g.campaign()
		}
	}
	if g.tickState.wantsSlot {
		g.tickState.slotTicks++
	}
	g.node.Tick()
}

// tryQuiesceGroup makes a leader and its followers quiet, if every live one has all of the
// log. The last heartbeat tells them that all is committed.
func (g *Group) tryQuiesceGroup(status raft.BasicStatus) bool {
	last := g.lead.lastIndex
	if g.applied != last || len(g.lead.reads) > 0 || !g.quorumLive() {
		return false
	}
	var followers []uint64
	behind := false
	g.node.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		if id != g.id && g.live(id) {
			followers, behind = append(followers, id), behind || p.Match != last || p.State != tracker.StateReplicate
		}
	})
	if behind {
		return false
	}
	for _, id := range followers {
		e := g.envelope(&raftpb.Message{
			Type: raftpb.MsgHeartbeat.Enum(), From: new(g.id), To: new(id), Term: status.Term, Commit: new(last),
		}, last)
		e.Quiet = true
		g.host.Network.Send(e, false) // A follower that misses it is told that its leader's broker has changed.
	}
	g.quiesce()
	return true
}

// PeerChanged wakes the groups that are shared with a broker whose state has changed.
func (h *Host) PeerChanged(node uint64) {
	lost := !h.Network.State(node).Live
	for _, g := range h.all() {
		if slices.Contains(stored.NodesOf(g.Members().All()), node) {
			g.post(0, func() { g.peerChanged(node, lost) })
		}
	}
}

func (g *Group) peerChanged(node uint64, lost bool) {
	switch leader := g.node.BasicStatus().Lead; {
	case leader == g.id:
		g.unquiesce()
	case leader == raft.None:
		g.seekLeader()
		g.sendUnquiesce(stored.LatestOn(node, g.Members().GetVoters()))
	case stored.NodeOf(leader) == node && lost:
		g.seekLeader()
	case stored.NodeOf(leader) == node:
		g.unquiesceWithLeader()
	}
}
