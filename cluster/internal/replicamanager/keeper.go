// Package replicamanager holds a broker's replicas of partitions. It opens and removes
// them as the catalog says, and looks after them: retention and checks for damage.
package replicamanager

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/arusmq/arus/cluster/internal/catalog"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/multiraft"
	"github.com/arusmq/arus/replication/raftlog"
	"github.com/arusmq/arus/replication/replica"
)

// diskParallelism is how many replicas are opened or removed at once, to overlap their fsyncs.
const diskParallelism = 32

// Options are what a Keeper works with.
type Options struct {
	Disk    raftlog.Disk
	Host    *multiraft.Host
	Catalog *catalog.Catalog
	// CatalogConfirmed reports whether the controller has lately confirmed the catalog.
	CatalogConfirmed func() bool
	// ExpiryTime is as in clocks.Clock.
	ExpiryTime func(age time.Duration) time.Time
	// Changed is called, and must not block, when a log's replica here comes, goes or changes.
	Changed func(log string)
	Logger  *slog.Logger
}

// A Keeper is safe for concurrent use.
type Keeper struct {
	Options

	following sync.Mutex // held while replicas are opened or removed
	self      uint64     // the broker's Raft id; 0 before Start and after Close

	mu      sync.RWMutex
	held    map[string]*held // by log
	watched map[string]bool  // the logs that are moving or damaged
}

// held is a replica that this broker should have.
type held struct {
	*replica.Replica // nil if err is set
	log              string
	id               uint64
	opened           time.Time
	err              error
	damaged          bool        // that is why
	noticed          atomic.Bool // damage that was found later has been logged
}

// New returns a keeper with no replicas.
func New(o Options) *Keeper {
	return &Keeper{Options: o, held: map[string]*held{}, watched: map[string]bool{}}
}

// Start finishes the deletions that a crash interrupted, and opens the replicas of
// the broker with this Raft id. One that is damaged does not stop it.
func (k *Keeper) Start(ctx context.Context, self uint64) error {
	folders, err := k.Disk.Store.List()
	for _, folder := range folders {
		if err == nil && k.Catalog.Deleted(folder.TopicID) {
			err = k.Disk.Remove(folder)
		}
	}
	if err != nil {
		return err
	}
	k.following.Lock()
	k.self = self
	k.following.Unlock()
	k.Follow(ctx)
	return nil
}

// Replica returns the broker's replica of a log.
func (k *Keeper) Replica(log string) (*replica.Replica, error) {
	h := k.lookup(log)
	if h == nil {
		return nil, errs.Unavailable.New("broker %d has no replica of %s just now", k.Host.Node, replica.Name(k.Catalog.Folder(log)))
	}
	return h.Replica, h.err
}

func (k *Keeper) lookup(log string) *held {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.held[log]
}

func (k *Keeper) list() []*held {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return slices.AppendSeq(make([]*held, 0, len(k.held)), maps.Values(k.held))
}

func (k *Keeper) set(log string, h *held) {
	k.mu.Lock()
	if k.held[log] = h; h == nil {
		delete(k.held, log)
	}
	k.mu.Unlock()
	k.Changed(log)
}

// Follow returns once the replicas reflect every change that the catalog had
// before the call. ctx is the broker's life: if it ends, the rest is never done.
func (k *Keeper) Follow(ctx context.Context) {
	k.following.Lock()
	defer k.following.Unlock()
	if k.self == 0 {
		return
	}
	logs := k.Catalog.TakeTouched()
	// Removals come first, since a topic made again has the same folders.
	for _, step := range []func(string) error{k.dropIfUnwanted, k.openIfWanted} {
		var working errgroup.Group
		working.SetLimit(diskParallelism)
		for _, log := range logs {
			if ctx.Err() == nil {
				working.Go(func() error { return step(log) })
			}
		}
		if err := working.Wait(); err != nil {
			k.Logger.Error("a replica's files could not be brought into line; the next start tries again", "error", err)
		}
	}
}

// holder returns the Raft id of the broker's replica of a log, open or not, or 0.
func (k *Keeper) holder(log string) (uint64, error) {
	if h := k.lookup(log); h != nil {
		return h.id, nil
	}
	return k.Disk.Holder(k.Catalog.Folder(log))
}

// dropIfUnwanted deletes a replica on the catalog's word: its topic is deleted, or
// a placement no older than the replica has let it go.
func (k *Keeper) dropIfUnwanted(log string) error {
	id, err := k.holder(log)
	folder, placement := k.Catalog.Folder(log), k.Catalog.Placement(log)
	deleted := k.Catalog.Deleted(folder.TopicID)
	released := placement.GetVersion() >= stored.SerialOf(id) && !slices.Contains(placement.All(), id)
	if err != nil || !deleted && (id == 0 || !released) {
		return err
	}
	h := k.lookup(log)
	if k.set(log, nil); h != nil && h.Replica != nil {
		h.Stop(errs.Unavailable.New("%s has left broker %d; try again", replica.Name(folder), k.Host.Node))
	}
	return k.Disk.Remove(folder)
}

func (k *Keeper) openIfWanted(log string) error {
	placement := k.Catalog.Placement(log)
	h := k.lookup(log)
	if h == nil {
		id, err := k.holder(log)
		if newest := stored.LatestOn(k.Host.Node, placement.All()); id == 0 && newest >= k.self {
			id = newest // An older one was an earlier data folder's, and must never be taken up blank.
		}
		if err != nil || !slices.Contains(placement.All(), id) {
			return err
		}
		h = k.open(log, id, placement)
		k.set(log, h)
	}
	if h.Replica != nil {
		h.SetTarget(placement)
		h.SetRetention(k.retention(log))
	}
	if placement.GetMoving() || h.damaged {
		k.watch(log)
	}
	return nil
}

func (k *Keeper) open(log string, id uint64, placement *stored.Placement) *held {
	folder := k.Catalog.Folder(log)
	r, err := replica.Open(k.Host, k.Disk, folder, id, placement, k.retention(log), func() { k.Changed(log) })
	if err == nil {
		return &held{Replica: r, log: log, id: id}
	}
	h := &held{log: log, id: id, opened: time.Now(), err: errs.StorageFailed.New("%s: %v", replica.Name(folder), err), damaged: raftlog.Damaged(err)}
	k.Logger.Error("a replica is out of service; the others go on", "error", h.err, "peers", len(placement.GetReplicas())-1)
	return h
}

func (k *Keeper) retention(log string) replica.Retention {
	topicID, _ := stored.SplitLog(log)
	return replica.RetentionOf(k.Catalog.ByID(topicID).GetConfig())
}

// Close stops every replica. Calls then fail with cause.
func (k *Keeper) Close(cause error) (err error) {
	k.following.Lock()
	defer k.following.Unlock()
	k.self = 0
	for _, h := range k.list() {
		if h.Replica != nil {
			err = errors.Join(err, h.Close(cause))
		}
	}
	return err
}
