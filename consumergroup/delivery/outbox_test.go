package delivery

import (
	"errors"
	"slices"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// queuedBytes is a Memory that counts what is charged for events.
type queuedBytes struct {
	unlimited
	bytes int64
}

func (q *queuedBytes) Queue(bytes int64) { q.bytes += bytes }

func TestAnOutboxKeepsItsOrderAndChargesEachEvent(t *testing.T) {
	memory := new(queuedBytes)
	o := newOutbox(memory, func(cause error) { t.Fatalf("the session ended: %v", cause) })
	first, second, third := new(arusv1.Event), new(arusv1.Event), new(arusv1.Event)
	o.put(second)
	o.put(third)
	o.putFirst(first)
	if !takeWakeUp(&o) {
		t.Error("the send loop was not woken")
	}
	if !slices.Equal(o.take(), []*arusv1.Event{first, second, third}) {
		t.Error("the events are out of order")
	}
	if left := o.take(); len(left) > 0 {
		t.Errorf("%d events were taken twice", len(left))
	}
	if memory.bytes != 3*eventCost {
		t.Errorf("%d bytes are charged, want %d", memory.bytes, 3*eventCost)
	}
}

func TestAFullOutboxEndsItsSession(t *testing.T) {
	var ended error
	o := newOutbox(unlimited{}, func(cause error) { ended = cause })
	event := new(arusv1.Event)
	for range maxOutbox {
		o.put(event)
	}
	if ended != nil {
		t.Fatalf("within the bound: %v", ended)
	}
	o.put(event)
	if !errors.Is(ended, errs.LimitExceeded) || len(o.take()) != maxOutbox {
		t.Fatalf("one event over the bound must be dropped with %v; got %v", errs.LimitExceeded, ended)
	}
}
