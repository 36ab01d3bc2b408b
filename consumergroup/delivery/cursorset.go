package delivery

import (
	"slices"
	"sync"
	"time"

	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/internal/filter"
)

// A cursorSet is a session's cursors. It decides which may deliver, and in what order, from their phases, the
// flow-control windows and the suspect records (see suspects.go). Its methods need the session's lock.
type cursorSet struct {
	mu     *sync.Mutex // the session's, for the timers
	outbox *outbox     // to wake the send loop

	byEpoch         map[consumergroup.Epoch]*cursor
	byPartition     map[topicPartition]*cursor
	ready           []*cursor // the cursors that might have something to deliver, in turn
	window          window    // of the whole session
	partitionWindow int64     // the size of each cursor's window
	draining        bool      // the broker is shutting down, so nothing more is delivered
	suspects        suspects
}

func newCursorSet(mu *sync.Mutex, outbox *outbox, windowBytes, partitionWindowBytes int64) cursorSet {
	return cursorSet{
		mu:              mu,
		outbox:          outbox,
		byEpoch:         map[consumergroup.Epoch]*cursor{},
		byPartition:     map[topicPartition]*cursor{},
		window:          window{size: windowBytes},
		partitionWindow: partitionWindowBytes,
	}
}

// add begins an epoch. The new cursor replaces any earlier cursor of the partition, and is paused if the earlier cursor
// was paused.
func (cs *cursorSet) add(a consumergroup.Assignment, matcher filter.Any) {
	c := &cursor{
		topicPartition: topicPartition{a.Topic, a.Partition},
		epoch:          a.Epoch,
		topicID:        a.TopicID,
		filter:         matcher,
		limit:          a.Limit,
		shown:          a.Offset,
		window:         window{size: cs.partitionWindow},
		next:           a.Offset,
		delivered:      a.Offset,
		committed:      a.Committed,
	}
	if earlier := cs.byPartition[c.topicPartition]; earlier != nil {
		c.paused = earlier.paused
		cs.drop(earlier)
	}
	cs.byEpoch[c.epoch], cs.byPartition[c.topicPartition] = c, c
	cs.suspects.add(c, a)
	if a.Delay > 0 {
		cs.delay(c, a.Delay)
	} else {
		cs.enqueue(c)
	}
}

func (cs *cursorSet) drop(c *cursor) {
	c.phase = dropped
	cs.suspects.remove(c)
	if c.timer != nil {
		c.timer.Stop()
	}
	if c.unwatch != nil {
		c.unwatch()
	}
	delete(cs.byEpoch, c.epoch)
	delete(cs.byPartition, c.topicPartition)
	// While the session's window is closed, nothing takes cursors from the ready list. So remove dropped cursors here,
	// to keep the list bounded.
	if len(cs.ready) > 2*len(cs.byEpoch) {
		cs.ready = slices.DeleteFunc(cs.ready, func(c *cursor) bool { return c.phase == dropped })
	}
}

// delay holds back a flowing cursor for a while.
func (cs *cursorSet) delay(c *cursor, d time.Duration) {
	c.phase = waiting
	c.timer = time.AfterFunc(d, func() {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		if c.phase == waiting {
			c.phase = flowing
			cs.enqueue(c)
		}
	})
}

// flows reports whether c may deliver, leaving aside the session's window.
func (cs *cursorSet) flows(c *cursor) bool {
	return c.phase == flowing && !c.paused && c.window.open() && !c.atCut() && !cs.draining
}

// enqueue adds c to the ready list, if c is allowed to deliver. Call it after every change that might allow c to
// deliver.
func (cs *cursorSet) enqueue(c *cursor) {
	if !c.queued && cs.flows(c) {
		c.queued, cs.ready = true, append(cs.ready, c)
		cs.outbox.wakeSender()
	}
}

// setLimit changes how far c may deliver.
func (cs *cursorSet) setLimit(c *cursor, limit consumergroup.Limit) {
	c.limit = limit
	cs.enqueue(c)
	cs.wakeHeldBack()
}

// wakeHeldBack wakes the send loop if cursors are held back because of suspects, so that it tries them again.
func (cs *cursorSet) wakeHeldBack() {
	if len(cs.suspects.heldBack) > 0 {
		cs.outbox.wakeSender()
	}
}

// next takes the cursor whose turn it is from the ready list. It returns nil if none may deliver.
func (cs *cursorSet) next() *cursor {
	for len(cs.ready) > 0 && cs.window.open() {
		c := cs.ready[0]
		cs.ready[0], cs.ready = nil, cs.ready[1:]
		c.queued = false
		if cs.flows(c) && cs.suspects.admit(c, cs.byEpoch) {
			return c
		}
	}
	return nil
}

// credit returns bytes to the session's window, and to the window of the epoch's cursor if the session still has that
// epoch.
func (cs *cursorSet) credit(epoch consumergroup.Epoch, bytes int64) {
	cs.window.credit(bytes)
	if c := cs.byEpoch[epoch]; c != nil {
		c.window.credit(bytes)
		cs.enqueue(c)
	}
	cs.outbox.wakeSender()
}
