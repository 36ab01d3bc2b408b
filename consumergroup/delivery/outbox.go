package delivery

import (
	"context"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// maxOutbox bounds the events that wait for a client which does not read.
const maxOutbox = 1 << 18

// An outbox holds a session's events until its send loop takes them, and charges them to the
// session's memory. Every method but wakeSender needs the session's lock.
type outbox struct {
	memory Memory
	end    context.CancelCauseFunc // ends the session
	wake   chan struct{}           // tells the send loop that there may be something to send
	events []*arusv1.Event
}

func newOutbox(memory Memory, end context.CancelCauseFunc) outbox {
	return outbox{memory: memory, end: end, wake: make(chan struct{}, 1)}
}

// put queues an event and wakes the send loop. If the outbox is full, it ends the session instead.
func (o *outbox) put(event *arusv1.Event) {
	if len(o.events) >= maxOutbox {
		o.end(errs.LimitExceeded.New("the client has left %d events unread; it must keep reading its stream", maxOutbox))
		return
	}
	o.events = append(o.events, event)
	o.memory.Queue(eventCost)
	o.wakeSender()
}

// putFirst queues an event ahead of all others. It is for use before the send loop has started.
func (o *outbox) putFirst(event *arusv1.Event) {
	o.events = append([]*arusv1.Event{event}, o.events...)
	o.memory.Queue(eventCost)
}

// take empties the outbox. The events stay charged to the session's memory until the caller has sent them.
func (o *outbox) take() []*arusv1.Event {
	events := o.events
	o.events = nil
	return events
}

// wakeSender makes the send loop look for work. It never blocks.
func (o *outbox) wakeSender() {
	select {
	case o.wake <- struct{}{}:
	default:
	}
}
