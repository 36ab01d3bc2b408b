package queue

import (
	"cmp"
	"iter"
	"maps"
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
	Offset int64
	Key    uint64 // a nonzero hash of the key, or 0 for a record with no key
	Size   int32
}

// A Window is a queue's state in one partition during one epoch.
type Window struct {
	queue *Queue
	epoch uint64
	topic string
	log   string // names the partition

	cursor      int64
	offsetIndex                    // the records before the cursor that are not settled
	unread      []*Record          // records loaded by a new coordinator, whose keys are not known yet; in order
	keyQueues   map[uint64]*Record // the last record of each key queue, by key

	counts          stateCounts
	readyBytes      int64
	ready, suspects recordHeap   // by offset
	listed          [states]bool // in the queue's round robin for that state
	changed         bool         // in Queue.changed

	pausedUntil time.Time // it grants nothing before this time
	closed      bool
	withdrawn   map[int64]*Record // the settled records that are still held, by offset
}

// Open begins an epoch at a cursor. The window grants nothing while workers still hold records of a closed window of
// the same log, since two workers might then process one key at once.
func (q *Queue) Open(epoch uint64, topic, log string, cursor int64) *Window {
	w := &Window{queue: q, epoch: epoch, topic: topic, log: log, cursor: cursor, keyQueues: map[uint64]*Record{}, withdrawn: map[int64]*Record{}}
	q.windows[epoch] = w
	return w
}

// Close ends the epoch and settles its records. A held record is withdrawn, and goes once its worker acks, fails or
// returns it.
func (w *Window) Close() {
	for r := range w.recordsAndWithdrawn() {
		r.ahead, r.behind = nil, nil
		if r.holder == nil {
			r.setState(settled)
			continue
		}
		w.withdrawn[r.offset] = r
		r.setState(withdrawn)
	}
	w.removeAll()
	w.closed, w.unread, w.keyQueues, w.ready, w.suspects = true, nil, nil, nil, nil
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
	w.cursor = max(w.cursor, to)
	w.markChanged()
}

// Find returns the record at an offset if it is unsettled or withdrawn, and otherwise nil.
func (w *Window) Find(offset int64) *Record {
	if r := w.find(offset); r != nil {
		return r
	}
	return w.withdrawn[offset]
}

// UnsettledRecords yields the unsettled records in order. The window must not change meanwhile.
func (w *Window) UnsettledRecords() iter.Seq[*Record] { return w.records }

// recordsAndWithdrawn yields the unsettled and the withdrawn records in order. Those are the records that can be in a
// key queue.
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
	for r := range w.records {
		return r.offset
	}
	return w.cursor
}

// Unsettled returns how many unsettled records the window has.
func (w *Window) Unsettled() int { return w.counts.total() }

// PauseUntil stops the window's grants until a time.
func (w *Window) PauseUntil(until time.Time) { w.pausedUntil = until }

func (w *Window) serving(now time.Time) bool {
	return w.queue.closedWindows[w.log] == 0 && !now.Before(w.pausedUntil)
}

// FirstUnread returns the offset of the first unread record, if there is one. An unread record was loaded by a new
// coordinator, and its key is not known until Reread supplies it.
func (w *Window) FirstUnread() (int64, bool) {
	for ; len(w.unread) > 0; w.unread = w.unread[1:] {
		if r := w.unread[0]; r.state != settled {
			return r.offset, true
		}
	}
	w.unread = nil
	return 0, false
}

// Reread sets the keys and sizes of the unread records before next. A record that is not among the items no longer
// exists in the log. It is granted all the same, and the member's session finds that it is gone.
func (w *Window) Reread(items []Item, next int64) {
	for ; len(w.unread) > 0 && w.unread[0].offset < next; w.unread = w.unread[1:] {
		r := w.unread[0]
		for len(items) > 0 && items[0].Offset < r.offset {
			items = items[1:]
		}
		switch {
		case r.state == settled:
		case len(items) > 0 && items[0].Offset == r.offset:
			w.setItem(r, items[0])
		default:
			w.setItem(r, Item{})
		}
	}
}

// Demand returns how many more records the window wants. most is the limit on its unsettled records.
func (w *Window) Demand(most int) int {
	batchSize := min(most/4, maxAdmitted)
	if w.counts[ready] >= batchSize/2 || w.readyBytes >= enoughBytes {
		return 0
	}
	return max(0, min(batchSize, most-w.Unsettled()))
}

// Admit adds items, which are the matching records from the cursor up to next, and moves the cursor to next. Records
// loaded by a new coordinator must first get their keys from Reread.
func (w *Window) Admit(items []Item, next int64) {
	for _, item := range items {
		r := &Record{window: w, offset: item.Offset}
		w.add(r)
		w.setItem(r, item)
	}
	w.cursor = next
}

// Truncate forgets the records from an offset on, because the log has lost them.
func (w *Window) Truncate(end int64) {
	for _, r := range slices.Backward(slices.Collect(w.records)) {
		if r.offset >= end {
			r.Settle()
		}
	}
	w.cursor = min(w.cursor, end)
	w.markChanged()
}

func (w *Window) setItem(r *Record, item Item) {
	r.key, r.size, r.read = item.Key, item.Size, true
	w.joinKeyQueue(r)
	if r.holder != nil { // The worker claimed the record before its size was known.
		r.holder.bytes += int64(r.size)
	} else {
		r.updateState()
	}
}

func (w *Window) joinKeyQueue(r *Record) {
	if r.key == 0 || !w.queue.ordered {
		return
	}
	if last := w.keyQueues[r.key]; last != nil {
		last.behind, r.ahead = r, last
	}
	w.keyQueues[r.key] = r
}

func (w *Window) leaveKeyQueue(r *Record) {
	ahead, behind := r.ahead, r.behind
	r.ahead, r.behind = nil, nil
	if ahead != nil {
		ahead.behind = behind
	}
	switch {
	case behind != nil:
		behind.ahead = ahead
		if ahead == nil && behind.state == blocked {
			behind.updateState()
		}
	case ahead != nil:
		w.keyQueues[r.key] = ahead
	default:
		delete(w.keyQueues, r.key)
	}
}

// rebuildKeyQueues rebuilds the key queues, after key order was turned on or off.
func (w *Window) rebuildKeyQueues() {
	clear(w.keyQueues)
	w.ready, w.suspects = nil, nil
	if w.closed {
		return
	}
	for r := range w.recordsAndWithdrawn() {
		r.ahead, r.behind = nil, nil
		w.joinKeyQueue(r)
		if r.holder == nil {
			r.updateState()
		}
	}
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

func (w *Window) markChanged() {
	if !w.changed {
		w.changed, w.queue.changed = true, append(w.queue.changed, w)
	}
}
