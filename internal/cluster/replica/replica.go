// Package replica is one broker's copy of a partition: a Raft group whose log
// is the segments, and whose state is which records may be read and which
// producers' batches have been seen.
package replica

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/cluster/multiraft"
	"github.com/arusmq/arus/internal/cluster/raftlog"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
)

// A checkpoint is taken after this much of the log, which a restart then need not replay.
const (
	checkpointEntries = 4096
	checkpointBytes   = 32 << 20
)

// Bounds are the offsets that may be read: from Start up to, and not including, End.
type Bounds struct{ Start, End int64 }

// A Replica is safe for concurrent use.
type Replica struct {
	name    string
	store   *partitions.Store
	storage *raftlog.Storage
	group   *multiraft.Group

	// For the state machine alone.
	applied                      uint64
	unsavedEntries, unsavedBytes int

	mu        sync.Mutex
	bounds    Bounds     // as of the last entry applied
	producers *producers // likewise
	leader    *leader    // nil unless this broker leads
	watchers  []*func()  // replaced, never changed, so that they can be called without the lock
}

// Open opens a replica, or creates it, and returns once it serves.
func Open(host *multiraft.Host, disk raftlog.Disk, id partitions.ID) (*Replica, error) {
	r := &Replica{name: fmt.Sprintf("partition %d of topic %q", id.Partition, id.Topic), store: disk.Store}
	if err := r.load(disk, id, []uint64{host.ID()}); err != nil {
		return nil, r.storageError(err)
	}
	r.group = host.NewGroup(r.name, r.storage, (*machine)(r))
	return r, r.group.Start()
}

func (r *Replica) load(disk raftlog.Disk, id partitions.ID, voters []uint64) (err error) {
	if r.storage, err = disk.Open(id, voters); err != nil {
		return err
	}
	checkpoint := r.storage.Checkpoint
	r.applied, r.bounds = checkpoint.GetIndex(), Bounds{checkpoint.GetStartOffset(), checkpoint.GetEndOffset()}
	if r.producers, err = loadProducers(disk.DB, r.storage.Key("producer")); err != nil {
		return err
	}
	if r.bounds.Start > r.storage.Log.Start().Offset { // A crash may have come between a trim and its deletions.
		return r.storage.Log.Trim(r.bounds.Start, r.applied)
	}
	return nil
}

// Close stops the replica. Calls then fail with cause.
func (r *Replica) Close(cause error) error {
	r.group.Stop(cause)
	r.notify()
	return (*machine)(r).checkpoint(pebble.NoSync)
}

// Leader returns the id of the broker that leads the partition, or 0.
func (r *Replica) Leader() uint64 { return r.group.Leader() }

// Size returns the bytes in its segments.
func (r *Replica) Size() int64 { return r.storage.Log.Size() }

// Watch calls changed, which must not block, whenever the bounds move or the
// replica ends, until stop is called.
func (r *Replica) Watch(changed func()) (stop func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watchers = append(slices.Clip(r.watchers), &changed)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.watchers = slices.DeleteFunc(slices.Clone(r.watchers), func(w *func()) bool { return w == &changed })
	}
}

func (r *Replica) notify() {
	r.mu.Lock()
	watchers := r.watchers
	r.mu.Unlock()
	for _, changed := range watchers {
		(*changed)()
	}
}

// storageError puts an error from the log in the catalogue's terms.
func (r *Replica) storageError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, partitions.ErrDiskFull):
		return errs.DiskFull.New("%v", err)
	case errors.Is(err, partitions.ErrClosed) && r.group != nil && r.group.Err() != nil:
		return r.group.Err()
	}
	return errs.StorageFailed.New("%s: %v", r.name, err)
}

// machine is the side of a Replica that Raft drives.
type machine Replica

// Apply makes committed records readable. They are in the log already.
func (m *machine) Apply(entries []partitions.Entry) error {
	before, after, err := m.advance(entries)
	if err != nil {
		return err
	}
	if after != before {
		(*Replica)(m).notify()
	}
	switch {
	case after.Start > before.Start:
		// The entries are about to go, so what they built must be durable without them.
		if err := m.checkpoint(pebble.Sync); err != nil {
			return err
		}
		return m.storage.Log.Trim(after.Start, m.applied)
	case m.unsavedEntries >= checkpointEntries || m.unsavedBytes >= checkpointBytes:
		return m.checkpoint(pebble.NoSync)
	}
	return nil
}

func (m *machine) advance(entries []partitions.Entry) (before, after Bounds, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before = m.bounds
	for _, e := range entries {
		if len(e.Frame) > 0 {
			var control stored.Control
			if err := proto.Unmarshal(e.Frame.Control(), &control); err != nil {
				return before, m.bounds, fmt.Errorf("entry %d: %w", e.Index, err)
			}
			h := e.Frame.Header()
			m.bounds = Bounds{max(m.bounds.Start, control.GetTrimOffset()), h.NextOffset()}
			if h.ProducerID != 0 {
				m.producers.apply(h)
				m.leader.applied(h)
			}
		}
		m.applied = e.Index
		m.unsavedEntries++
		m.unsavedBytes += len(e.Frame)
	}
	return before, m.bounds, nil
}

func (m *machine) checkpoint(o *pebble.WriteOptions) error {
	m.mu.Lock()
	checkpoint := &stored.Checkpoint{Index: m.applied, StartOffset: m.bounds.Start, EndOffset: m.bounds.End}
	changes := m.producers.takeChanges()
	m.mu.Unlock()
	m.unsavedEntries, m.unsavedBytes = 0, 0
	return m.storage.SaveCheckpoint(o, checkpoint, changes...)
}

func (m *machine) Lead(term uint64) error {
	end := m.storage.Log.End()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.bounds.End = end.Offset // It is further on only if a repair left a hole at the end.
	m.leader = &leader{term: term, nextOffset: end.Offset, lastTime: end.Time, pending: map[uint64]*producer{}}
	return nil
}

func (m *machine) Follow() {
	m.mu.Lock()
	m.leader = nil
	m.mu.Unlock()
	(*Replica)(m).notify() // The group may have failed, and idle readers have no other way to learn of it.
}
