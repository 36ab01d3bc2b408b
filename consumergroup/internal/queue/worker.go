package queue

import (
	"container/heap"
	"slices"
	"time"
)

const (
	// MaxHeld bounds the records that a worker holds.
	MaxHeld = 10_000

	// An adaptive worker is allowed to hold its prefetch, plus spare records: half as many as it settles in a
	// ratePeriod, but at most maxSpare. So a fast worker never waits for the network, and a slow worker holds no spare
	// records that another worker could process. A worker that acks in transactions is allowed at least twice the
	// records of its latest ones. Otherwise slow commits would keep its rate low, and so each transaction at one record.
	ratePeriod = 200 * time.Millisecond
	maxSpare   = 2048
)

// Limits say what a worker may be given.
type Limits struct {
	// Subscribes reports whether the worker may receive records of a window.
	Subscribes func(*Window) bool
	// Prefetch is how many records it may hold. If Adaptive is set, it may hold more the faster it is.
	Prefetch int
	Adaptive bool
	// Bytes is how many bytes it may hold. The last record that it is granted may exceed that.
	Bytes int64
	Lease time.Duration
}

// A Worker is a queue member's limits and the records that it holds on lease.
type Worker struct {
	Limits
	// Member is its member's id.
	Member string

	queue          *Queue
	held           int
	bytes          int64
	oldest, newest *Record   // its leases, in the order that they end
	alone          bool      // it holds a suspect
	emptying       time.Time // since when Dispatch has waited for it to hold nothing; zero if it is not waiting

	settled, settledBefore     int // records finished in this rate period, and in the previous one
	committed, committedBefore int // records acked by its last transaction, and by the one before; 0 once it is idle
	load                       int // how many records it held at the last updateIdle
	turn                       uint64
	index                      int // in the queue's idle heap, or -1
}

// AddWorker adds a worker, which is granted nothing until SetLimits is called.
func (q *Queue) AddWorker(member string) *Worker {
	w := &Worker{Member: member, queue: q, index: -1}
	q.workers[w] = struct{}{}
	return w
}

// SetLimits changes what the worker may be given from now on.
func (w *Worker) SetLimits(t Limits) {
	w.Limits = t
	w.updateIdle()
}

// SetPrefetch sets a fixed limit on the records that the worker may hold.
func (w *Worker) SetPrefetch(n int) {
	w.Prefetch, w.Adaptive = n, false
	w.updateIdle()
}

// Remove removes a worker that holds nothing.
func (w *Worker) Remove() {
	w.SetPrefetch(0)
	delete(w.queue.workers, w)
}

// Held returns how many records the worker holds.
func (w *Worker) Held() int { return w.held }

// Records returns the records that the worker holds.
func (w *Worker) Records() []*Record {
	records := make([]*Record, 0, w.held)
	for r := w.oldest; r != nil; r = r.newer {
		records = append(records, r)
	}
	return records
}

// Limit returns how many records the worker may hold now.
func (w *Worker) Limit() int {
	if !w.Adaptive {
		return w.Prefetch
	}
	spare := max(max(w.settled, w.settledBefore)/2, 2*max(w.committed, w.committedBefore))
	return min(w.Prefetch+min(spare, maxSpare), MaxHeld)
}

// Committed notes that a transaction has acked some of the worker's records. Call Finished for them afterwards.
func (w *Worker) Committed(count int) { w.committed, w.committedBefore = count, w.committed }

// Finished notes that the worker has worked through some records, and may have room for more.
func (w *Worker) Finished(count int) {
	w.settled += count
	w.updateIdle()
}

// Claim leases a record to a worker that says it had the record from the last coordinator. It does nothing if the
// record is held, blocked, settled or being dead-lettered, with one exception. If the current holder is the member that
// last failed the record, the record is taken from that holder, which might have claimed it only because it missed the
// reply to its Fail.
func (w *Worker) Claim(r *Record, now time.Time) {
	if holder := r.holder; holder != nil && holder != w && holder.Member == r.failure.GetMember() {
		r.Return()
		holder.updateIdle()
	}
	if r.holder == nil && r.state != blocked && r.state != deadLettering && r.state != settled {
		w.hold(r, w.leaseEnd(now))
	}
}

// Extend restarts the lease of one of the worker's records.
func (w *Worker) Extend(r *Record, now time.Time) {
	w.unlink(r)
	w.link(r, w.leaseEnd(now))
}

// Overdue returns a record whose lease has run out, or nil.
func (w *Worker) Overdue(now time.Time) *Record {
	if r := w.oldest; r != nil && r.leaseEnd <= now.Sub(w.queue.origin) {
		return r
	}
	return nil
}

// RollRatePeriod begins a new period for measuring the workers' rates, if the last one is over.
func (q *Queue) RollRatePeriod(now time.Time) {
	if now.Before(q.ratePeriodEnd) {
		return
	}
	q.ratePeriodEnd = now.Add(ratePeriod)
	for w := range q.workers {
		if w.held == 0 && w.settled == 0 {
			w.committed, w.committedBefore = 0, 0
		}
		w.settled, w.settledBefore = 0, w.settled
		w.updateIdle()
	}
}

func (w *Worker) leaseEnd(now time.Time) time.Duration { return now.Sub(w.queue.origin) + w.Lease }

// HasRoom reports whether the worker may be given another record.
func (w *Worker) HasRoom() bool { return !w.alone && w.held < w.Limit() && w.bytes < w.Bytes }

func (w *Worker) hold(r *Record, leaseEnd time.Duration) {
	r.setState(held)
	r.holder, w.alone = w, w.alone || r.suspect
	w.held++
	w.bytes += int64(r.size)
	w.link(r, leaseEnd)
}

func (w *Worker) drop(r *Record) {
	w.unlink(r)
	w.held--
	w.bytes -= int64(r.size)
	r.holder, w.alone = nil, w.alone && w.held > 0
}

func (w *Worker) link(r *Record, leaseEnd time.Duration) {
	r.older, r.leaseEnd = w.newest, leaseEnd
	if w.newest == nil {
		w.oldest = r
	} else {
		w.newest.newer = r
	}
	w.newest = r
}

func (w *Worker) unlink(r *Record) {
	if r.older == nil {
		w.oldest = r.newer
	} else {
		r.older.newer = r.newer
	}
	if r.newer == nil {
		w.newest = r.older
	} else {
		r.newer.older = r.older
	}
	r.older, r.newer = nil, nil
}

// updateIdle puts the worker in its position in the idle heap if it has room, and otherwise removes it.
func (w *Worker) updateIdle() {
	if w.index >= 0 {
		heap.Remove(&w.queue.idle, w.index)
	}
	w.load = w.held
	if w.HasRoom() {
		heap.Push(&w.queue.idle, w)
	}
}

// An idleHeap orders workers by how few records they hold, and then by how long they have waited.
type idleHeap []*Worker

func (h *idleHeap) Len() int { return len(*h) }

func (h *idleHeap) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	if a.load != b.load {
		return a.load < b.load
	}
	// Turns are equal only for workers that have never had one.
	return a.turn < b.turn || a.turn == b.turn && a.Member < b.Member
}

func (h *idleHeap) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].index, s[j].index = i, j
}

func (h *idleHeap) Push(x any) {
	w := x.(*Worker)
	w.index, *h = len(*h), append(*h, w)
}

func (h *idleHeap) Pop() any {
	w := (*h)[len(*h)-1]
	w.index, *h = -1, slices.Delete(*h, len(*h)-1, len(*h))
	return w
}
