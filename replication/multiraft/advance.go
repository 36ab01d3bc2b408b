package multiraft

import (
	"encoding/binary"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/arusmq/arus/partitions"
)

// advance is one turn of a worker on a group. It gives Raft the inbox and any pending tick, and
// then persists, applies and sends what Raft has ready.
//
// It does not wait for the log's fsync. The syncer calls back when that is done, and later turns
// write more entries meanwhile.
func (g *Group) advance() {
	g.workMu.Lock()
	defer g.workMu.Unlock()
	defer g.notifyWaiters()

	events, bytes := g.inbox.take()
	defer g.host.inboxBytes.Add(-bytes)
	messages, commit, deposed, err := g.ready(events)
	if err != nil || deposed {
		g.endLeadership()
	}
	for _, m := range messages {
		switch m.GetTo() {
		case raft.LocalAppendThread:
			err = g.persist(m, commit)
		case raft.LocalApplyThread:
			err = g.apply(m)
		default:
			g.send(m, commit)
		}
		if err != nil {
			g.Fail(err)
			return
		}
	}
	if g.pagesOffered { // Unless Raft had the snapshot installed, its pages are of no use.
		g.pagesOffered = false
		if err := g.storage.DiscardCopy(); err != nil {
			g.Fail(err)
		}
	}
}

// ready runs the inbox's events and any pending tick, and returns Raft's output with its commit
// index. deposed is true if the state machine was told to lead, and this replica is no longer
// Raft's leader in that term.
func (g *Group) ready(events []func()) (messages []*raftpb.Message, commit uint64, deposed bool, err error) {
	err = g.locked(func() error {
		for _, event := range events {
			event()
		}
		if g.ticked.Swap(false) && g.quiescer.awake {
			g.tick()
		}
		if g.leads() {
			g.lead.reconciler.maybeBeginTransfer()
		}
		if !g.node.HasReady() {
			return nil
		}
		rd := g.node.Ready()
		messages, commit = rd.Messages, g.node.BasicStatus().GetCommit()
		if g.lead == nil {
			return nil
		}
		deposed = !g.leads()
		for _, state := range rd.ReadStates {
			g.lead.reads.answer(binary.BigEndian.Uint64(state.RequestCtx), state.Index)
		}
		return nil
	})
	return messages, commit, deposed, err
}

// persist syncs the term and vote, and then the entries. Only after that does it deliver Raft's
// responses, whether they are for this replica or for another.
func (g *Group) persist(m *raftpb.Message, commit uint64) error {
	if m.Term != nil {
		if err := g.storage.SaveVote(m.GetTerm(), m.GetVote()); err != nil {
			return err
		}
	}
	if snapshot := m.GetSnapshot(); snapshot != nil {
		if err := g.install(snapshot); err != nil {
			return err
		}
	}
	if err := g.append(m.GetEntries(), commit); err != nil {
		return err
	}
	if responses := m.GetResponses(); len(responses) > 0 {
		g.storage.Log().Sync(func(err error) {
			if err != nil {
				g.Fail(err)
				return
			}
			g.respond(responses)
		})
	}
	return nil
}

// append writes entries to the log. Before it writes a membership change, it makes the commit index
// durable.
//
// A replica that has a membership change in its log must know that the previous change is
// committed, even after a power cut. Otherwise it could restart two changes behind, and be elected
// by voters that do not overlap with the current ones.
func (g *Group) append(entries []*raftpb.Entry, commit uint64) error {
	written := 0
	for i, e := range entries {
		if e.GetType() == raftpb.EntryNormal {
			continue
		}
		if err := g.storage.Append(entries[written:i]); err != nil {
			return err
		}
		if err := g.storage.SaveCommit(min(commit, e.GetIndex()-1)); err != nil {
			return err
		}
		written = i
	}
	return g.storage.Append(entries[written:])
}

// respond delivers the responses that were waiting for a sync.
func (g *Group) respond(responses []*raftpb.Message) {
	for _, m := range responses {
		if m.GetTo() != g.id {
			g.send(m, 0)
		} else {
			g.post(0, func() { _ = g.node.Step(m) }) // Raft may refuse what is out of date.
		}
	}
}

// apply gives committed entries to the state machine.
func (g *Group) apply(m *raftpb.Message) error {
	entries := make([]partitions.Entry, len(m.GetEntries()))
	for i, e := range m.GetEntries() {
		entries[i] = partitions.Entry{Term: e.GetTerm(), Index: e.GetIndex()}
		if e.GetType() == raftpb.EntryNormal {
			entries[i].Frame = e.GetData()
		} else if err := g.applyMembers(e); err != nil {
			return err
		}
	}
	if err := g.config.Machine.Apply(entries); err != nil {
		return err
	}
	last := entries[len(entries)-1]
	elected := g.appliedUpTo(last, m.GetResponses())
	g.storage.Release(last.Index)
	if err := g.storage.NoteApplied(last.Index); err != nil {
		return err
	}
	if elected {
		return g.config.Machine.Lead(last.Term)
	}
	return nil
}

// appliedUpTo records that e has been applied, and reports whether that begins a leadership. A new
// leader serves only once it has applied an entry of its own term.
func (g *Group) appliedUpTo(e partitions.Entry, responses []*raftpb.Message) (elected bool) {
	_ = g.withNode(func() error { // It fails only if the group has ended.
		g.applied = e.Index
		for _, m := range responses {
			_ = g.node.Step(m)
		}
		status := g.node.BasicStatus()
		elected = g.lead == nil && status.RaftState == raft.StateLeader && status.GetTerm() == e.Term
		if elected {
			g.lead = &leadership{term: e.Term, lastIndex: e.Index, followers: newFollowerTracker(&g.roster), reconciler: reconciler{group: g}}
		}
		return nil
	})
	return elected
}

// notifyWaiters ends a worker's turn. It calls the waiters whose index has been applied. If the
// group has ended, it fails the callers of Await. If the ReplicaState has changed, it calls
// Config.Changed.
func (g *Group) notifyWaiters() {
	g.mu.Lock()
	due, changed, err := g.takeDue(), g.refreshState(), g.err
	var abandoned []waiter
	if err != nil {
		abandoned, g.awaiting = g.awaiting, nil
	}
	g.mu.Unlock()
	for _, w := range due {
		w.done(nil)
	}
	for _, w := range abandoned {
		w.done(err)
	}
	if changed && g.config.Changed != nil {
		g.config.Changed()
	}
}

// tick advances Raft's clock and the group's own timers by one tick, unless the group can quiesce.
// mu must be held.
func (g *Group) tick() {
	status := g.node.BasicStatus()
	switch {
	case status.RaftState == raft.StateLeader:
		g.quiescer.idleTicks++
		if g.leads() && !g.lead.reconciler.reconcile() && g.quiescer.idleTicks > quiesceAfterTicks && g.quiescer.tryQuiesceGroup(status) {
			return
		}
	case status.Lead != raft.None:
		g.election.cancelCampaign()
	case !g.election.tickWithoutLeader():
		g.quiescer.quiesce()
		return
	}
	g.election.ageSlot()
	g.node.Tick()
}
