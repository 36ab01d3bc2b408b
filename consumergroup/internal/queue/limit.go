package queue

import "time"

// A window has a limit on its records, so that a queue reads only a little ahead of its workers. Records that cannot be
// granted soon are set aside: they do not count toward that limit, so they keep no other key waiting. Those are
//   - the records that wait for a retry, and those behind them in their key queues;
//   - the records behind a slow key's first.
//
// What is set aside takes memory from a Budget. Once a queue's share of that is used up, all its records count again.

// About how many bytes of memory some things take.
const (
	waitingRecordCost = 384 // not counting its error
	pageCost          = 96
)

// slowKeyPeriod is how often a queue looks for slow keys.
const slowKeyPeriod = 500 * time.Millisecond

// A Budget is the memory that all queues share for the records that they set aside.
type Budget struct {
	// Bytes is its size.
	Bytes int64
	used  int64
}

// withinBudget reports whether the queue may set more records aside. It may use as much as is still free, so that one
// queue never takes all of the budget from the others.
func (q *Queue) withinBudget() bool { return q.charged < q.budget.Bytes-q.budget.used }

// updateCharge takes from the budget, or returns to it, the change in the window's memory.
func (w *Window) updateCharge() {
	change := w.waitingBytes + w.followerBytes + pageCost*int64(len(w.pages)) - w.charged
	w.charged += change
	w.queue.charged += change
	w.queue.budget.used += change
}

// Room returns how many more records the window may read, or read again, if its limit is most.
func (w *Window) Room(most int) int {
	counted := w.counts.total() - w.counts[unread]
	if w.queue.withinBudget() {
		counted -= w.counts[waiting] + w.followersAside
	}
	return max(0, most-max(0, counted))
}

// setAside sets a key's followers aside, for as long as it has any. f may be nil.
func (w *Window) setAside(f *followers) {
	if f != nil && !f.aside {
		f.aside = true
		w.followersAside += f.count
	}
}

// SetAsideSlowKeys looks at the windows that are at least half full, though they have nothing for a worker that has room.
// A key is slow there if its first record was read before the previous look. most is each window's limit.
func (q *Queue) SetAsideSlowKeys(most int, now time.Time) {
	if now.Before(q.nextSlowCheck) {
		return
	}
	q.nextSlowCheck = now.Add(slowKeyPeriod)
	for _, w := range q.windows {
		if w.Room(most) <= most/2 && w.counts[ready] == 0 && len(q.idle) > 0 {
			for _, head := range w.heads {
				if head.offset < w.slowBefore {
					w.setAside(head.followers)
				}
			}
		}
		if w.Unsettled() >= most/2 { // It may have room now, either from the above or because the budget has more.
			w.markChanged()
		}
		w.slowBefore = w.readUpTo
	}
}
