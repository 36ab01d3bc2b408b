package multiraft

import (
	"slices"
	"testing"
)

// A callLog records the order in which waiters are called.
type callLog struct{ names []string }

func (c *callLog) waiter(name string) func(error) {
	return func(error) { c.names = append(c.names, name) }
}

// expect calls the waiters that are due, and fails unless they have just these names.
func (c *callLog) expect(t *testing.T, due []waiter, want ...string) {
	t.Helper()
	c.names = nil
	for _, w := range due {
		w.done(nil)
	}
	if !slices.Equal(c.names, want) {
		t.Fatalf("%q are due, not %q", c.names, want)
	}
}

func TestProposalsAreDueInOrderOnceApplied(t *testing.T) {
	var q proposalQueue
	var calls callLog
	q.add(11, calls.waiter("first"))
	q.add(11, calls.waiter("one with no frame"))
	q.add(12, calls.waiter("second"))
	calls.expect(t, q.takeDue(nil, 10))
	calls.expect(t, q.takeDue(nil, 11), "first", "one with no frame")
	calls.expect(t, q.takeDue(nil, 20), "second")
	calls.expect(t, q.takeDue(nil, 20))
}

func TestAReadIsDueOnlyOnceAnsweredAndApplied(t *testing.T) {
	var reads pendingReads
	var calls callLog
	reads.answer(1, 5) // It is from an earlier term.
	reads.add(2, calls.waiter("read"))
	calls.expect(t, reads.takeDue(nil, 11))
	reads.answer(2, 12)
	calls.expect(t, reads.takeDue(nil, 11))
	calls.expect(t, reads.takeDue(nil, 12), "read")
	reads.answer(2, 12) // A repeated request is answered twice.
	calls.expect(t, reads.takeDue(nil, 12))
}

func TestAWaiterForALowIndexDoesNotWaitBehindOneForAHighIndex(t *testing.T) {
	var waiters applyWaiters
	var calls callLog
	waiters.add(20, calls.waiter("high"))
	waiters.add(10, calls.waiter("low"))
	calls.expect(t, waiters.takeDue(nil, 19), "low")
	calls.expect(t, waiters.takeDue(nil, 20), "high")
}
