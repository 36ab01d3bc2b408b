// Package queue hands out the records of a queue group. It knows their offsets,
// sizes and the hashes of their keys, and never their contents.
//
// Each partition has a Window on its log: a cursor, and the records before it
// that are not settled. Those of one key form a line, of which only the first
// may be handed out. Each member is a Worker, which holds records on lease.
// What a failure leads to is for the caller to say.
package queue

import (
	"container/heap"
	"slices"
	"time"
)

// A Queue is not safe for concurrent use.
type Queue struct {
	ordered bool
	origin  time.Time // leases are measured from it

	windows       map[uint64]*Window // by epoch; closed ones too, while some of their records are held
	closedWindows map[string]int     // how many of those a log has
	changed       []*Window
	counts        stateCounts

	ready, suspects roundRobin // the windows that have records in those states
	waiting         recordHeap // by due time
	idle            idleHeap   // the workers that have room
	turn            uint64     // counts grants, so that equally loaded workers take turns
	ratePeriodEnd   time.Time  // of the present period over which workers' pace is counted
	workers         map[*Worker]struct{}
}

// New returns a queue with no windows and no workers.
func New(ordered bool, now time.Time) *Queue {
	return &Queue{
		ordered: ordered, origin: now, windows: map[uint64]*Window{}, closedWindows: map[string]int{}, workers: map[*Worker]struct{}{},
		ready: roundRobin{state: ready}, suspects: roundRobin{state: suspected},
	}
}

// Window returns the window of an epoch, or nil.
func (q *Queue) Window(epoch uint64) *Window { return q.windows[epoch] }

// Changed returns the open windows that have something to save or may want more
// records, since the last call.
func (q *Queue) Changed() []*Window {
	changed := q.changed
	q.changed = nil
	for _, w := range changed {
		w.changed = false
	}
	return slices.DeleteFunc(changed, func(w *Window) bool { return w.closed })
}

// SetOrdered turns key order on or off. Records that are held stay so.
func (q *Queue) SetOrdered(ordered bool) {
	if q.ordered == ordered {
		return
	}
	q.ordered = ordered
	for _, w := range q.windows {
		w.rebuildKeyQueues()
	}
}

// A Grant is records that have just been put in a worker's hands.
type Grant struct {
	Worker   *Worker
	Window   *Window
	Offsets  []int64 // in order
	Failures int32   // of each
}

// Dispatch hands out all that it can: a partition's oldest records first, the
// partitions in turn, and to the workers that hold least.
//
// A suspect goes only to a worker that holds nothing, which then gets nothing
// else. So for each that is ready, one worker is left to run empty.
func (q *Queue) Dispatch(now time.Time) (grants []Grant) {
	q.endBackoffs(now.UnixMilli())
	var aside []*Worker
	for suspectsLeft := q.counts[suspected]; len(q.idle) > 0 && suspectsLeft+q.counts[ready] > 0; {
		share := 1 + (q.counts[ready]-1)/len(q.idle)
		worker := heap.Pop(&q.idle).(*Worker)
		var w *Window
		if suspectsLeft > 0 {
			w = q.suspects.next(worker, now)
		}
		switch waited := worker.awaitEmpty(w != nil, now); {
		case w == nil || waited >= maxEmptying:
			if w = q.ready.next(worker, now); w != nil {
				grants = q.grant(grants, worker, w, ready, share, now)
				worker.updateIdle()
				continue
			}
		case worker.held == 0:
			grants = q.grant(grants, worker, w, suspected, 1, now)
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

// A worker that is slow to run empty may have a handler that is stuck. So another is
// left to run empty as well, and in the end the first is given records again.
const (
	usualEmptying = 2 * time.Second
	maxEmptying   = 5 * time.Minute
)

// awaitEmpty notes whether the worker is wanted for a suspect, and returns how long it has been waited for.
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

// grant gives a worker up to most of a window's records that are in a state.
func (q *Queue) grant(grants []Grant, worker *Worker, w *Window, from state, most int, now time.Time) []Grant {
	q.turn++
	worker.turn = q.turn
	first, leaseEnd := len(grants), worker.leaseEnd(now)
	for ; most > 0 && w.counts[from] > 0 && worker.hasRoom(); most-- {
		r := w.takeOldest(from)
		worker.hold(r, leaseEnd)
		if len(grants) == first || grants[len(grants)-1].Failures != r.Failures() {
			grants = append(grants, Grant{Worker: worker, Window: w, Failures: r.Failures()})
		}
		last := &grants[len(grants)-1]
		last.Offsets = append(last.Offsets, r.offset)
	}
	return grants
}

// endBackoffs ends the backoffs that are over.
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

// A roundRobin is the windows that have records in one state, in the order of their turns.
type roundRobin struct {
	state   state
	windows []*Window
}

func (r *roundRobin) add(w *Window) {
	if !w.listed[r.state] {
		w.listed[r.state], r.windows = true, append(r.windows, w)
	}
}

// next returns the first window that can serve a worker, and sends it to the back.
func (r *roundRobin) next(worker *Worker, now time.Time) *Window {
	for range len(r.windows) {
		w := r.windows[0]
		r.windows[0], r.windows = nil, r.windows[1:]
		if w.counts[r.state] == 0 {
			w.listed[r.state] = false
			continue
		}
		if r.windows = append(r.windows, w); w.serving(now) && worker.Subscribes(w.topic) {
			return w
		}
	}
	return nil
}
