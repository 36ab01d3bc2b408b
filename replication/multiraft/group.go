package multiraft

import (
	"cmp"
	"log/slog"
	"sync"
	"sync/atomic"

	"go.etcd.io/raft/v3"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/raftlog"
)

// A StateMachine applies a group's log. Its methods are called one at a time, and are allowed to
// call Propose. An error from any of them except Snapshot ends the group.
//
// The group sends no heartbeat while one of them runs, so each must return well within an election
// timeout.
type StateMachine interface {
	// Apply applies the next committed entries, all of which this replica has synced. An entry that
	// Raft made itself may have no frame.
	Apply(entries []partitions.Entry) error
	// Snapshot returns the starting state for a follower that needs entries which the log no longer
	// has.
	Snapshot() (*raftlog.Capture, error)
	// Restore is called after the storage has been replaced by a snapshot.
	Restore() error
	// Lead is called once this broker leads in term and has applied all entries of earlier terms.
	Lead(term uint64) error
	// Follow is called when this broker stops leading.
	Follow()
}

// A Config describes a group.
type Config struct {
	// Name identifies the group in logs and errors.
	Name    string
	Storage *raftlog.Storage
	Machine StateMachine
	// Sticky keeps the current leader. Without it, the leader transfers its leadership to the
	// preferred replica, which is the first in the placement.
	Sticky bool
	// Essential means that the broker cannot run without the group.
	Essential bool
	// CopyUrgency is how much of the disk reserve a follower may use for entries that have records.
	CopyUrgency partitions.Urgency
	// PagedState sends a state with many keys in pages, ahead of its snapshot. The keys must not be
	// read before the storage is open, because a crash can leave them half copied.
	PagedState bool
	// Changed, if set, is called when the group's ReplicaState changes. It must not block.
	Changed func()
}

const (
	electionTicks    = 10
	heartbeatTicks   = 2
	maxMessageBytes  = 1 << 20
	maxInFlightBytes = 16 << 20
	maxApplyBytes    = 32 << 20
)

// A Group is this broker's replica of one Raft group.
type Group struct {
	config    Config
	host      *Host
	storage   *raftlog.Storage
	log       string
	id        uint64
	workState workState // guarded by the scheduler's lock
	ticked    atomic.Bool
	inbox     inbox
	roster    roster
	sender    sender

	sendingSnapshots atomic.Int32
	followerFull     atomic.Bool // the latest snapshot was refused for lack of room

	// workMu is held while the storage is written or the machine is called. The lock order is
	// workMu, then any lock of the machine's, then mu.
	workMu sync.Mutex
	// pagesOffered means that Raft was given a snapshot with pages in this turn. It is guarded by workMu.
	pagesOffered bool

	mu       sync.Mutex
	node     *raft.RawNode
	applied  uint64
	lead     *leadership // nil unless the machine has been told to lead
	quiescer quiescer
	state    ReplicaState
	catchUp  commitCatchUp
	election election
	awaiting applyWaiters
	lastRead uint64        // the id of the latest ReadIndex request
	err      error         // why the group ended
	ended    chan struct{} // closed when err is set
}

// NewGroup returns a group that does nothing until it is started.
func (h *Host) NewGroup(c Config) *Group {
	g := &Group{
		config: c, host: h, storage: c.Storage, log: c.Storage.Name(), id: c.Storage.ID(),
		applied: c.Storage.Checkpoint().GetIndex(), ended: make(chan struct{}),
	}
	g.roster = roster{self: g.id, storage: g.storage, network: h.Network}
	g.sender = sender{log: g.log, id: g.id, storage: g.storage, network: h.Network}
	g.election.group = g
	g.quiescer.group = g
	return g
}

// Start runs the group, which moves its membership toward target. It does not wait for a leader.
func (g *Group) Start(target *stored.Placement) error {
	return g.withNode(func() error {
		g.roster.target = target
		if err := g.newNode(); err != nil {
			return err
		}
		g.host.add(g)
		g.election.announce()
		g.refreshState()
		return nil
	})
}

func (g *Group) newNode() (err error) {
	g.node, err = raft.NewRawNode(&raft.Config{
		ID:                        g.id,
		ElectionTick:              electionTicks,
		HeartbeatTick:             heartbeatTicks,
		Storage:                   g.storage,
		Applied:                   g.applied,
		AsyncStorageWrites:        true,
		MaxSizePerMsg:             maxMessageBytes,
		MaxCommittedSizePerReady:  maxApplyBytes,
		MaxUncommittedEntriesSize: cmp.Or(g.host.MaxUncommittedBytes, 512<<20),
		MaxInflightMsgs:           256,
		MaxInflightBytes:          maxInFlightBytes,
		CheckQuorum:               true,
		PreVote:                   true,
		DisableProposalForwarding: true,
		StepDownOnRemoval:         true,
		Logger:                    (*raftLogger)(g),
	})
	return err
}

// ID returns the replica's Raft id.
func (g *Group) ID() uint64 { return g.id }

// Members returns the latest membership that the replica has applied.
func (g *Group) Members() *stored.Membership { return g.storage.Members() }

func (g *Group) logger() *slog.Logger { return g.host.Logger.With("log", g.config.Name) }

// Ended is closed when the group has been stopped or has failed.
func (g *Group) Ended() <-chan struct{} { return g.ended }

// Err returns why the group ended, or nil.
func (g *Group) Err() error {
	select {
	case <-g.ended:
		return g.err
	default:
		return nil
	}
}

// Stop ends the group; later calls fail with cause. Once it returns, the
// machine is not called again.
func (g *Group) Stop(cause error) {
	g.end(cause)
	g.advance()
}

// Fail ends the group because its storage or its machine has failed. Other groups go on.
func (g *Group) Fail(err error) {
	reason := errs.StorageFailed
	if g.config.Essential { // The broker is about to stop, and callers must try again as after any stop.
		reason = errs.Unavailable
	}
	if g.end(reason.New("%s has failed: %v", g.config.Name, g.storage.Note(err))) {
		g.logger().Error("the replica is out of service", "error", err)
	}
	g.host.scheduler.schedule(g)
}

// end records why the group ended, and reports whether it was still running.
func (g *Group) end(cause error) (first bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.err != nil {
		return false
	}
	g.err = cause
	close(g.ended)
	g.host.remove(g)
	if g.state.Leader == g.host.Node { // Quiesced followers would not notice, because the broker's heartbeats continue.
		g.sender.sendUnquiesceToVoters()
	}
	return true
}

// withNode calls f with mu held, as locked does. It then schedules a worker to handle whatever f
// gave to Raft.
func (g *Group) withNode(f func() error) error {
	defer g.host.scheduler.schedule(g)
	return g.locked(f)
}

// locked calls f with mu held, unless the group has ended. If f panics with an error of the
// storage, only this group fails.
func (g *Group) locked(f func() error) (err error) {
	defer func() {
		// Raft panics when it cannot read an entry. The broker's other replicas must keep running.
		switch p := recover().(type) {
		case nil:
		case raftlog.ReadError, raftlog.LossError:
			g.Fail(p.(error))
			err = g.Err()
		case raftlog.ConflictError:
			g.Fail(g.storage.SetAside(p))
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

// WhileIdle calls f while no worker is running the group, so f may use the storage and the machine
// as a worker would. f blocks the group, so it must be brief. If the group has ended, f is not
// called.
func (g *Group) WhileIdle(f func() error) error {
	g.workMu.Lock()
	defer g.workMu.Unlock()
	if err := g.Err(); err != nil {
		return err
	}
	return f()
}
