package multiraft

import (
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/arusmq/arus/internal/stored"
)

// A quiesced follower never campaigns and ignores candidates, and a quiesced leader never steps
// down. So every event that could require an election must unquiesce the group:
//
//   - A call or a message unquiesces the replica that gets it.
//   - A follower that unquiesces tells its leader, which either answers or is replaced.
//   - A leader whose replica ends tells its followers, which forget it.
//   - When a broker falls silent, every group shared with it unquiesces, and those that it led
//     forget their leader.

// quiesceAfterTicks is how long a leader must have been idle before it quiesces.
const quiesceAfterTicks = 3

// A quiescer decides whether a replica gets ticks. Its methods need Group.mu to be held.
type quiescer struct {
	group     *Group
	awake     bool // it gets ticks
	idleTicks int  // a leader's ticks since there was work
}

// unquiesce makes the group get ticks.
func (q *quiescer) unquiesce() {
	g := q.group
	if !q.awake {
		q.awake = true
		g.host.scheduler.setAwake(g, true)
		g.trackFollowers() // Record that the followers stayed caught up while the group was quiesced.
	}
}

// unquiesceForWork unquiesces the group, and restarts the count of idle ticks.
func (q *quiescer) unquiesceForWork() {
	q.unquiesce()
	q.idleTicks = 0
}

// unquiesceWithLeader unquiesces the group. A follower that was quiesced unquiesces its leader too.
func (q *quiescer) unquiesceWithLeader() {
	g := q.group
	if leader := g.node.BasicStatus().Lead; !q.awake && leader != raft.None && leader != g.id {
		g.sender.sendUnquiesce(leader)
	}
	q.unquiesce()
}

// quiesce stops this replica's ticks.
func (q *quiescer) quiesce() {
	g := q.group
	if q.awake {
		q.awake = false
		g.election.cancelCampaign()
		g.host.scheduler.setAwake(g, false)
	}
}

// tryQuiesceGroup quiesces a leader and its followers if every live follower has the whole log, and
// reports whether it did. A last heartbeat tells the followers that the whole log is committed.
func (q *quiescer) tryQuiesceGroup(status raft.BasicStatus) bool {
	g := q.group
	last := g.lead.lastIndex
	if g.applied != last || len(g.lead.reads) > 0 || !g.roster.quorumLive() {
		return false
	}
	var followers []uint64
	behind := false
	g.node.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		if id != g.id && g.roster.live(id) {
			followers, behind = append(followers, id), behind || p.Match != last || p.State != tracker.StateReplicate
		}
	})
	if behind {
		return false
	}
	for _, id := range followers {
		e := g.sender.envelope(&raftpb.Message{
			Type: raftpb.MsgHeartbeat.Enum(), From: new(g.id), To: new(id), Term: status.Term, Commit: new(last),
		}, last)
		e.Quiesce = true
		g.host.Network.Send(e, false) // If this is lost, Host.PeerChanged is called on the follower's broker.
	}
	q.quiesce()
	return true
}

// peerChanged reacts to a change in the state of a member's broker. lost means that the broker is
// not live.
func (q *quiescer) peerChanged(node uint64, lost bool) {
	g := q.group
	switch leader := g.node.BasicStatus().Lead; {
	case leader == g.id:
		q.unquiesce()
	case leader == raft.None:
		g.election.seekLeader()
		g.sender.sendUnquiesce(stored.LatestOn(node, g.Members().GetVoters()))
	case stored.NodeOf(leader) == node && lost:
		g.election.seekLeader()
	case stored.NodeOf(leader) == node:
		q.unquiesceWithLeader()
	}
}

// Unquiesce wakes the group. It is for a caller that needs a leader and has found none.
func (g *Group) Unquiesce() {
	g.post(0, func() {
		if g.node.BasicStatus().Lead == raft.None {
			g.election.markUrgent()
			if !g.quiescer.awake {
				g.election.resume()
			}
		}
		g.quiescer.unquiesceWithLeader()
	})
}

// PeerChanged unquiesces the groups that are shared with a broker whose state has changed.
func (h *Host) PeerChanged(node uint64) {
	lost := !h.Network.State(node).Live
	for _, g := range h.all() {
		if slices.Contains(stored.NodesOf(g.Members().All()), node) {
			g.post(0, func() { g.quiescer.peerChanged(node, lost) })
		}
	}
}
