package replica

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/multiraft"
	"github.com/arusmq/arus/replication/raftlog"
	"github.com/arusmq/arus/replication/schedule"
)

// Each replica copies scheduled records into its schedule.Store as it applies their batch. When they are due, the leader
// proposes a batch of them. That one entry both appends them and deletes them from every store, so no failure can repeat
// or lose one.

const (
	// A partition takes no more scheduled records once it has either of these. Batches in flight can take it past them.
	maxScheduledRecords = 20_000_000
	maxScheduledBytes   = 8 << 30
	// scheduledOverhead is about what a scheduled record takes in Pebble, besides its own bytes.
	scheduledOverhead = 256
	// maxTimeLead is how far a log's append times may be ahead of the clock, and still be what delays count from. It is the most
	// by which two clocks that are trusted can differ, so that equal delays keep their order when the leader changes.
	maxTimeLead = 20 * time.Second
)

// Scheduling is the part of a Replica that has its scheduled records. It is safe for concurrent use.
type Scheduling struct {
	replica *Replica
	folder  partitions.ID

	// Used only by the state machine, or while that is idle.
	store *schedule.Store
	noted []schedule.Entry // the entries that are being applied

	// turn holds a token while a release, a cancellation or an erasure is proposed and not yet applied. The leader chooses
	// records by what it has applied, so otherwise it could release one that an earlier proposal removes.
	turn chan struct{}

	used           atomic.Bool  // as in the store
	records, bytes atomic.Int64 // likewise
	nextDue        atomic.Int64 // when the first record is due, as of the latest Release
	changed        atomic.Bool  // see TakeChange
	hadStaged      atomic.Bool  // the keys of an unfinished snapshot were deleted, and may have had scheduled records
}

func newScheduling(r *Replica, folder partitions.ID) *Scheduling {
	return &Scheduling{replica: r, folder: folder, turn: make(chan struct{}, 1)}
}

// Scheduling returns the replica's scheduled records.
func (r *Replica) Scheduling() *Scheduling { return r.scheduling }

// schedulePrefix returns where the store's keys are. They come last under the producers' prefix, so a snapshot carries them.
func schedulePrefix(producersPrefix []byte) []byte {
	return stored.Key(string(producersPrefix), "~schedule")
}

func openSchedule(disk raftlog.Disk, folder partitions.ID) (*schedule.Store, error) {
	return schedule.Open(disk.DB, schedulePrefix(raftlog.Key(folder, "producer")), stored.Log(folder.TopicID, folder.Partition))
}

func (s *Scheduling) load() (err error) {
	s.store, err = openSchedule(s.replica.disk, s.folder)
	s.publishSize()
	return err
}

func (s *Scheduling) publishSize() {
	records, bytes := s.store.Size()
	s.records.Store(records)
	s.bytes.Store(bytes)
	s.used.Store(s.store.Used())
}

// lead begins a leadership of a log that has this end.
func (s *Scheduling) lead(end partitions.Point) error {
	err := s.store.Truncate(end.Index, end.Offset)
	s.publishSize()
	s.changed.Store(s.store.Used())
	return err
}

// noteForSchedule keeps an entry for applyNoted, if it may concern the scheduled records. The entry must have been applied to the
// transactions. mu must be held.
func (m *machine) noteForSchedule(e partitions.Entry, h batch.Header, control *stored.Control) {
	var aborted *stored.AbortedRange
	if ranges := m.transactions.unsaved; len(ranges) > 0 && ranges[len(ranges)-1].GetIndex() == e.Index {
		aborted = ranges[len(ranges)-1]
	}
	switch {
	case h.Scheduling != batch.Unscheduled:
		m.schedulingEnd = max(m.schedulingEnd, h.NextOffset())
	case aborted != nil, control.GetErasure() != nil, len(control.GetCancelledOffsets()) > 0, control.GetScheduleTimeMs() != 0:
	case control.GetMarker() != nil:
		m.scheduling.noteChange(m.leader != nil) // The stable offset may have moved past records that are due.
		return
	default:
		return
	}
	// The copy keeps the control of every other entry off the heap.
	instruction := &stored.Control{Erasure: control.Erasure, CancelledOffsets: control.CancelledOffsets, ScheduleTimeMs: control.ScheduleTimeMs}
	m.scheduling.noted = append(m.scheduling.noted, schedule.Entry{Index: e.Index, Frame: e.Frame, Control: instruction, Aborted: aborted})
}

// applyNoted gives the store its entries. That must come before the checkpoint that covers them.
func (s *Scheduling) applyNoted() error {
	if len(s.noted) == 0 {
		return nil
	}
	entries := s.noted
	s.noted = nil
	for _, e := range entries {
		if err := s.store.Apply(e); err != nil {
			return fmt.Errorf("the scheduled records of entry %d: %w", e.Index, err)
		}
	}
	s.publishSize()
	s.noteChange(s.replica.leaderTerm() != 0)
	return nil
}

