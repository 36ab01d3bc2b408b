package multiraft

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/replication/peer"
	"github.com/arusmq/arus/replication/peerpb"
)

const tickInterval = 100 * time.Millisecond

// A Network reaches the other brokers. Its methods are described on peer.Network.
type Network interface {
	Send(e *peerpb.Envelope, bulk bool) bool
	SendSnapshot(ctx context.Context, e *peerpb.Envelope) error
	State(node uint64) peer.State
}

// Options configure a Host.
type Options struct {
	// Node is the broker's node id.
	Node    uint64
	Network Network
	// Level gives the cluster's feature level. Nil means the latest.
	Level func() feature.Level
	// InSyncWindow is how recently a replica must have been caught up to count as in sync.
	InSyncWindow time.Duration
	// MaxUncommittedBytes limits each leader's uncommitted entries. It is only a backstop, because
	// proposers have smaller budgets of their own. 0 means 512 MiB.
	MaxUncommittedBytes uint64
	// MaxInboxBytes limits the messages that wait in all groups' inboxes. Above it, messages with
	// entries are dropped, and Raft sends them again later. 0 means 256 MiB.
	MaxInboxBytes int64
	Logger        *slog.Logger
}

// A Host runs one broker's Raft groups.
type Host struct {
	Options
	ctx   context.Context // ends when the host closes
	stop  context.CancelFunc
	tasks sync.WaitGroup

	inboxBytes atomic.Int64  // the size of the messages in all inboxes
	transfers  atomic.Int32  // leadership transfers in progress
	leaving    atomic.Bool   // every leader is to transfer its leadership
	snapshots  chan struct{} // holds a token for each snapshot that is being sent

	campaignSlots campaignSlots

	groupsMu sync.RWMutex
	groups   map[string]*Group // by log

	mu             sync.Mutex
	work           sync.Cond       // signalled when the queue grows or the host closes
	queue          []*Group        // holds each group at most once
	essentialQueue []*Group        // is served before queue
	awake          map[*Group]bool // the groups that are not quiesced, and so get ticks
}

// A workState says whether a group is waiting for a worker or is being run by one. At most one
// worker runs a group at a time.
type workState int

const (
	idle workState = iota
	queued
	running
	runningAndRescheduled // goes back in the queue afterwards
)

// NewHost starts a broker's workers.
func NewHost(o Options) *Host {
	o.MaxInboxBytes = cmp.Or(o.MaxInboxBytes, 256<<20)
	if o.Level == nil {
		o.Level = func() feature.Level { return feature.Latest }
	}
	h := &Host{Options: o, groups: map[string]*Group{}, awake: map[*Group]bool{}, snapshots: make(chan struct{}, maxSnapshots)}
	h.ctx, h.stop = context.WithCancel(context.Background())
	h.work.L = &h.mu
	h.campaignSlots.holders, h.campaignSlots.queued = map[*Group]bool{}, map[*Group]campaignPriority{}
	// There are more workers than cores, because a worker blocks when it writes a file or waits for
	// Pebble.
	for range max(16, 2*runtime.GOMAXPROCS(0)) {
		h.tasks.Go(func() {
			for g := h.dequeue(); g != nil; g = h.dequeue() {
				g.advance()
				h.finish(g)
			}
		})
	}
	h.tasks.Go(h.tickLoop)
	return h
}

// Close ends the workers. Stop the groups first.
func (h *Host) Close() {
	h.mu.Lock()
	h.stop()
	h.work.Broadcast()
	h.mu.Unlock()
	h.tasks.Wait()
}

// Group returns the broker's running group for a log, or nil.
func (h *Host) Group(log string) *Group {
	h.groupsMu.RLock()
	defer h.groupsMu.RUnlock()
	return h.groups[log]
}

func (h *Host) all() []*Group {
	h.groupsMu.RLock()
	defer h.groupsMu.RUnlock()
	return slices.Collect(maps.Values(h.groups))
}

func (h *Host) add(g *Group) {
	h.groupsMu.Lock()
	defer h.groupsMu.Unlock()
	h.groups[g.log] = g
}

func (h *Host) remove(g *Group) {
	h.setAwake(g, false)
	h.campaignSlots.release(g)
	h.groupsMu.Lock()
	defer h.groupsMu.Unlock()
	if h.groups[g.log] == g {
		delete(h.groups, g.log)
	}
}

func (h *Host) setAwake(g *Group, awake bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if awake {
		h.awake[g] = true
	} else {
		delete(h.awake, g)
	}
}

// tickLoop ticks the groups that are not quiesced. A group has at most one tick pending. If the
// workers fall behind, Raft's time therefore slows down, and no election starts because of the
// delay.
func (h *Host) tickLoop() {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-h.ctx.Done():
			return
		}
		h.mu.Lock()
		for g := range h.awake {
			g.ticked.Store(true)
			h.scheduleLocked(g)
		}
		h.mu.Unlock()
	}
}

// schedule makes sure that a worker starts a turn on g after this call.
func (h *Host) schedule(g *Group) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.scheduleLocked(g)
}

func (h *Host) scheduleLocked(g *Group) {
	switch g.workState {
	case idle:
		h.enqueue(g)
	case running:
		g.workState = runningAndRescheduled
	}
}

func (h *Host) enqueue(g *Group) {
	g.workState = queued
	if g.config.Essential { // Every call depends on these groups, so they must not wait behind thousands of partitions.
		h.essentialQueue = append(h.essentialQueue, g)
	} else {
		h.queue = append(h.queue, g)
	}
	h.work.Signal()
}

// dequeue waits for a group that needs a worker. It returns nil once the host has closed.
func (h *Host) dequeue() *Group {
	h.mu.Lock()
	defer h.mu.Unlock()
	for len(h.queue)+len(h.essentialQueue) == 0 && h.ctx.Err() == nil {
		h.work.Wait()
	}
	if h.ctx.Err() != nil {
		return nil
	}
	queue := &h.queue
	if len(h.essentialQueue) > 0 {
		queue = &h.essentialQueue
	}
	g := (*queue)[0]
	(*queue)[0] = nil
	*queue = (*queue)[1:]
	g.workState = running
	return g
}

// finish ends a worker's turn on g.
func (h *Host) finish(g *Group) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if g.workState == runningAndRescheduled {
		h.enqueue(g)
	} else {
		g.workState = idle
	}
}
