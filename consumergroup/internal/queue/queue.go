// Package queue decides which member of a queue group gets which record, and owns the leases. It knows the records'
// offsets, sizes and key hashes, and never their contents. It has no clock, goroutine or I/O, and uses only the stored
// and API message types.
//
// Each partition has a Window on its log: a cursor, and the unsettled records before it. The records of one key form a
// key queue, of which only the first may be granted. The others are packed into a few bytes each. Each member is a Worker, which holds records on lease. The caller
// decides whether a failed record is retried or dead-lettered.
package queue

import (
	"container/heap"
	"slices"
	"time"
)

// A Queue is not safe for concurrent use.
type Queue struct {
	ordered bool
	origin  time.Time // lease ends are stored as durations since this time

	budget        *Budget
	charged       int64     // what its windows have taken from the budget
	nextSlowCheck time.Time // when it next looks for slow keys

	windows       map[uint64]*Window // by epoch; closed ones too, while some of their records are held
	closedWindows map[string]int     // how many of those closed windows each log has
	changed       []*Window
	counts        stateCounts

	ready, suspects roundRobin            // the windows that have records in those states
	awaited         map[*Window]time.Time // the windows that lower priorities wait for, and until when
	waiting         recordHeap            // by due time
	expiry          expiryIndex
	idle            idleHeap  // the workers that have room
	turn            uint64    // counts grants, so that equally loaded workers take turns
	ratePeriodEnd   time.Time // the end of the current period over which the workers' rates are measured
	workers         map[*Worker]struct{}
}

// New returns a queue with no windows and no workers.
func New(ordered bool, budget *Budget, now time.Time) *Queue {
	return &Queue{
		ordered: ordered, origin: now, budget: budget,
		windows: map[uint64]*Window{}, closedWindows: map[string]int{}, workers: map[*Worker]struct{}{},
		ready: roundRobin{state: ready}, suspects: roundRobin{state: suspected}, awaited: map[*Window]time.Time{},
	}
}

// Window returns the window of an epoch, or nil.
func (q *Queue) Window(epoch uint64) *Window { return q.windows[epoch] }

// Withdrawn returns how many records are settled but still held by workers.
func (q *Queue) Withdrawn() int { return q.counts[withdrawn] }

// Changed returns the open windows that have changed since the last call. They may have something to save, or need
// more records.
func (q *Queue) Changed() []*Window {
	changed := q.changed
	q.changed = nil
	for _, w := range changed {
		w.changed = false
		w.updateCharge()
	}
	return slices.DeleteFunc(changed, func(w *Window) bool { return w.closed })
}

// SetOrdered turns key order on or off. Workers keep the records that they hold, and all others become unread. It
// reports whether that was a change, in which case a scan that is under way must be cancelled.
func (q *Queue) SetOrdered(ordered bool) (changed bool) {
	if q.ordered == ordered {
		return false
	}
	q.ordered = ordered
	for _, w := range q.windows {
		w.forgetKeys()
	}
	return true
}

// A Grant is records that have just been leased to a worker.
type Grant struct {
	Worker   *Worker
	Window   *Window
	Offsets  []int64 // in order
	Failures int32   // how many times each of these records has failed
}

// Dispatch grants every record that it can. It takes the partitions by priority and then in round robin, and each partition's
// oldest records first, and gives them to the workers that hold least.
//
// A suspect is a record that may have crashed a member. It goes only to a worker that holds nothing, which then gets
// nothing else. So for each suspect that is waiting, Dispatch stops granting to one worker until that worker has
// finished all of its records.
func (q *Queue) Dispatch(now time.Time) (grants []Grant) {
	q.endBackoffs(now.UnixMilli())
	q.endOverdueAwaits(now)
	var aside []*Worker
	for suspectsLeft := q.counts[suspected]; len(q.idle) > 0 && suspectsLeft+q.counts[ready] > 0; {
		share := 1 + (q.counts[ready]-1)/len(q.idle)
		worker := heap.Pop(&q.idle).(*Worker)
		var t turn
		if suspectsLeft > 0 {
			t = q.suspects.next(worker, now)
		}
		switch waited := worker.awaitEmpty(t.window != nil, now); {
		case t.window == nil || waited >= maxEmptying:
			t = q.ready.next(worker, now)
			if t.window != nil {
				grants = q.grant(grants, worker, &q.ready, t, share, now)
				worker.updateIdle()
				continue
			}
		case worker.held == 0:
			grants = q.grant(grants, worker, &q.suspects, t, 1, now)
			suspectsLeft--
		case waited < usualEmptying:
			suspectsLeft--
		}
		aside = append(aside, worker)
	}
	for _, worker := range aside {
		worker.updateIdle()
	}
	return grants
}

// Dispatch waits for a worker to finish its records before giving it a suspect, but the worker's handler might be
// stuck. After usualEmptying, Dispatch starts waiting for another worker as well. After maxEmptying, it gives the first
// worker ordinary records again.
const (
	usualEmptying = 2 * time.Second
	maxEmptying   = 5 * time.Minute
)

// awaitEmpty records whether Dispatch wants the worker to finish its records so that it can take a suspect. It returns
// how long Dispatch has been waiting for that.
func (w *Worker) awaitEmpty(wanted bool, now time.Time) time.Duration {
	if !wanted || w.held == 0 {
		w.emptying = time.Time{}
		return 0
	}
	if w.emptying.IsZero() {
		w.emptying = now
	}
	return now.Sub(w.emptying)
}

// grant leases to a worker up to most of the oldest records that a turn allows. It appends them to grants.
func (q *Queue) grant(grants []Grant, worker *Worker, turns *roundRobin, t turn, most int, now time.Time) []Grant {
	w, from := t.window, turns.state
	most = min(most, t.most)
	q.turn++
	worker.turn = q.turn
	first, leaseEnd := len(grants), worker.leaseEnd(now)
	for ; most > 0 && w.counts[from] > 0 && worker.HasRoom(); most-- {
		r := w.takeOldest(from)
		worker.hold(r, leaseEnd)
		turns.owed += t.owes
		if len(grants) == first || grants[len(grants)-1].Failures != r.Failures() {
			grants = append(grants, Grant{Worker: worker, Window: w, Failures: r.Failures()})
		}
		last := &grants[len(grants)-1]
		last.Offsets = append(last.Offsets, r.offset)
	}
	return grants
}

// endBackoffs makes the records whose backoff has passed available again.
func (q *Queue) endBackoffs(nowMs int64) {
	current := func(s heapEntry) bool { return s.record.state == waiting && s.record.failure.GetDueMs() == s.rank }
	if len(q.waiting) > 2*q.counts[waiting] {
		q.waiting.keep(current)
	}
	for len(q.waiting) > 0 && q.waiting[0].rank <= nowMs {
		if s := q.waiting.take(); current(s) {
			s.record.makeAvailable()
		}
	}
}
