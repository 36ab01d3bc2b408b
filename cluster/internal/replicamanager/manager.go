// Package replicamanager owns a broker's replicas of partitions. It opens and removes them to match the catalog,
// enforces retention, appends their scheduled records, compacts them, erases records from them, and scrubs them for damage.
//
// It reads the catalog and calls replication. It makes no call to another broker: its caller passes its findings to
// the controller.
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
	"github.com/arusmq/arus/replication/cleaner"
	"github.com/arusmq/arus/replication/multiraft"
	"github.com/arusmq/arus/replication/raftlog"
	"github.com/arusmq/arus/replication/replica"
)

// diskParallelism is how many replicas are opened or removed at once, to overlap their fsyncs.
const diskParallelism = 32

// Options are a Manager's dependencies.
type Options struct {
	Disk    raftlog.Disk
	Host    *multiraft.Host
	Catalog *catalog.Catalog
	// CatalogConfirmed reports whether the controller has lately confirmed the catalog.
	CatalogConfirmed func() bool
	// ExpiryTime returns the time to measure records' age from. See clocks.Clock.ExpiryTime.
	ExpiryTime func(age time.Duration) time.Time
	// Changed is called when the local replica of a log is opened, removed or changed. It must not block.
	Changed func(log string)
	// KeyMapBytes bounds the memory for the keys of a compaction.
	KeyMapBytes int64
	Logger      *slog.Logger
}

// A Manager opens, closes and maintains the replicas. It is safe for concurrent use.
type Manager struct {
	Options
	cleaner  *cleaner.Cleaner
	toClean  *cleaningQueue
	releaser *releaser

	reconciling sync.Mutex // held while replicas are opened or removed
	self        uint64     // the broker's Raft id; 0 before Start and after Close

	mu       sync.RWMutex
	replicas map[string]*localReplica // by log
	watched  map[string]bool          // the logs that are moving or damaged
}

// A localReplica is a replica that this broker should have. It may have failed to open.
type localReplica struct {
	*replica.Replica // nil if err is set
	log              string
	id               uint64
	opened           time.Time
	err              error
	damaged          bool        // err is caused by damage
	damageLogged     atomic.Bool // damage that was found after opening has been logged
}

// New returns a manager with no replicas.
func New(o Options) *Manager {
	return &Manager{
		Options: o, cleaner: &cleaner.Cleaner{MapBytes: o.KeyMapBytes}, toClean: newCleaningQueue(),
		releaser: newReleaser(o.ExpiryTime, o.Logger),
		replicas: map[string]*localReplica{}, watched: map[string]bool{},
	}
}

// Start finishes the deletions that a crash interrupted, and opens the replicas of the broker with this Raft id. A
// damaged replica does not make it fail.
func (m *Manager) Start(ctx context.Context, self uint64) error {
	folders, err := m.Disk.Store.List()
	for _, folder := range folders {
		if err == nil && m.Catalog.Deleted(folder.TopicID) {
			err = replica.Remove(m.Disk, folder)
		}
	}
	if err != nil {
		return err
	}
	m.reconciling.Lock()
	m.self = self
	m.reconciling.Unlock()
	m.Reconcile(ctx)
	return nil
}

// Replica returns the broker's replica of a log.
func (m *Manager) Replica(log string) (*replica.Replica, error) {
	local := m.lookup(log)
	if local == nil {
		return nil, errs.Unavailable.New("broker %d has no replica of %s just now", m.Host.Node, replica.Name(m.Catalog.Folder(log)))
	}
	return local.Replica, local.err
}

func (m *Manager) lookup(log string) *localReplica {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.replicas[log]
}

func (m *Manager) list() []*localReplica {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.AppendSeq(make([]*localReplica, 0, len(m.replicas)), maps.Values(m.replicas))
}

func (m *Manager) set(log string, local *localReplica) {
	m.mu.Lock()
	m.replicas[log] = local
	if local == nil {
		delete(m.replicas, log)
	}
	m.mu.Unlock()
	m.noteChanged(log)
}

func (m *Manager) noteChanged(log string) {
	if local := m.lookup(log); local != nil && local.Replica != nil {
		if local.TakeNewWork() {
			m.toClean.add(log, 0)
		}
		if local.Scheduling().TakeChange() {
			m.releaser.wake(local.Scheduling())
		}
	}
	m.Changed(log)
}

