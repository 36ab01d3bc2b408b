package queue

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

// A worker gets the records of the highest priority that has any for it. So that none starves, the lower priorities take
// turns at one record for every higherPerLower of those.
const (
	higherPerLower = 9
	// maxHigherRun bounds the records of one grant while a lower priority waits.
	maxHigherRun = 32 * higherPerLower
)

// A roundRobin lists the windows that have records in one state, and decides whose turn it is.
type roundRobin struct {
	state  state
	levels []*level // highest priority first
	// owed is how many records have passed those of lower priorities, and have yet to be made up for.
	owed      int
	lastLower int32 // the lower priority that had the last such turn
}

// A level has the windows of one priority, in the order of their turns.
type level struct {
	priority int32
	windows  []*Window
}

// A turn lets a window grant up to most records. Its window is nil if there are none to grant.
type turn struct {
	window *Window
	most   int
	owes   int // what each granted record adds to roundRobin.owed
}

func (r *roundRobin) add(w *Window) {
	if w.listed[r.state] {
		return
	}
	i, found := slices.BinarySearchFunc(r.levels, w.priority, func(l *level, priority int32) int { return cmp.Compare(priority, l.priority) })
	if !found {
		r.levels = slices.Insert(r.levels, i, &level{priority: w.priority})
	}
	w.listed[r.state], r.levels[i].windows = true, append(r.levels[i].windows, w)
}

func (r *roundRobin) remove(w *Window) {
	for _, l := range r.levels {
		l.windows = slices.DeleteFunc(l.windows, func(other *Window) bool { return other == w })
	}
	r.levels = slices.DeleteFunc(r.levels, func(l *level) bool { return len(l.windows) == 0 })
	w.listed[r.state] = false
}

// next chooses the window that serves a worker next, and sends it to the back of its level.
func (r *roundRobin) next(worker *Worker, now time.Time) turn {
	highest, lower := r.candidates(worker, now)
	switch {
	case highest == nil, highest.priority < worker.queue.awaitedPriority(worker):
		return turn{}
	case lower == nil:
		return turn{window: highest.rotate(), most: math.MaxInt}
	case r.owed < higherPerLower:
		return turn{window: highest.rotate(), most: maxHigherRun, owes: 1}
	}
	r.lastLower = lower.priority
	return turn{window: lower.rotate(), most: r.owed / higherPerLower, owes: -higherPerLower}
}

// candidates returns the highest level that can serve a worker, and the lower one whose turn is next. Either may be nil.
func (r *roundRobin) candidates(worker *Worker, now time.Time) (highest, lower *level) {
	for _, l := range r.levels {
		switch {
		case !l.seek(r.state, worker, now):
		case highest == nil:
			highest = l
		case l.priority < r.lastLower:
			return highest, l
		case lower == nil:
			lower = l
		}
	}
	return highest, lower
}

// seek brings to the front the first window that can serve a worker, and reports whether there is one.
func (l *level) seek(s state, worker *Worker, now time.Time) bool {
	for range len(l.windows) {
		switch w := l.windows[0]; {
		case w.counts[s] == 0:
			w.listed[s] = false
			l.windows[0], l.windows = nil, l.windows[1:]
		case w.serving(now) && worker.Subscribes(w):
			return true
		default:
			l.rotate()
		}
	}
	return false
}

// rotate sends the first window to the back, and returns it.
func (l *level) rotate() *Window {
	w := l.windows[0]
	l.windows[0] = nil
	l.windows = append(l.windows[1:], w)
	return w
}

// SetPriority sets the priority of the window's records. Higher goes first.
func (w *Window) SetPriority(priority int32) {
	if w.priority == priority {
		return
	}
	w.priority = priority
	for _, turns := range []*roundRobin{&w.queue.ready, &w.queue.suspects} {
		if w.listed[turns.state] {
			turns.remove(w)
			turns.add(w)
		}
	}
}

// AwaitRecords keeps windows of lower priorities from granting until EndAwait or a deadline. It is for a window whose
// partition may have a backlog that it has yet to read.
func (w *Window) AwaitRecords(deadline time.Time) { w.queue.awaited[w] = deadline }

// EndAwait undoes AwaitRecords.
func (w *Window) EndAwait() { delete(w.queue.awaited, w) }

func (q *Queue) endOverdueAwaits(now time.Time) {
	maps.DeleteFunc(q.awaited, func(w *Window, deadline time.Time) bool { return w.closed || !now.Before(deadline) })
}

// awaitedPriority returns the highest priority of the windows whose records a worker waits for, or 0.
func (q *Queue) awaitedPriority(worker *Worker) (priority int32) {
	for w := range q.awaited {
		if w.priority > priority && worker.Subscribes(w) {
			priority = w.priority
		}
	}
	return priority
}