func (s *Scheduling) noteChange(leads bool) {
	if leads && s.used.Load() {
		s.changed.Store(true)
	}
}

// TakeChange reports whether, since the last call, a record may have become due sooner than Release said.
func (s *Scheduling) TakeChange() bool { return s.changed.Load() && s.changed.Swap(false) }

// leaderTerm returns the term in which this broker leads, or 0.
func (r *Replica) leaderTerm() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leader == nil {
		return 0
	}
	return r.leader.term
}

// checkLimits fails if the partition has as many scheduled records as it may. The replica's mu must be held.
func (s *Scheduling) checkLimits() error {
	maxRecords := cmp.Or(s.replica.retention.MaxScheduled, maxScheduledRecords)
	if s.records.Load() < maxRecords && s.bytes.Load() < maxScheduledBytes {
		return nil
	}
	return errs.LimitExceeded.New("%s is at its limit of %d scheduled records or %d GiB of them; cancel some, or add partitions",
		s.replica.name, maxRecords, maxScheduledBytes>>30)
}

// prepare is called just before the batch h of scheduled records is proposed. It returns the batch's append time. The
// replica's mu must be held.
func (s *Scheduling) prepare(h batch.Header) (appendTime int64, err error) {
	r := s.replica
	plainBytes := h.PayloadSize
	if h.Compression != batch.None {
		plainBytes = max(plainBytes, batch.MaxBytes)
	}
	if err := r.disk.Store.CheckSpace(partitions.Ordinary, plainBytes+h.Count*scheduledOverhead); err != nil {
		return 0, r.storageError(err)
	}
	now, err := s.delayStart()
	if err != nil {
		return 0, err
	}
	appendTime = max(now, r.leader.lastTime)
	if appendTime-now <= maxTimeLead.Milliseconds() {
		return appendTime, nil
	}
	// A clock was once ahead, and append times never go back. Delays that counted from them would be late by as much.
	control, _ := proto.Marshal(&stored.Control{ScheduleTimeMs: now}) // Numbers always encode.
	return appendTime, r.proposeAt(appendTime, batch.NewControl(batch.Header{}, control), partitions.Ordinary, func(error) {})
}

// delayStart returns the time that delays count from, in Unix milliseconds.
func (s *Scheduling) delayStart() (int64, error) {
	disk := s.replica.disk
	if disk.DelayStart == nil {
		return disk.Clock.Now().UnixMilli(), nil
	}
	now, known := disk.DelayStart()
	if !known {
		return 0, errs.Unavailable.New("%s schedules no record while the brokers' clocks are far apart; set them right", s.replica.name)
	}
	return now.UnixMilli(), nil
}

// inTurn is multiraft.Wait for a proposal that removes scheduled records. It first waits for the previous one.
func (s *Scheduling) inTurn(ctx context.Context, begin func(done func(error)) error) error {
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return multiraft.Wait(ctx, func(done func(error)) error {
		err := begin(func(err error) {
			<-s.turn
			done(err)
		})
		if err != nil {
			<-s.turn
		}
		return err
	})
}

// canPurge reports whether a purge would remove the records that are deleted now. It would not while this broker sends a
// snapshot of any log, since Pebble then keeps every value that it had when that began.
func (s *Scheduling) canPurge() bool {
	return !s.mayBeInFiles() || !stored.SnapshotOpen(s.replica.disk.DB)
}

// mayBeInFiles reports whether Pebble's files may have any of the replica's scheduled records.
func (s *Scheduling) mayBeInFiles() bool { return s.used.Load() || s.hadStaged.Load() }

// purge removes from Pebble's files the scheduled records that have been deleted.
func (s *Scheduling) purge(ctx context.Context) error {
	if !s.mayBeInFiles() {
		return nil
	}
	disk, prefix := s.replica.disk, raftlog.Key(s.folder)
	size, err := stored.DiskUsage(disk.DB, prefix)
	if err != nil {
		return err
	}
	if err := disk.Store.CheckSpace(partitions.DeadLetter, int(size)); err != nil { // Pebble writes the other records again.
		return err
	}
	return stored.DropOldValues(ctx, disk.DB, prefix)
}

// Remove deletes a replica that is not open. No file keeps its scheduled records.
func Remove(disk raftlog.Disk, folder partitions.ID) error {
	store, err := openSchedule(disk, folder)
	hadScheduled := err != nil || store.Used()
	if err := disk.Remove(folder); err != nil || !hadScheduled {
		return err
	}
	return stored.DropOldValues(context.Background(), disk.DB, raftlog.Key(folder))
}
