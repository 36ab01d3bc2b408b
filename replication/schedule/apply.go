package schedule

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/stored"
)

// writeBytes is the size at which a deletion of many records writes what it has so far.
const writeBytes = 1 << 20

// An Entry is a committed entry of the log that may change the scheduled records.
type Entry struct {
	Index uint64
	Frame batch.Frame
	// Control is the frame's instruction. It is empty in a frame of records.
	Control *stored.Control
	// Aborted is the transaction that the entry has aborted, or nil.
	Aborted *stored.AbortedRange
}

// Apply makes an entry's changes, unless the store has them from before a restart or from a snapshot. It does not sync
// them: the log has the entry until a later write to Pebble is synced.
func (s *Store) Apply(e Entry) error {
	if e.Index <= s.summary.GetIndex() {
		return nil
	}
	w := s.newWrite()
	defer w.close()
	h := e.Frame.Header()
	var err error
	switch {
	case h.Scheduling == batch.Released:
		err = w.deleteReleased(e.Frame)
	case h.Scheduling != batch.Unscheduled:
		err = w.add(e.Frame, s.timeOf(e.Index, h))
	case e.Control.GetScheduleTimeMs() != 0:
	case !s.Used():
		return nil
	case e.Aborted != nil:
		inSlot := func(at *stored.ScheduledOffset) bool { return at.GetSlot() == e.Aborted.GetSlot() }
		err = w.deleteRange(e.Aborted.GetStart(), e.Aborted.GetEnd(), inSlot)
	case e.Control.GetErasure() != nil:
		err = w.erase(e.Control.GetErasure())
	default:
		err = w.deleteOffsets(e.Control.GetCancelledOffsets())
	}
	if err != nil {
		return err
	}
	s.summary.Index, s.summary.TimeMs, s.summary.AppendTimeMs = e.Index, e.Control.GetScheduleTimeMs(), h.AppendTime
	return w.commit()
}

// timeOf returns when the batch h was scheduled. That is its append time, unless the entry before it gives another.
func (s *Store) timeOf(index uint64, h batch.Header) int64 {
	if last := s.summary; last.GetTimeMs() != 0 && last.GetIndex() == index-1 && last.GetAppendTimeMs() == h.AppendTime {
		return last.GetTimeMs()
	}
	return h.AppendTime
}

// Truncate fits the store to a log that ends at an index and an offset. The store is ahead of its leader's log only after a
// recovery or a repair has lost entries, whose indexes and offsets may be used again.
func (s *Store) Truncate(index uint64, offset int64) error {
	if s.summary.GetIndex() <= index {
		return nil
	}
	w := s.newWrite()
	defer w.close()
	if err := w.deleteRange(offset, math.MaxInt64, func(*stored.ScheduledOffset) bool { return true }); err != nil {
		return err
	}
	s.summary.Index, s.summary.TimeMs = index, 0
	if err := w.commit(); err != nil {
		return err
	}
	// If a power cut brought the old index back, new entries would be skipped as replayed.
	return s.db.LogData(nil, pebble.Sync)
}

// A write gathers changes to a store. Only an indexed Pebble batch can fail to take one, so their errors are ignored.
type write struct {
	*Store
	changes *pebble.Batch
}

func (s *Store) newWrite() write { return write{s, s.db.NewBatch()} }

func (w write) close() { _ = w.changes.Close() }

// commit writes the changes so far, together with the summary.
func (w write) commit() error {
	w.put(w.summaryKey, w.summary)
	err := w.changes.Commit(pebble.NoSync)
	w.changes.Reset()
	return err
}

func (w write) put(key []byte, m proto.Message) {
	_ = w.changes.Set(key, stored.Put(key, m).GetValue(), nil)
}

// dueTime returns when a record that is sent at nowMs is due. A time in the past means now, unless earlier records still wait for
// that very time. The record then keeps it, so that it cannot overtake them.
func (s *Store) dueTime(schedule batch.Schedule, nowMs int64) (int64, error) {
	due := schedule.Due(nowMs)
	if schedule.IsDelay || schedule.Ms == due || schedule.Ms < s.floor.DueMs || schedule.Ms <= 0 {
		return due, nil
	}
	from, to := Position{DueMs: schedule.Ms}, Position{DueMs: schedule.Ms + 1}
	err := s.scan(from.keyUnder(s.byDue), to.keyUnder(s.byDue), func(_, _ []byte) (bool, error) {
		due = schedule.Ms
		return false, nil
	})
	return due, err
}

