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
	histories  chan struct{} // likewise, for those that come with a history

	scheduler     *scheduler
	campaignSlots *campaignSlots

	groupsMu sync.RWMutex
	groups   map[string]*Group // by log
}

// NewHost starts a broker's workers.
func NewHost(o Options) *Host {
	o.MaxInboxBytes = cmp.Or(o.MaxInboxBytes, 256<<20)
	if o.Level == nil {
		o.Level = func() feature.Level { return feature.Latest }
	}
	h := &Host{Options: o, groups: map[string]*Group{}, snapshots: make(chan struct{}, maxSnapshots), histories: make(chan struct{}, maxHistories)}
	h.ctx, h.stop = context.WithCancel(context.Background())
	h.scheduler = newScheduler(h.ctx)
	h.campaignSlots = newCampaignSlots()
	// There are more workers than cores, because a worker blocks when it writes a file or waits for
	// Pebble.
	for range max(16, 2*runtime.GOMAXPROCS(0)) {
		h.tasks.Go(func() {
			for g := h.scheduler.dequeue(); g != nil; g = h.scheduler.dequeue() {
				g.advance()
				h.scheduler.finish(g)
			}
		})
	}
	h.tasks.Go(h.scheduler.tickLoop)
	return h
}

// Close ends the workers. Stop the groups first.
func (h *Host) Close() {
	h.scheduler.close(h.stop)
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
	h.scheduler.setAwake(g, false)
	h.campaignSlots.release(g)
	h.groupsMu.Lock()
	defer h.groupsMu.Unlock()
	if h.groups[g.log] == g {
		delete(h.groups, g.log)
	}
}
