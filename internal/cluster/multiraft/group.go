package multiraft

import (
	"context"
	"encoding/binary"
	"log/slog"
	"slices"
	"sync"

	"go.etcd.io/raft/v3"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/cluster/raftlog"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/partitions"
)

// A StateMachine is what a group's log drives. Its methods are called one at a
// time, and may call Propose. An error from one ends the group.
type StateMachine interface {
	// Apply takes the next committed entries, all of them synced here. A new
	// leader's first entry may have no frame.
	Apply(entries []partitions.Entry) error
	// Lead says that this broker leads in term, and has applied all earlier terms.
	Lead(term uint64) error
	// Follow says that it no longer does.
	Follow()
}

const (
	maxMessageBytes     = 1 << 20
	maxInFlightBytes    = 32 << 20
	maxApplyBytes       = 32 << 20
	maxUncommittedBytes = 512 << 20 // A backstop: proposers keep to smaller budgets of their own.
)

// A Group is this broker's replica of one Raft group.
type Group struct {
	host    *Host
	name    string
	logger  *slog.Logger
	storage *raftlog.Storage
	machine StateMachine
	turn    turn // guarded by host.mu

	// working is held while the storage is written or the machine is called.
	// It comes before any lock of the machine's, and those come before mu.
	working sync.Mutex

	mu       sync.Mutex
	node     *raft.RawNode
	applied  uint64
	lead     *leadership   // nil unless the machine has been told to lead
	err      error         // why the group ended
	ended    chan struct{} // closed when err is set
	serving  chan struct{} // closed when it first leads
	lastRead uint64        // names the latest ReadIndex request
}

// leadership is what dies with a leader's term.
type leadership struct {
	term      uint64
	lastIndex uint64            // of the latest proposal
	proposals []waiter          // in index order
	reads     map[uint64]waiter // by request; the index is 0 until Raft answers
}

// A waiter is told when an index has been applied, or why it may never be.
type waiter struct {
	index uint64
	done  func(error)
}

// NewGroup returns a group that does nothing until it is started. The name is for people.
func (h *Host) NewGroup(name string, storage *raftlog.Storage, machine StateMachine) *Group {
	return &Group{
		host:    h,
		name:    name,
		logger:  h.logger.With("log", name),
		storage: storage,
		machine: machine,
		applied: storage.Checkpoint.GetIndex(),
		ended:   make(chan struct{}),
		serving: make(chan struct{}),
	}
}

// Start runs the group, and returns once it serves or has failed.
func (g *Group) Start() error {
	err := g.withNode(func() (err error) {
		g.node, err = raft.NewRawNode(&raft.Config{
			ID:                        g.host.id,
			ElectionTick:              10,
			HeartbeatTick:             1,
			Storage:                   g.storage,
			Applied:                   g.applied,
			AsyncStorageWrites:        true,
			MaxSizePerMsg:             maxMessageBytes,
			MaxCommittedSizePerReady:  maxApplyBytes,
			MaxUncommittedEntriesSize: maxUncommittedBytes,
			MaxInflightMsgs:           256,
			MaxInflightBytes:          maxInFlightBytes,
			CheckQuorum:               true,
			PreVote:                   true,
			DisableProposalForwarding: true,
			StepDownOnRemoval:         true,
			Logger:                    raftLogger{g.logger},
		})
		if err != nil {
			return err
		}
		return g.node.Campaign()
	})
	if err != nil {
		g.fail(err)
	}
	select {
	case <-g.serving:
		return nil
	case <-g.ended:
		return g.Err()
	}
}

// Propose appends frame to the log, if this broker still leads in term. An
// error means that it did not. Otherwise done gets nil once the frame is
// applied, or an OutcomeUnknown error. With no frame, done waits only for the
// proposals before it.
//
// The dones run on a worker in the order proposed, and must not block. Raft
// copies the frame, so the caller may reuse it.
func (g *Group) Propose(term uint64, frame batch.Frame, done func(error)) error {
	return g.withNode(func() error {
		if !g.leads() || g.lead.term != term {
			return g.notLeader()
		}
		if frame != nil {
			if err := g.node.Propose(frame); err != nil {
				return errs.Unavailable.New("%s takes no more writes just now; try again", g.name)
			}
			g.lead.lastIndex++
		}
		g.lead.proposals = append(g.lead.proposals, waiter{g.lead.lastIndex, done})
		return nil
	})
}

// Confirm returns once this broker is known to lead, and has applied all that
// was committed before the call.
func (g *Group) Confirm(ctx context.Context) error {
	result := make(chan error, 1)
	err := g.withNode(func() error {
		if !g.leads() {
			return g.notLeader()
		}
		g.lastRead++
		g.lead.reads[g.lastRead] = waiter{done: func(err error) { result <- err }}
		g.node.ReadIndex(binary.BigEndian.AppendUint64(nil, g.lastRead))
		return nil
	})
	if err != nil {
		return err
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Leader returns the id of the broker that leads the group, or 0.
func (g *Group) Leader() uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.err != nil {
		return 0
	}
	return g.node.BasicStatus().Lead
}

// Ended is closed when the group has been stopped or has failed.
func (g *Group) Ended() <-chan struct{} { return g.ended }

// Err returns why the group ended, or nil.
func (g *Group) Err() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.err
}

// Stop ends the group; later calls fail with cause. Once it returns, the
// machine is not called again.
func (g *Group) Stop(cause error) {
	g.end(cause)
	g.working.Lock()
	defer g.working.Unlock()
	g.resign()
}

// fail ends the group because its storage did. Other groups go on.
func (g *Group) fail(err error) {
	if g.end(errs.StorageFailed.New("%s has failed: %v", g.name, err)) {
		g.logger.Error("the log is out of service until the broker restarts", "error", err)
	}
	g.host.wake(g)
}

func (g *Group) end(cause error) (first bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.err != nil {
		return false
	}
	g.err = cause
	close(g.ended)
	return true
}

// withNode calls f under the lock, unless the group has ended, and then has a
// worker see to whatever f left for it.
func (g *Group) withNode(f func() error) error {
	defer g.host.wake(g)
	return g.locked(f)
}

func (g *Group) locked(f func() error) (err error) {
	defer func() {
		// Raft panics when it cannot read an entry. That must cost only this replica.
		switch p := recover().(type) {
		case nil:
		case raftlog.ReadError:
			g.fail(p)
			err = g.Err()
		default:
			panic(p)
		}
	}()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.err != nil {
		return g.err
	}
	return f()
}

// leads reports whether the machine's term as leader is still Raft's.
func (g *Group) leads() bool {
	status := g.node.BasicStatus()
	return g.lead != nil && status.RaftState == raft.StateLeader && status.GetTerm() == g.lead.term
}

func (g *Group) notLeader() error {
	return errs.Unavailable.New("%s has no leader just now; try again", g.name)
}

// due removes and returns the waiters whose index has been applied.
func (l *leadership) due(applied uint64) []waiter {
	n := 0
	for n < len(l.proposals) && l.proposals[n].index <= applied {
		n++
	}
	due := slices.Clone(l.proposals[:n])
	l.proposals = slices.Delete(l.proposals, 0, n)
	for request, read := range l.reads {
		if read.index != 0 && read.index <= applied {
			due = append(due, read)
			delete(l.reads, request)
		}
	}
	return due
}
