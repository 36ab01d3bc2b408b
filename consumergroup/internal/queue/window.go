package queue

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"
	"time"
)

const (
	// maxAdmitted bounds the records that a window takes in at once.
	maxAdmitted = 4096
	// enoughBytes is how many bytes of ready records are enough to keep the workers busy. A window that has this many
	// asks for no more.
	enoughBytes = 1 << 20
)

// An Item is what a window needs to know of a record in the log.
type Item struct {
	Offset   int64
	Key      uint64 // a nonzero hash of the key, or 0 for a record with no key
	Size     int32
	Lifetime Lifetime
}

// A Window is a queue's state in one partition during one epoch.
type Window struct {
	queue *Queue
	epoch uint64
	topic string
	log   string // names the partition

	priority int32

	cursor      int64
	offsetIndex // the records before the cursor that are not settled
	// readUpTo is where the unread records begin. It is the cursor, unless keys are being read again.
	readUpTo int64
	keyQueues
	waitingBytes int64 // the cost of the records that wait for a retry
	charged      int64 // what it has taken from the budget
	// slowBefore is what readUpTo was at the last look for slow keys.
	slowBefore int64

	counts          stateCounts
	readyBytes      int64
	ready, suspects recordHeap   // by offset
	listed          [states]bool // in the queue's round robin for that state
	changed         bool         // in Queue.changed

	pausedUntil time.Time // it grants nothing before this time
	stopAt      int64     // see StopAt
	closed      bool
	withdrawn   map[int64]*Record // the settled records that are still held, by offset
	// unreadWithdrawn has those of them whose keys are not known yet, by offset.
	unreadWithdrawn recordHeap
}

// Open begins an epoch at a cursor. The window grants nothing while workers still hold records of a closed window of
// the same log, since two workers might then process one key at once.
func (q *Queue) Open(epoch uint64, topic, log string, cursor int64) *Window {
	w := &Window{queue: q, epoch: epoch, topic: topic, log: log, cursor: cursor, readUpTo: cursor, withdrawn: map[int64]*Record{}}
	w.heads, w.stopAt = map[uint64]*Record{}, math.MaxInt64
	q.windows[epoch] = w
	return w
}

// Close ends the epoch and settles its records. A held record is withdrawn, and goes once its worker acks, fails or
// returns it.
func (w *Window) Close() {
	for r := range w.recordsAndWithdrawn() {
		r.behind, r.followers = false, nil
		if r.holder == nil {
			r.setState(settled)
			continue
		}
		w.withdrawn[r.offset] = r
		r.setState(withdrawn)
	}
	w.removeAll()
	w.count(unread, -w.counts[unread])
	w.count(blocked, -w.counts[blocked])
	w.closed, w.keyQueues, w.ready, w.suspects = true, keyQueues{}, nil, nil
	w.updateCharge()
	w.queue.closedWindows[w.log]++
	w.removeIfEmpty()
}

func (w *Window) removeIfEmpty() {
	if q := w.queue; len(w.withdrawn) == 0 {
		delete(q.windows, w.epoch)
		q.closedWindows[w.log]--
		if q.closedWindows[w.log] == 0 {
			delete(q.closedWindows, w.log)
		}
	}
}

// Skip settles the records before an offset, including records that the window has yet to read. Later records keep
// their state.
func (w *Window) Skip(to int64) {
	w.settlePacked(0, to)
	var skipped []*Record
	for r := range w.records {
		if r.offset >= to {
			break
		}
		skipped = append(skipped, r)
	}
	for _, r := range slices.Backward(skipped) { // Go backwards, so that no record is unblocked just before it is settled.
		r.Withdraw()
	}
	w.ready.keep(func(s heapEntry) bool { return s.record.state == ready })
	w.dropSettledFollowers()
	w.cursor, w.readUpTo = max(w.cursor, to), max(w.readUpTo, to)
	w.markChanged()
}

// settlePacked settles the packed records from one offset up to another.
func (w *Window) settlePacked(from, to int64) {
	w.removePacked(from, to, func(offset int64) {
		was := w.packedState(offset)
		w.count(was, -1)
		if was == blocked {
			w.settledFollowers++
		}
	})
}

func (w *Window) packedState(offset int64) state {
	if offset < w.readUpTo {
		return blocked
	}
	return unread
}

// unpack makes a Record for a packed record.
func (w *Window) unpack(offset int64, s state) *Record {
	r := &Record{window: w, offset: offset, state: s, read: s == blocked, behind: s == blocked}
	w.attach(r)
	return r
}

// Find returns the record at an offset if it is unsettled or withdrawn, and otherwise nil. It unpacks a packed record,
// which takes memory. Use Peek for offsets that a client can name in any number.
func (w *Window) Find(offset int64) *Record {
	r, found := w.Peek(offset)
	if found && r == nil {
		return w.unpack(offset, w.packedState(offset))
	}
	return r
}