// add stores the scheduled records of a frame that was sent at nowMs.
func (w write) add(frame batch.Frame, nowMs int64) error {
	plain, err := frame.Plain()
	slot := frame.Header().Slot
	var record batch.Encoded
	for item := range frame.Items(plain) {
		schedule, scheduled, _ := item.Schedule() // The broker that took the batch has checked the headers.
		if !scheduled {
			continue
		}
		at := Position{Offset: item.Offset}
		at.DueMs, err = w.dueTime(schedule, nowMs)
		if err != nil {
			return err
		}
		record = item.AppendReleased(record[:0], at.DueMs, at.Offset)
		hash := w.hash(item.Key())
		w.put(at.keyUnder(w.byDue), &stored.ScheduledRecord{Record: record, TimeMs: nowMs, Slot: slot})
		w.put(w.offsetKey(at.Offset), &stored.ScheduledOffset{DueMs: at.DueMs, Slot: slot, Bytes: int64(len(record)), KeyHash: hash})
		if hash != nil {
			_ = w.changes.Set(at.keyUnder(w.hashPrefix(hash)), nil, nil)
		}
		w.summary.Records++
		w.summary.Bytes += int64(len(record))
		if at.before(w.floor) {
			w.floor = at
		}
	}
	return err
}

func (w write) delete(at Position, hash []byte, size int64) {
	_ = w.changes.Delete(at.keyUnder(w.byDue), nil)
	_ = w.changes.Delete(w.offsetKey(at.Offset), nil)
	if len(hash) > 0 {
		_ = w.changes.Delete(at.keyUnder(w.hashPrefix(hash)), nil)
	}
	w.summary.Records--
	w.summary.Bytes -= size
}

// deleteReleased deletes the records that a frame has released. They have all that is needed, so it reads nothing.
func (w write) deleteReleased(frame batch.Frame) error {
	plain, err := frame.Plain()
	for record := range batch.Records(plain) {
		dueMs, offset := record.ReleasedFrom()
		w.delete(Position{dueMs, offset}, w.hash(record.Key()), int64(len(record)))
	}
	return err
}

// deleteFound deletes a record that was looked up. It bounds the size of the write. A crash may then leave an entry half
// applied, which is harmless: it is applied again, and finds the records that are left.
func (w write) deleteFound(offset int64, at *stored.ScheduledOffset) error {
	w.delete(Position{at.GetDueMs(), offset}, at.GetKeyHash(), at.GetBytes())
	if w.changes.Len() < writeBytes {
		return nil
	}
	return w.commit()
}

// deleteOffsets deletes the records of some offsets, which must differ.
func (w write) deleteOffsets(offsets []int64) error {
	for _, offset := range offsets {
		at, err := w.locate(offset)
		if at != nil {
			err = w.deleteFound(offset, at)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// deleteRange deletes the chosen records among the offsets from start up to end.
func (w write) deleteRange(start, end int64, chosen func(*stored.ScheduledOffset) bool) error {
	return w.scan(w.offsetKey(start), w.offsetKey(end), func(key, value []byte) (bool, error) {
		at := new(stored.ScheduledOffset)
		if err := proto.Unmarshal(value, at); err != nil || !chosen(at) {
			return true, err
		}
		return true, w.deleteFound(int64(binary.BigEndian.Uint64(key[len(w.byOffset):])), at)
	})
}

// erase deletes the records of a key. An erasure that also names a header is for a group's own topic, which has no
// scheduled records.
func (w write) erase(erasure *stored.Erasure) error {
	if len(erasure.GetKeyHash()) < hashBytes {
		return errors.New("an erasure has no hash of its key")
	}
	prefix := w.hashPrefix(erasure.GetKeyHash()[:hashBytes])
	return w.scan(prefix, end.keyUnder(prefix), func(key, _ []byte) (bool, error) {
		return true, w.deleteOffsets([]int64{positionIn(key).Offset})
	})
}
