package replica

import (
	"context"
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/raftlog"
	"github.com/arusmq/arus/replication/timeindex"
)

// A checkpoint is taken after this many entries or bytes, so that a restart need not replay them.
const (
	checkpointEntries = 4096
	checkpointBytes   = 32 << 20
)

// machine is a Replica as a multiraft.StateMachine.
type machine Replica

// Apply makes committed records readable. They are in the log already.
func (m *machine) Apply(entries []partitions.Entry) error {
	before, after, ranges, err := m.advance(entries)
	if err != nil {
		return err
	}
	if err := m.scheduling.applyNoted(); err != nil {
		return err
	}
	if after != before || m.hasWork.Load() || m.scheduling.changed.Load() {
		m.changed()
	}
	if err := m.updateTimeIndex(ranges, before, after); err != nil {
		return err
	}
	switch {
	case after.Start > before.Start:
		// The trim deletes entries, so the state that they built must be durable first.
		if err := m.checkpoint(pebble.Sync); err != nil {
			return err
		}
		if _, hasDeadLetters := names.DeadLetterOwner(m.topic); hasDeadLetters { // A purge is a request to delete.
			defer m.disk.Store.WipeJournalLater()
		}
		return m.trim(after.Start)
	case len(m.transactions.unsaved) > 0: // Readers look for aborted ranges only in Pebble.
		return m.checkpoint(pebble.NoSync)
	case m.unsavedEntries >= checkpointEntries || m.unsavedBytes >= checkpointBytes || len(m.producers.unsaved) >= checkpointEntries:
		return m.checkpoint(pebble.NoSync)
	}
	return nil
}

// trim deletes the segments before an offset. It keeps the aborted ranges of the trimmed records that are still in a file,
// because a follower that copies the log can read those until it has applied the trim.
func (m *machine) trim(offset int64) error {
	log := m.storage.Log()
	before := log.Start().Offset
	if err := log.Trim(offset, m.applied); err != nil {
		return err
	}
	return m.dropAborted(before, log.Start().Offset)
}

// advance applies entries to the state in memory. It returns the bounds before and after, and the entries' time ranges.
func (m *machine) advance(entries []partitions.Entry) (before, after Bounds, ranges []timeindex.Range, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before = m.bounds
	for _, e := range entries {
		if len(e.Frame) > 0 {
			var control stored.Control
			if err := proto.Unmarshal(e.Frame.Control(), &control); err != nil {
				return before, m.bounds, nil, fmt.Errorf("entry %d: %w", e.Index, err)
			}
			h := e.Frame.Header()
			if err := m.applyToProducers(e.Index, h, &control); err != nil {
				return before, m.bounds, nil, err
			}
			m.noteForSchedule(e, h, &control)
			m.bounds = m.transactions.bounds(max(m.bounds.Start, control.GetTrimOffset()), h.NextOffset())
			if control.GetCompaction() != nil || control.GetErasure() != nil {
				m.cleaning.apply(e, h, &control)
				m.hasWork.Store(true)
			}
			if control.GetCutPartitions() > m.cut.GetPartitions() {
				m.cut = &stored.LogCut{Partitions: control.GetCutPartitions(), Offset: h.NextOffset()}
			}
			if control.GetTimeRange() != nil {
				ranges = append(ranges, timeindex.Decode(control.GetTimeRange()))
			}
		}
		m.applied, m.appliedTerm = e.Index, e.Term
		m.unsavedEntries++
		m.unsavedBytes += len(e.Frame)
	}
	return before, m.bounds, ranges, nil
}

// applyToProducers applies an entry to the producers' table and to the transactions. mu must be held.
func (m *machine) applyToProducers(index uint64, h batch.Header, control *stored.Control) error {
	if index <= m.producers.index {
		return nil
	}
	m.applyToTransactions(index, h, control)
	for _, closed := range control.GetClosedProducers() {
		m.producers.applyClose(index, closed)
		m.leader.appliedClose(closed.GetId())
	}
	if h.ProducerID == 0 {
		return nil
	}
	if err := m.producers.applyBatch(index, h); err != nil {
		return err
	}
	m.leader.applied(h)
	return nil
}