// Reconcile returns once the replicas reflect every change that the catalog had before the call. ctx must last as long
// as the broker: if it ends, the remaining changes are dropped, and no later call applies them.
func (m *Manager) Reconcile(ctx context.Context) {
	m.reconciling.Lock()
	defer m.reconciling.Unlock()
	if m.self == 0 {
		return
	}
	logs := m.Catalog.TakeTouched()
	// Remove before opening, because a topic that was deleted and created again uses the same folders.
	for _, step := range []func(string) error{m.dropIfUnwanted, m.openIfWanted} {
		var working errgroup.Group
		working.SetLimit(diskParallelism)
		for _, log := range logs {
			if ctx.Err() == nil {
				working.Go(func() error { return step(log) })
			}
		}
		if err := working.Wait(); err != nil {
			m.Logger.Error("a replica's files could not be made to match the catalog; the next start tries again", "error", err)
		}
	}
	if err := m.Disk.Store.WipeJournalIfAsked(); err != nil {
		m.Logger.Error("the journal may keep copies of deleted records until the broker is restarted", "error", err)
	}
}

// localRaftID returns the Raft id of the broker's replica of a log, open or not, or 0.
func (m *Manager) localRaftID(log string) (uint64, error) {
	if local := m.lookup(log); local != nil {
		return local.id, nil
	}
	return m.Disk.Holder(m.Catalog.Folder(log))
}

// dropIfUnwanted deletes a replica only if the catalog says so: either its topic is deleted, or a placement that is at
// least as new as the replica no longer lists it.
func (m *Manager) dropIfUnwanted(log string) error {
	id, err := m.localRaftID(log)
	folder, placement := m.Catalog.Folder(log), m.Catalog.Placement(log)
	deleted := m.Catalog.Deleted(folder.TopicID)
	released := placement.GetVersion() >= stored.SerialOf(id) && !slices.Contains(placement.All(), id)
	if err != nil || !deleted && (id == 0 || !released) {
		return err
	}
	local := m.lookup(log)
	m.set(log, nil)
	if local != nil && local.Replica != nil {
		local.Stop(errs.Unavailable.New("%s has left broker %d; try again", replica.Name(folder), m.Host.Node))
	}
	if id != 0 {
		m.Disk.Store.WipeJournalLater()
	}
	return replica.Remove(m.Disk, folder)
}

func (m *Manager) openIfWanted(log string) error {
	placement := m.Catalog.Placement(log)
	local := m.lookup(log)
	if local == nil {
		id, err := m.localRaftID(log)
		newest := stored.LatestOn(m.Host.Node, placement.All())
		if id == 0 && newest >= m.self {
			// Create a replica only under a Raft id that was issued to this data folder. An older id belonged to an
			// earlier folder and might have voted, so that id must never start again with an empty log.
			id = newest
		}
		if err != nil || !slices.Contains(placement.All(), id) {
			return err
		}
		local = m.open(log, id, placement)
		m.set(log, local)
	}
	if local.Replica != nil {
		local.SetTarget(placement)
		local.SetRetention(m.retention(log))
	}
	if placement.GetMoving() || local.damaged {
		m.watch(log)
	}
	return nil
}

func (m *Manager) open(log string, id uint64, placement *stored.Placement) *localReplica {
	folder := m.Catalog.Folder(log)
	r, err := replica.Open(m.Host, m.Disk, folder, id, placement, m.retention(log), func() { m.noteChanged(log) })
	if err == nil {
		return &localReplica{Replica: r, log: log, id: id}
	}
	local := &localReplica{log: log, id: id, opened: time.Now(), err: errs.StorageFailed.New("%s: %v", replica.Name(folder), err), damaged: raftlog.Damaged(err)}
	m.Logger.Error("a replica is out of service; the others go on", "error", local.err, "peers", len(placement.GetReplicas())-1)
	return local
}

func (m *Manager) retention(log string) replica.Retention {
	topicID, _ := stored.SplitLog(log)
	return replica.RetentionOf(m.Catalog.ByID(topicID))
}

// Close stops every replica. Calls then fail with cause.
func (m *Manager) Close(cause error) (err error) {
	m.reconciling.Lock()
	defer m.reconciling.Unlock()
	m.self = 0
	m.releaser.close()
	for _, local := range m.list() {
		if local.Replica != nil {
			err = errors.Join(err, local.Close(cause))
		}
	}
	return err
}