// Peek reports whether the record at an offset is unsettled or withdrawn. It also returns the record, unless that is
// packed. A packed record is held by no worker, and has never failed.
func (w *Window) Peek(offset int64) (_ *Record, found bool) {
	if r, found := w.lookUp(offset); found {
		return r, true
	}
	r, found := w.withdrawn[offset]
	return r, found
}

// UnpackedRecords yields the unsettled records that are not packed, in order. The window must not change meanwhile.
func (w *Window) UnpackedRecords() iter.Seq[*Record] { return w.records }

// UnsettledOffsets yields the offsets of all unsettled records, in order. The window must not change meanwhile.
func (w *Window) UnsettledOffsets(yield func(int64) bool) {
	for _, p := range w.pages {
		for offset := range p.offsets {
			if !yield(offset) {
				return
			}
		}
	}
}

// Pending returns the offsets of the unsettled records, except those that are being dead-lettered.
func (w *Window) Pending() OffsetSet {
	pages := make([]bitmap, len(w.pages))
	for i, p := range w.pages {
		pages[i] = p.bitmap
		for _, r := range p.records {
			if r.GivenUp() {
				pages[i].remove(r.offset)
			}
		}
	}
	return OffsetSet{pages}
}

// recordsAndWithdrawn yields the unpacked and the withdrawn records in order.
func (w *Window) recordsAndWithdrawn() iter.Seq[*Record] {
	if len(w.withdrawn) == 0 {
		return w.records
	}
	all := slices.AppendSeq(slices.Collect(w.records), maps.Values(w.withdrawn))
	slices.SortFunc(all, func(a, b *Record) int { return cmp.Compare(a.offset, b.offset) })
	return slices.Values(all)
}

// Epoch returns the window's epoch.
func (w *Window) Epoch() uint64 { return w.epoch }

// Topic returns the name of its topic.
func (w *Window) Topic() string { return w.topic }

// Cursor returns the offset up to which the window has read.
func (w *Window) Cursor() int64 { return w.cursor }

// Floor returns the offset of its oldest record, or else the cursor.
func (w *Window) Floor() int64 {
	for offset := range w.UnsettledOffsets {
		return offset
	}
	return w.cursor
}

// Unsettled returns how many unsettled records the window has.
func (w *Window) Unsettled() int { return w.counts.total() }

// PauseUntil stops the window's grants until a time.
func (w *Window) PauseUntil(until time.Time) { w.pausedUntil = until }

func (w *Window) serving(now time.Time) bool {
	stopped := w.stopAt != math.MaxInt64 && w.Floor() >= w.stopAt
	return w.queue.closedWindows[w.log] == 0 && !now.Before(w.pausedUntil) && !stopped
}

// StopAt stops the window's grants for as long as it has no record before an offset. math.MaxInt64 undoes that.
func (w *Window) StopAt(offset int64) { w.stopAt = offset }

// HeldBefore reports whether a worker holds a withdrawn record before an offset, of this window or of a closed one of its log.
func (w *Window) HeldBefore(offset int64) bool {
	if w.queue.Withdrawn() == 0 {
		return false
	}
	windows := []*Window{w}
	if w.queue.closedWindows[w.log] > 0 {
		windows = slices.Collect(maps.Values(w.queue.windows))
	}
	for _, other := range windows {
		for held := range other.withdrawn {
			if other.log == w.log && held < offset {
				return true
			}
		}
	}
	return false
}

// Demand returns how many more records the window wants. most is its limit, as in Room.
func (w *Window) Demand(most int) int {
	batchSize := min(most/4, maxAdmitted)
	if w.counts[ready] >= batchSize/2 || w.readyBytes >= enoughBytes {
		return 0
	}
	return min(batchSize, w.Room(most))
}

// Admit adds items, which are the matching records from the cursor up to next, and moves the cursor to next. The
// window must have no unread record.
func (w *Window) Admit(items []Item, next int64) {
	for _, item := range items {
		w.addPacked(item.Offset)
		w.count(unread, 1)
		w.joinKeyQueue(item, nil)
	}
	w.cursor, w.readUpTo = next, next
}

// Truncate forgets the records from an offset on, because the log has lost them.
func (w *Window) Truncate(end int64) {
	w.settlePacked(end, w.cursor)
	for _, r := range slices.Backward(slices.Collect(w.records)) {
		if r.offset >= end {
			r.Settle()
		}
	}
	w.dropSettledFollowers()
	w.cursor, w.readUpTo = min(w.cursor, end), min(w.readUpTo, end)
	w.markChanged()
}

func (w *Window) heapOf(s state) *recordHeap {
	if s == suspected {
		return &w.suspects
	}
	return &w.ready
}

// takeOldest takes the oldest record in a state from its heap. There must be one.
func (w *Window) takeOldest(s state) *Record {
	for {
		if r := w.heapOf(s).take().record; r.state == s {
			return r
		}
	}
}

// count adds to the number of records in a state.
func (w *Window) count(s state, n int) {
	w.counts[s] += n
	w.queue.counts[s] += n
	w.markChanged()
}

func (w *Window) markChanged() {
	if !w.changed {
		w.changed, w.queue.changed = true, append(w.queue.changed, w)
	}
}
