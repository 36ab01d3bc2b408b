package multiraft

import (
	"cmp"
	"slices"

	"go.etcd.io/raft/v3"

	"github.com/arusmq/arus/internal/stored"
)

// An election is a replica's part in getting a leader. It starts campaigns sooner than Raft's
// timeouts would, and keeps to the broker's limit on concurrent campaigns. Its methods need
// Group.mu to be held.
type election struct {
	group      *Group
	campaignIn int // ticks until it campaigns, if it has no leader by then; 0 leaves that to Raft

	// The fields below apply only while the replica has no leader.
	urgent    bool     // a caller is waiting for a leader
	ahead     bool     // its log is ahead of a peer's
	notAhead  []uint64 // the voters that have said that their log is not ahead of this one
	wantsSlot bool     // it holds a campaign slot, or waits for one
	slotTicks int      // ticks since it got its slot
}

// announce tells the other voters that this replica has started. When all replicas start together,
// the election begins as soon as a majority has announced itself.
func (e *election) announce() {
	g := e.group
	g.sender.sendUnquiesceToVoters()
	e.handleUnquiesce(g.id)
}

// handleUnquiesce handles a message in which another replica, whose id is from, says that it is
// awake and is not the leader. This replica wakes if it leads or has no leader. If it was following
// the sender, it seeks a new leader.
func (e *election) handleUnquiesce(from uint64) {
	g := e.group
	switch status := g.node.BasicStatus(); status.Lead {
	case g.id:
		g.quiescer.unquiesce()
	case from:
		e.seekLeader()
	case raft.None:
		g.quiescer.unquiesce()
		if g.roster.rank() == 0 && status.RaftState != raft.StateCandidate {
			e.campaign()
		}
	}
}

// resume starts the election of a group that had to wait for a campaign slot.
func (e *election) resume() {
	g := e.group
	switch status := g.node.BasicStatus(); {
	case status.Lead != raft.None:
	case g.roster.rank() == 0:
		e.handleUnquiesce(g.id)
	default:
		e.seekLeader()
	}
}

// seekLeader makes a follower forget its leader and schedules its campaign. The voters campaign one
// after another in order of preference (see roster.rank), so they neither wait for a timeout nor
// split the vote.
func (e *election) seekLeader() {
	g := e.group
	_ = g.node.ForgetLeader() // It fails only with lease-based reads, which are not used.
	g.quiescer.unquiesce()
	if e.campaignIn == 0 {
		e.campaignIn = 1 + 3*g.roster.rank()
	}
}

// campaign starts an election now, if this replica is a voter, a quorum is live, and mayCampaign
// allows it.
func (e *election) campaign() {
	g := e.group
	switch status := g.node.BasicStatus(); {
	case !g.Members().Votes(g.id) || !g.roster.quorumLive() || !e.mayCampaign():
	case status.Applied < status.GetCommit(): // Raft refuses to campaign while an unapplied entry may be a membership change.
		e.campaignIn = 1
	default:
		_ = g.node.Campaign() // It never fails.
	}
}

// mayCampaign reports whether a group with no leader may campaign now. A key-value store always
// may, and so may a group for which a caller is waiting. Any other group needs a campaign slot, and
// queues for one if none is free.
func (e *election) mayCampaign() bool {
	g := e.group
	if e.urgent || stored.IsKVStore(g.log) {
		return true
	}
	if g.host.Network.State(g.host.Node).Draining { // If elected, a draining broker would have to transfer the leadership at once.
		return false
	}
	e.wantsSlot = true
	switch {
	case e.ahead:
		return g.host.campaignSlots.acquire(g, aheadOfAPeer)
	case g.roster.rank() == 0:
		return g.host.campaignSlots.acquire(g, preferredLeader)
	}
	return g.host.campaignSlots.acquire(g, anyVoter)
}

// releaseSlot gives up the slot, or the wait for one, and resets what decided its priority.
func (e *election) releaseSlot() {
	g := e.group
	if e.wantsSlot {
		g.host.campaignSlots.release(g)
	}
	e.wantsSlot, e.slotTicks, e.urgent, e.ahead = false, 0, false, false
}

// compareLogs records whether another replica's log, which ends at theirs, is ahead of this one.
func (e *election) compareLogs(id uint64, theirs *stored.Point) {
	ours := e.group.storage.Log().End()
	order := cmp.Or(cmp.Compare(theirs.GetTerm(), ours.Term), cmp.Compare(theirs.GetIndex(), ours.Index))
	e.notAhead = without(e.notAhead, id)
	if order <= 0 {
		e.notAhead = append(e.notAhead, id)
	}
	e.ahead = e.ahead || order < 0
}

// hasLongestLog reports whether a quorum is live, and every other live voter has said that its log
// is not ahead of this one.
func (e *election) hasLongestLog() bool {
	g := e.group
	return g.roster.quorumLive() && !slices.ContainsFunc(g.Members().GetVoters(), func(id uint64) bool {
		return id != g.id && g.roster.live(id) && !slices.Contains(e.notAhead, id)
	})
}

// tickWithoutLeader handles a tick while there is no leader. It reports false if the replica cannot
// campaign now, and so should quiesce.
func (e *election) tickWithoutLeader() bool {
	g := e.group
	switch {
	case !g.Members().Votes(g.id) || !g.roster.quorumLive(): // Ticks cannot change that; only a message or a broker's return can.
		e.releaseSlot()
		return false
	case !e.mayCampaign():
		return false
	case e.slotTicks >= campaignSlotTicks:
		e.releaseSlot()
	case e.campaignIn > 0:
		e.campaignIn--
		if e.campaignIn == 0 {
			e.campaign()
		}
	}
	return true
}

// ageSlot counts a tick against the campaign slot, if the replica has one.
func (e *election) ageSlot() {
	if e.wantsSlot {
		e.slotTicks++
	}
}

// cancelCampaign cancels the campaign that was scheduled, if any. Raft's own timeout still applies.
func (e *election) cancelCampaign() { e.campaignIn = 0 }

// markUrgent records that a caller is waiting for a leader, so the campaign needs no slot.
func (e *election) markUrgent() { e.urgent = true }

// forgetPeerLogs drops what compareLogs has recorded of the voters' logs. It is called once there
// is a leader, because the leader will change those logs.
func (e *election) forgetPeerLogs() { e.notAhead = nil }
