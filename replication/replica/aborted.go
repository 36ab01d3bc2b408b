package replica

import (
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/stored"
)

// abortedPage is how many ranges are read from Pebble at a time.
const abortedPage = 64

// An abortedIndex has a range in Pebble for each aborted transaction whose records may still be in the log. Its keys come after
// those of the producers, under the same prefix, so a snapshot carries both.
//
// It is used only by the state machine, or while that is idle.
type abortedIndex struct {
	db     *pebble.DB
	prefix []byte
	// drops counts the times that ranges have been deleted. The replica's lock guards it too.
	drops uint64
}

func abortedPrefix(producersPrefix []byte) []byte {
	return stored.Key(string(producersPrefix), "~aborted")
}

// key orders the ranges as their markers are in the log. Several can have one end, since a marker need not take an offset.
func (x *abortedIndex) key(end int64, index uint64) []byte {
	return fmt.Appendf(nil, "%s/%016x-%016x", x.prefix, end, index)
}

// changes returns the writes that add some ranges.
func (x *abortedIndex) changes(ranges []*stored.AbortedRange) (changes []*stored.Change) {
	for _, r := range ranges {
		changes = append(changes, stored.Put(x.key(r.GetEnd(), r.GetIndex()), r))
	}
	return changes
}

// scan visits the ranges that end after an offset, in order, for as long as visit returns true.
func (x *abortedIndex) scan(after int64, visit func(*stored.AbortedRange) (more bool)) error {
	for from := x.key(after+1, 0); from != nil; {
		page, next, err := stored.DumpPage(x.db, x.prefix, from, abortedPage)
		if err != nil {
			return err
		}
		for _, entry := range page {
			r := new(stored.AbortedRange)
			if err := proto.Unmarshal(entry.GetValue(), r); err != nil || !visit(r) {
				return err
			}
		}
		from = next
	}
	return nil
}

// overlapping returns the ranges that have any of the offsets from start up to end, by slot and then in order.
func (x *abortedIndex) overlapping(start, end int64) (abortedRanges, error) {
	found := abortedRanges{}
	return found, x.scan(start, func(r *stored.AbortedRange) bool {
		if r.GetStart() < end {
			found[r.GetSlot()] = append(found[r.GetSlot()], r)
		}
		return r.GetLaterFrom() < end
	})
}

// drop deletes the ranges that end after one offset and at or before another. It reports whether there were any.
func (x *abortedIndex) drop(after, upTo int64) (dropped bool, err error) {
	err = x.scan(after, func(first *stored.AbortedRange) bool {
		dropped = first.GetEnd() <= upTo
		return false
	})
	if err != nil || !dropped {
		return false, err
	}
	return true, x.db.DeleteRange(x.key(0, 0), x.key(upTo+1, 0), pebble.NoSync)
}

// before returns every range, cut off at an offset.
func (x *abortedIndex) before(end int64) (ranges []*stored.AbortedRange, err error) {
	err = x.scan(0, func(r *stored.AbortedRange) bool {
		if r.GetStart() < end {
			r.End, r.LaterFrom = min(r.End, end), 0
			ranges = append(ranges, r)
		}
		return true
	})
	return ranges, err
}

// abortedRanges are some ranges, by slot. Those of one slot are in order, and do not overlap.
type abortedRanges map[uint32][]*stored.AbortedRange

// have reports whether the batch h belongs to one of the ranges' transactions.
func (a abortedRanges) have(h batch.Header) bool {
	_, found := slices.BinarySearchFunc(a[h.Slot], h.BaseOffset, func(r *stored.AbortedRange, offset int64) int {
		switch {
		case r.GetEnd() <= offset:
			return -1
		case r.GetStart() > offset:
			return 1
		}
		return 0
	})
	return found
}

// dropAborted forgets the aborted ranges that end after one offset and at or before another, whose records have left the log.
func (m *machine) dropAborted(after, upTo int64) error {
	if after >= min(upTo, m.transactions.abortedEnd) {
		return nil
	}
	dropped, err := m.aborted.drop(after, upTo)
	if dropped {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.aborted.drops++
	}
	return err
}

// An abortedVersion identifies a state of the index, apart from the ranges that are added to it.
type abortedVersion struct {
	index *abortedIndex
	drops uint64
}

// abortedVersion returns the index's version. mu must be held, or the state machine must be idle.
func (r *Replica) abortedVersion() abortedVersion { return abortedVersion{r.aborted, r.aborted.drops} }

// checkAbortedVersion fails with errReadAgain if the index is no longer at a version. The state machine must be idle.
func (r *Replica) checkAbortedVersion(version abortedVersion) error {
	if r.abortedVersion() != version {
		return errReadAgain
	}
	return nil
}

// hideAborted replaces the batches of aborted transactions in a run with holes, in place. The index may have lost ranges
// since the run was read. So checkIndex is called first, while the state machine is idle, and its error fails the call.
func (r *Replica) hideAborted(run []byte, checkIndex func() error) ([]byte, error) {
	start, end := slottedOffsets(run)
	if start == end {
		return run, nil
	}
	var aborted abortedRanges
	err := r.WhileIdle(func() (err error) {
		if err := checkIndex(); err != nil {
			return err
		}
		aborted, err = r.aborted.overlapping(start, end)
		return err
	})
	if err != nil || len(aborted) == 0 {
		return run, err
	}
	return batch.Hide(run, aborted.have), nil
}

// slottedOffsets returns the offsets from a run's first transactional batch to the end of its last.
func slottedOffsets(run []byte) (start, end int64) {
	for f := range batch.Frames(run) {
		h := f.Header()
		if h.Slot == 0 {
			continue
		}
		if start == end {
			start = h.BaseOffset
		}
		end = h.NextOffset()
	}
	return start, end
}
