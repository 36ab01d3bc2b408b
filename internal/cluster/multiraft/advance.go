package multiraft

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/partitions"
)

// advance does what Raft has ready, on a worker. It never waits for the log's
// fsync: the syncer calls back, and meanwhile more entries are written.
func (g *Group) advance() {
	g.working.Lock()
	defer g.working.Unlock()

	messages, deposed, err := g.ready()
	if err != nil || deposed {
		g.resign()
	}
	for _, m := range messages {
		switch m.GetTo() {
		case raft.LocalAppendThread:
			err = g.persist(m)
		case raft.LocalApplyThread:
			err = g.apply(m)
		default:
			err = fmt.Errorf("its members include node %d, which this broker has no address for", m.GetTo())
		}
		if err != nil {
			g.fail(err)
			return
		}
	}
	g.settle()
}

func (g *Group) ready() (messages []*raftpb.Message, deposed bool, err error) {
	err = g.locked(func() error {
		if !g.node.HasReady() {
			return nil
		}
		rd := g.node.Ready()
		messages = rd.Messages
		if g.lead == nil {
			return nil
		}
		deposed = !g.leads()
		for _, state := range rd.ReadStates {
			request := binary.BigEndian.Uint64(state.RequestCtx)
			if read, ok := g.lead.reads[request]; ok {
				g.lead.reads[request] = waiter{state.Index, read.done}
			}
		}
		return nil
	})
	return messages, deposed, err
}

// persist syncs the term and vote, then the entries, and only then lets Raft act on them.
func (g *Group) persist(m *raftpb.Message) error {
	if m.Term != nil {
		if err := g.storage.SaveVote(m.GetTerm(), m.GetVote()); err != nil {
			return err
		}
	}
	if err := g.storage.Append(m.GetEntries()); err != nil {
		return err
	}
	if responses := m.GetResponses(); len(responses) > 0 {
		g.storage.Log.Sync(func(err error) {
			if err != nil {
				g.fail(err)
				return
			}
			g.step(responses)
		})
	}
	return nil
}

func (g *Group) step(messages []*raftpb.Message) {
	// The group may have ended, and Raft may refuse a message that is out of date. Neither matters.
	_ = g.withNode(func() error {
		for _, m := range messages {
			_ = g.node.Step(m)
		}
		return nil
	})
}

func (g *Group) apply(m *raftpb.Message) error {
	entries := make([]partitions.Entry, len(m.GetEntries()))
	for i, e := range m.GetEntries() {
		entries[i] = partitions.Entry{Term: e.GetTerm(), Index: e.GetIndex(), Frame: e.GetData()}
	}
	if err := g.machine.Apply(entries); err != nil {
		return err
	}
	last := entries[len(entries)-1]
	g.storage.Release(last.Index)
	g.step(m.GetResponses())
	if !g.appliedUpTo(last) {
		return nil
	}
	if err := g.machine.Lead(last.Term); err != nil {
		return err
	}
	select {
	case <-g.serving:
	default:
		close(g.serving)
	}
	return nil
}

// appliedUpTo notes progress, and reports whether it begins a leadership: a new
// leader serves only once it has applied an entry of its own term.
func (g *Group) appliedUpTo(e partitions.Entry) (elected bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.applied = e.Index
	if g.lead != nil {
		return false
	}
	if status := g.node.BasicStatus(); status.RaftState != raft.StateLeader || status.GetTerm() != e.Term {
		return false
	}
	g.lead = &leadership{term: e.Term, lastIndex: e.Index, reads: map[uint64]waiter{}}
	return true
}

func (g *Group) settle() {
	var due []waiter
	g.mu.Lock()
	if g.lead != nil {
		due = g.lead.due(g.applied)
	}
	g.mu.Unlock()
	for _, w := range due {
		w.done(nil)
	}
}

// resign ends the leadership, if there is one. What it proposed may still commit.
func (g *Group) resign() {
	g.mu.Lock()
	lead, cause := g.lead, cmp.Or(g.err, g.notLeader())
	g.lead = nil
	g.mu.Unlock()
	if lead == nil {
		return
	}
	g.machine.Follow()
	unknown := errs.OutcomeUnknown.New("the write may or may not have been made: %v", cause)
	for _, p := range lead.proposals {
		p.done(unknown)
	}
	for _, read := range lead.reads {
		read.done(cause)
	}
}
