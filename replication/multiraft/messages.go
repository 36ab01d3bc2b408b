package multiraft

import (
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/peer"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/raftlog"
)

// ReceivePage takes a page of a snapshot from another broker, and returns once it is stored.
func (h *Host) ReceivePage(e *peerpb.Envelope) error {
	g := h.Group(e.GetLog())
	if g == nil || g.id != e.GetTo() {
		return errs.Unavailable.New("broker %d does not have the replica that a snapshot is for", h.Node)
	}
	return g.stage(e.GetPage())
}

// post adds an event to the inbox and schedules a worker. bytes is the memory that the event holds.
func (g *Group) post(bytes int, event func()) {
	g.host.inboxBytes.Add(int64(bytes))
	g.inbox.put(event, int64(bytes))
	g.host.scheduler.schedule(g)
}

// Receive takes a message from another broker. It drops the message if the replica that it is for
// is not on this broker.
func (h *Host) Receive(e *peerpb.Envelope) {
	g, from := h.Group(e.GetLog()), e.GetFrom()
	if g == nil || g.id != e.GetTo() || g.inbox.full() {
		return
	}
	if len(e.GetMessage()) == 0 { // A request to unquiesce.
		g.post(0, func() {
			g.election.handleUnquiesce(from)
			g.election.compareLogs(from, e.GetEnd())
		})
		return
	}
	size := peer.Cost(e)
	m, err := readMessage(e)
	if err != nil {
		g.logger().Warn("a peer's message cannot be read", "error", err)
		return
	}
	if len(m.GetEntries()) > 0 && (h.inboxBytes.Load() > h.MaxInboxBytes || !g.hasRoom(m.GetEntries(), size)) {
		return
	}
	g.post(size, func() { g.step(m, e) })
}

// hasRoom reports whether the disk has room for entries. Entries with no records, such as trims,
// may use more of the disk reserve.
func (g *Group) hasRoom(entries []*raftpb.Entry, bytes int) bool {
	urgency := partitions.Reclaiming
	if slices.ContainsFunc(entries, func(e *raftpb.Entry) bool {
		return e.GetType() == raftpb.EntryNormal && len(e.GetData()) >= batch.Overhead && batch.Frame(e.GetData()).Header().Count > 0
	}) {
		urgency = g.config.CopyUrgency
	}
	return g.storage.CheckSpace(urgency, bytes) == nil
}

// step gives Raft a message from another replica.
func (g *Group) step(m *raftpb.Message, e *peerpb.Envelope) {
	if g.lacksPages(e) {
		return
	}
	g.pagesOffered = g.pagesOffered || e.GetPage() != nil
	g.checkNoEntriesLost(m)
	g.checkCommitted(m)
	was := g.node.BasicStatus()
	if m.GetType() == raftpb.MsgPreVote && m.GetFrom() == was.Lead && m.GetTerm() > was.GetTerm() { // The leader itself is campaigning, so it no longer leads.
		g.election.seekLeader()
	}
	g.learnCommit(e)
	_ = g.node.Step(m) // Raft refuses responses from replicas that are no longer members.
	status := g.node.BasicStatus()
	fromLeader := m.GetFrom() == status.Lead && m.GetTerm() == status.GetTerm()
	if fromLeader {
		g.catchUp.observeCommit(m.GetTerm(), e.GetCommit())
	} else if g.lead != nil {
		g.lead.followers.observeAnswer(m.GetFrom(), e.GetDamaged())
	}
	switch {
	case m.GetType() == raftpb.MsgHeartbeatResp:
	case fromLeader && e.GetQuiesce():
		g.quiescer.quiesce()
	case fromLeader:
		g.quiescer.unquiesceForWork()
	default:
		g.quiescer.unquiesceWithLeader()
		g.quiescer.unquiesceForWork()
	}
	if m.GetType() == raftpb.MsgVote {
		g.election.cancelCampaign() // Do not compete with the election in progress.
	}
}

// learnCommit adopts the commit index that a candidate sends with its pre-vote request.
//
// Without this step, a group could stay leaderless. The replica with the longest log might never
// learn that the membership change which lets it be elected is committed, while its longer log
// prevents any other replica from winning.
func (g *Group) learnCommit(e *peerpb.Envelope) {
	if e.GetCommitTerm() == 0 || g.node.HasReady() { // The storage is sure to have all of Raft's log only if nothing is ready.
		return
	}
	status := g.node.BasicStatus()
	if term, _ := g.storage.Term(e.GetCommit()); term == e.GetCommitTerm() && e.GetCommit() > status.GetCommit() && status.Lead == raft.None {
		// Raft advances its commit index only on a leader's message, so make up a heartbeat.
		_ = g.node.Step(&raftpb.Message{Type: raftpb.MsgHeartbeat.Enum(), From: new(e.GetFrom()), To: new(g.id), Term: status.Term, Commit: new(e.GetCommit())})
		g.election.seekLeader()
	}
}

// checkNoEntriesLost fails a replica that lacks entries which it once acknowledged, as when its
// folder was restored from a backup. A heartbeat shows this when its commit index is past the end
// of the log, and Raft would then end the whole process. So this check comes first, and panics with
// an error that Group.locked recovers.
func (g *Group) checkNoEntriesLost(m *raftpb.Message) {
	if m.GetType() != raftpb.MsgHeartbeat || m.GetTerm() < g.node.BasicStatus().GetTerm() {
		return
	}
	// A heartbeat's commit index is at most what this replica acknowledged, and a replica
	// acknowledges only what it has stored.
	if last := g.storage.Log().End().Index; m.GetCommit() > last {
		panic(raftlog.Lossf("it ends at entry %d, but once had entry %d; was its folder put back from an old copy?", last, m.GetCommit()))
	}
}

// checkCommitted fails a replica whose leader contradicts entries that were committed. Raft would
// not notice, and would answer that the logs match. checkCommitted panics with an error that
// Group.locked recovers.
func (g *Group) checkCommitted(m *raftpb.Message) {
	if m.GetType() != raftpb.MsgApp || m.GetTerm() < g.node.BasicStatus().GetTerm() {
		return
	}
	if err := g.storage.CheckAppend(m); err != nil {
		panic(err) // The caller, locked, ends the group.
	}
}

// send sends one of Raft's messages to another replica.
func (g *Group) send(m *raftpb.Message, commit uint64) {
	to := m.GetTo()
	if m.GetType() == raftpb.MsgSnap {
		g.host.tasks.Go(func() { g.sendSnapshot(m, commit) })
		return
	}
	e := g.sender.envelope(m, commit)
	if m.GetType() == raftpb.MsgPreVote {
		e.Commit = g.Applied()
		e.CommitTerm, _ = g.storage.Term(e.Commit) // On an error the term is 0, and the receiver waits for the next request.
	}
	// Every append goes in the bulk queue, even one with no entries. If an empty append overtook
	// earlier appends, the follower would reject it.
	if !g.host.Network.Send(e, m.GetType() == raftpb.MsgApp) && len(e.GetPayloads()) > 0 {
		g.post(0, func() { g.node.ReportUnreachable(to) })
	}
}