func (m *machine) checkpoint(o *pebble.WriteOptions) error {
	m.mu.Lock()
	checkpoint := m.addStateTo(&stored.Checkpoint{
		Index: m.applied, StartOffset: m.bounds.Start, EndOffset: m.bounds.LogEnd(), ProducersIndex: m.producers.index,
	})
	changes := append(m.producers.changes(), m.aborted.changes(m.transactions.unsaved)...)
	m.mu.Unlock()
	m.unsavedEntries, m.unsavedBytes = 0, 0
	if err := m.storage.SaveCheckpoint(o, checkpoint, changes...); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.producers.saved() // Only after the write, or Append could find a producer neither in memory nor in Pebble.
	m.transactions.unsaved = nil
	return nil
}

// addStateTo returns c with the cut, the cleaning, the scheduling and the transactions added. mu must be held.
func (m *machine) addStateTo(c *stored.Checkpoint) *stored.Checkpoint {
	c.SchedulingEnd = m.schedulingEnd
	c.Cut = m.cut
	return m.transactions.saveTo(m.cleaning.saveTo(c))
}

// Snapshot covers only the entries before the log's tail, which have been trimmed or are history. The
// records themselves are the state, so the follower must copy the tail too before it can vote.
func (m *machine) Snapshot() (*raftlog.Capture, error) {
	if err := m.storage.Damage(); err != nil { // The follower could not copy the rest of the log.
		return nil, err
	}
	if err := m.checkpoint(pebble.NoSync); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	history := m.storage.Log().History()
	end := history.End
	start := max(m.storage.Log().Start().Offset, min(m.bounds.Start, end.Offset))
	return m.storage.Capture(end, m.addStateTo(&stored.Checkpoint{
		Index: end.Index, StartOffset: start, EndOffset: end.Offset, ProducersIndex: max(m.applied, m.producers.index),
	})).WithHistory(history), nil
}

func (m *machine) Restore() error {
	defer m.changed()
	m.mu.Lock()
	before := m.cleaning
	m.mu.Unlock()
	hadScheduled := m.scheduling.used.Load()
	if err := (*Replica)(m).load(); err != nil {
		return err
	}
	// The snapshot counts its erasures as done here too, and Pebble's files may still have the records that it has replaced.
	missedErasure := len(before.erasures) > 0 || !before.lastErasure.Reaches(m.storage.Checkpoint().GetLastErasure())
	if !hadScheduled || !missedErasure {
		return nil
	}
	return stored.DropOldValues(context.Background(), m.disk.DB, raftlog.Key(m.scheduling.folder))
}

func (m *machine) Lead(term uint64) error {
	end := m.storage.Log().End()
	if m.producers.index > end.Index { // A forced recovery made it leader in mid-copy, so the table has batches that the log lacks.
		if err := m.forgetProducers(end.Offset); err != nil {
			return err
		}
	}
	if err := m.scheduling.lead(end); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.bounds = m.transactions.bounds(m.bounds.Start, end.Offset) // This moves the end only if a repair left a hole at the end.
	m.cleaning.limitTo(end.Offset)
	m.leader = &leader{
		term: term, nextOffset: end.Offset, lastTime: end.Time, tail: timeindex.Begin(end.Offset),
		pending: map[uint64]*producer{}, open: slices.Clone(m.transactions.open), cutPartitions: m.cut.GetPartitions(),
	}
	return nil
}

// forgetProducers empties the producers' table, and forgets what transactions did from the offset end on.
func (m *machine) forgetProducers(end int64) error {
	prefix := m.producers.prefix
	aborted, err := m.aborted.before(end)
	if err != nil {
		return err
	}
	if err := stored.ReplaceBefore(m.disk.DB, pebble.NoSync, prefix, schedulePrefix(prefix), m.aborted.changes(aborted)...); err != nil {
		return err
	}
	m.mu.Lock()
	m.transactions.open = slices.DeleteFunc(m.transactions.open, func(o *stored.OpenTransaction) bool { return o.GetFirstOffset() > end })
	m.producers = newProducers(m.disk.DB, prefix, 0)
	m.mu.Unlock()
	return m.checkpoint(pebble.Sync)
}

func (m *machine) Follow() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.leader = nil
}
