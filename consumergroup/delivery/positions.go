package delivery

import (
	"sync"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// A positionReporter tells a client how far its cursors have got, when they have skipped filtered or
// removed records and the deliveries therefore do not show it. Its methods need the session's lock.
type positionReporter struct {
	mu     *sync.Mutex // the session's, for the timer
	outbox *outbox

	unreported []*cursor // cursors that have skipped records since their last delivery or report
	timer      *time.Timer
	due        bool // the send loop is to call report
}

// noteSkipped schedules a report of a cursor's position, if its filter has skipped records after the last one sent. The
// report waits for a heartbeat interval, so that a reader with a narrow filter is not flooded with reports on a busy
// topic. But the first time that the cursor reaches the partition's end it is reported at once, for readers that stop
// there.
func (r *positionReporter) noteSkipped(c *cursor, atEnd bool) {
	if c.next > c.shown && !c.unreported {
		c.unreported, r.unreported = true, append(r.unreported, c)
	}
	switch {
	case c.unreported && atEnd && !c.caughtUp:
		r.markDue()
	case c.unreported && r.timer == nil:
		r.timer = time.AfterFunc(HeartbeatInterval, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.timer = nil
			r.markDue()
		})
	}
	c.caughtUp = c.caughtUp || atEnd
}

func (r *positionReporter) markDue() {
	r.due = true
	r.outbox.wakeSender()
}

// report queues a heartbeat with the positions that are due. Only Run's goroutine
// calls it, between turns, so no record from before a position is still to be sent.
func (r *positionReporter) report() {
	beat := new(arusv1.Heartbeat)
	for _, c := range r.unreported {
		c.unreported = false
		if c.phase != dropped && c.next > c.shown {
			c.shown, beat.Positions = c.next, append(beat.Positions, &arusv1.Cursor{Epoch: uint64(c.epoch), Offset: c.next})
		}
	}
	r.unreported, r.due = nil, false
	if len(beat.Positions) > 0 {
		r.outbox.put(&arusv1.Event{Kind: &arusv1.Event_Heartbeat{Heartbeat: beat}})
	}
}

// stop cancels the timer of a session that has ended.
func (r *positionReporter) stop() {
	if r.timer != nil {
		r.timer.Stop()
	}
}
