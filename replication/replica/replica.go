// Package replica is one broker's copy of a partition: a Raft group whose log is the partition's
// segments.
//
// It owns the partition's state machine, which is the range of offsets that may be read, the
// producers' table that detects duplicate batches, the open and the aborted transactions, the index
// of record times, the scheduled records, and what is to be compacted or erased. As leader it assigns offsets and times. It calls
// multiraft, raftlog, timeindex, schedule, cleaner and partitions, and never another broker: its callers find the leader.
package replica

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/multiraft"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/raftlog"
	"github.com/arusmq/arus/replication/timeindex"
)

// A Replica is safe for concurrent use.
type Replica struct {
	*multiraft.Group
	name    string
	topic   string
	disk    raftlog.Disk
	storage *raftlog.Storage
	times   timeindex.Store
	level   func() feature.Level
	changed func()
	hasWork atomic.Bool // see TakeNewWork

	// Used only by the state machine.
	unsavedEntries, unsavedBytes int

	expiry  producerExpiry // used only by ExpireProducers
	planner compactionPlanner

	scheduling *Scheduling

	mu                   sync.Mutex
	applied, appliedTerm uint64          // the state machine reads these without the lock, since only it changes them
	bounds               Bounds          // as of the last entry applied
	producers            *producers      // likewise
	transactions         transactions    // likewise
	aborted              *abortedIndex   // likewise
	cleaning             cleaning        // likewise
	schedulingEnd        int64           // likewise; see stored.Checkpoint
	cut                  *stored.LogCut  // likewise; nil until the topic has grown
	loaded               *partitions.Log // the log that this state is of, while a snapshot replaces both
	leader               *leader         // nil unless this broker leads
	retention            Retention
}

// Open opens the replica with a Raft id, or creates it, and starts it. It calls changed, which must
// not block, whenever the bounds or the multiraft.ReplicaState change, when there is new Work, and when
// Scheduling.TakeChange would report true.
func Open(
	host *multiraft.Host, disk raftlog.Disk, folder partitions.ID, id uint64, placement *stored.Placement, policy Retention, changed func(),
) (*Replica, error) {
	r := &Replica{name: Name(folder), topic: folder.Topic, disk: disk, level: host.Level, changed: changed, retention: policy}
	r.times = timeindex.Store{DB: disk.DB, Prefix: raftlog.Key(folder, "time")}
	spec := raftlog.Spec{Folder: folder, ID: id, Placement: placement, State: raftlog.Key(folder, "producer")}
	var err error
	r.storage, err = disk.Open(spec)
	if err != nil {
		return nil, err
	}
	r.producers = &producers{prefix: spec.State}
	r.scheduling = newScheduling(r, folder)
	if err := r.load(); err != nil {
		return nil, err
	}
	copyUrgency := partitions.Replicated
	if names.Reserved(folder.Topic) {
		copyUrgency = partitions.ReplicatedDeadLetter
	}
	r.Group = host.NewGroup(multiraft.Config{
		Name: r.name, Storage: r.storage, Machine: (*machine)(r), Changed: changed, CopyUrgency: copyUrgency, PagedState: true,
	})
	return r, r.Start(placement)
}

// Name returns a partition's name for logs and errors.
func Name(folder partitions.ID) string {
	return fmt.Sprintf("partition %d of topic %q", folder.Partition, folder.Topic)
}

// load reads the state from the last checkpoint.
func (r *Replica) load() error {
	checkpoint, log := r.storage.Checkpoint(), r.storage.Log()
	table := newProducers(r.disk.DB, r.producers.prefix, checkpoint.GetProducersIndex())
	term, err := log.Term(checkpoint.GetIndex())
	if err != nil {
		return err
	}
	if err := r.scheduling.load(); err != nil {
		return err
	}
	r.mu.Lock()
	r.schedulingEnd = checkpoint.GetSchedulingEnd()
	r.applied, r.producers, r.transactions = checkpoint.GetIndex(), table, loadTransactions(checkpoint)
	r.bounds = r.transactions.bounds(checkpoint.GetStartOffset(), checkpoint.GetEndOffset())
	r.aborted = &abortedIndex{db: r.disk.DB, prefix: abortedPrefix(table.prefix)}
	r.appliedTerm, r.cleaning, r.loaded = term, loadCleaning(checkpoint), log
	r.cut = checkpoint.GetCut()
	r.hasWork.Store(r.cleaning.pending())
	r.retention.applyTo(log)
	r.mu.Unlock()
	if err := r.cutTimeIndex(r.Committed()); err != nil {
		return err
	}
	if start := checkpoint.GetStartOffset(); start > log.Start().Offset { // A crash may have come between a trim and its deletions.
		return log.Trim(start, r.applied)
	}
	return nil
}

// Close stops the replica. Calls then fail with cause.
func (r *Replica) Close(cause error) error {
	r.Stop(cause)
	// Do not checkpoint a replica that has failed, even during Stop. It may have been half way
	// through installing a snapshot.
	if errors.Is(r.Err(), cause) && r.unsavedEntries > 0 {
		return (*machine)(r).checkpoint(pebble.NoSync)
	}
	return nil
}

// Damage returns why the replica should be rebuilt, or nil.
func (r *Replica) Damage() error { return r.storage.Damage() }

// Status returns the replica's state.
func (r *Replica) Status() *peerpb.ReplicaStatus {
	status := r.Group.Status()
	status.Scheduled, status.NextDueMs = r.scheduling.records.Load(), r.scheduling.nextDue.Load()
	r.mu.Lock()
	status.Bounds, status.Error = r.bounds.Encode(), errs.ToProto(r.Err())
	if len(r.transactions.open) > 0 {
		status.OldestTransaction = r.transactions.open[0]
	}
	status.CompactedOffset, status.Erased, status.CleaningError = r.cleaning.done.GetBelow(), r.erased(), errs.ToProto(r.cleaning.failure)
	status.TombstonesDroppedOffset = r.cleaning.wanted.GetTombstonesBelow()
	compacted := r.retention.Compaction != nil
	r.mu.Unlock()
	if compacted {
		before, _ := r.storage.Log().SizeBefore(status.CompactedOffset) // After an error, more of the log counts as uncompacted.
		status.UncompactedBytes = max(0, status.Bytes-before)
	}
	return status
}

// storageError translates an error from the log into one of package errs.
func (r *Replica) storageError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, partitions.ErrDiskFull):
		return errs.DiskFull.New("%v", err)
	case errors.Is(err, partitions.ErrClosed), errors.Is(err, partitions.ErrTrimmed): // The replica has ended, or is installing a snapshot.
		return r.NotLeader()
	}
	return errs.StorageFailed.New("%s: %v", r.name, r.storage.Note(err))
}
