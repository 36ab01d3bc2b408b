package queue

import (
	"time"

	"github.com/arusmq/arus/internal/stored"
)

// A state is where a record is in its life.
type state uint8

const (
	settled       state = iota // finished, and no longer in any window
	withdrawn                  // settled, but a worker still holds it, so the next record of its key still waits
	unread                     // its key is not known, as after a new coordinator has loaded it
	blocked                    // waits for an earlier record of its key
	ready                      // waits for a worker
	suspected                  // waits for a worker that holds nothing
	held                       // leased to a worker
	waiting                    // waits for its backoff to pass
	deadLettering              // waits for its dead letter to be stored
	committing                 // waits for the transaction that might ack it to end
	states
)

// stateCounts counts records by state.
type stateCounts [states]int

func (c *stateCounts) total() (n int) {
	for _, count := range c[unread:] {
		n += count
	}
	return n
}

// A Record is a record that the queue has read and not settled, and that is not packed.
type Record struct {
	window          *Window
	offset          int64
	key             uint64 // a hash; 0 for none
	size            int32
	state           state
	read            bool // it has its place in its key queue
	behind          bool // an earlier record of its key is still in that queue
	suspect         bool
	locked          bool // a transaction might ack it
	hasSavedFailure bool // Pebble has a failure state for it, or is about to
	inExpiryIndex   bool
	failure         *stored.FailureState // nil until it fails; replaced, never changed
	lifetime        Lifetime

	followers   *followers // the rest of its key queue, if it is the first there; or nil
	waitingCost int32      // the bytes that it takes from the budget while it waits for a retry

	holder       *Worker
	older, newer *Record // among its holder's leases
	leaseEnd     time.Duration
}

// Window returns the window that the record is from.
func (r *Record) Window() *Window { return r.window }

// Offset returns its offset.
func (r *Record) Offset() int64 { return r.offset }

// Holder returns the worker that holds it, or nil.
func (r *Record) Holder() *Worker { return r.holder }

// FailureState returns the record's failure state, or nil if it has never failed.
func (r *Record) FailureState() *stored.FailureState { return r.failure }

// Failures returns how many times the record has failed.
func (r *Record) Failures() int32 { return r.failure.GetFailures() }

// Withdrawn reports whether the record is settled but still held by a worker.
func (r *Record) Withdrawn() bool { return r.state == withdrawn }

// GivenUp reports whether the record is being dead-lettered, or has been.
func (r *Record) GivenUp() bool { return r.failure.GetIntent() != 0 }

// Lock keeps the record from being granted again until Unlock, because a transaction might ack it. The record must be held,
// or just loaded. A worker that holds it keeps holding it.
func (r *Record) Lock() { r.locked = true }

// Locked reports whether a transaction might ack the record.
func (r *Record) Locked() bool { return r.locked }

// Unlock undoes Lock.
func (r *Record) Unlock() {
	r.locked = false
	if r.state == committing {
		r.updateState()
	}
}

// Settle removes the record from the queue, and unblocks the next record of its key.
func (r *Record) Settle() {
	w := r.window
	switch r.state {
	case settled:
		return
	case withdrawn:
		delete(w.withdrawn, r.offset)
	default:
		w.remove(r)
	}
	r.releaseLease()
	r.setState(settled)
	if w.closed {
		w.removeIfEmpty()
	} else {
		w.leaveKeyQueue(r)
	}
}

// Withdraw settles the record without an ack. If a worker holds it, the next record of its key stays blocked until
// that worker acks, fails or returns it, so that two workers never process one key at once.
func (r *Record) Withdraw() {
	switch r.state {
	case withdrawn:
	case held:
		r.window.remove(r)
		r.window.withdrawn[r.offset] = r
		r.setState(withdrawn)
		if !r.read {
			r.window.unreadWithdrawn.put(r.offset, r)
		}
	default:
		r.Settle()
	}
}

// Reject marks the record as being dead-lettered, by the intent in failure. A worker that holds it keeps holding it.
func (r *Record) Reject(failure *stored.FailureState) {
	r.failure = failure
	r.saveFailure()
	r.window.markChanged()
	if r.holder == nil {
		r.updateState()
	}
}

// Fail takes the record from its worker. The record waits for the retry time or the dead letter in failure, and blocks
// its key meanwhile.
func (r *Record) Fail(failure *stored.FailureState) {
	r.failure, r.suspect = failure, failure.GetSuspect()
	r.saveFailure()
	r.Return()
}

// FailUnsaved is Fail without saving the failure state. It is for a record that is being dead-lettered, when the
// caller stores that fact itself.
func (r *Record) FailUnsaved(failure *stored.FailureState) {
	r.failure = failure
	r.Return()
}

// ReplaceFailure saves another failure state, which must differ only in its error.
func (r *Record) ReplaceFailure(failure *stored.FailureState) {
	r.failure = failure
	r.saveFailure()
}

func (r *Record) saveFailure() {
	r.hasSavedFailure = true
	r.window.noteFailure(r.offset, r.failure)
}

// Suspect takes the record from its worker, and marks it as a possible cause of a crash. It is then granted only to a
// worker that holds nothing else.
func (r *Record) Suspect() {
	r.suspect = true
	r.Return()
}

// Return takes the record from its worker, to be delivered again unless it is withdrawn.
func (r *Record) Return() {
	if r.state == withdrawn || r.state == settled {
		r.Settle()
		return
	}
	r.releaseLease()
	r.updateState()
}

func (r *Record) releaseLease() {
	if r.holder != nil {
		r.holder.drop(r)
	}
}

// updateState works out and sets the state of a record that no worker holds.
func (r *Record) updateState() {
	r.indexDeadline()
	switch {
	case r.GivenUp():
		r.setState(deadLettering)
	case !r.read:
		r.setState(unread)
	case r.behind:
		r.setState(blocked)
	case r.locked:
		r.setState(committing)
	case r.failure.GetDueMs() != 0:
		r.setState(waiting)
		r.window.queue.waiting.put(r.failure.GetDueMs(), r)
		r.window.setAside(r.followers)
	default:
		r.makeAvailable()
	}
}

// makeAvailable lets Dispatch grant the record.
func (r *Record) makeAvailable() {
	w, turns := r.window, &r.window.queue.ready
	if r.suspect {
		turns = &w.queue.suspects
	}
	r.setState(turns.state)
	w.heapOf(turns.state).put(r.offset, r)
	turns.add(w)
}

func (r *Record) setState(next state) {
	w := r.window
	if r.state == ready {
		w.readyBytes -= int64(r.size)
	}
	if next == ready {
		w.readyBytes += int64(r.size)
	}
	w.waitingBytes -= int64(r.waitingCost)
	r.waitingCost = 0
	if next == waiting {
		r.waitingCost = waitingRecordCost + int32(len(r.failure.GetLastError()))
		w.waitingBytes += int64(r.waitingCost)
	}
	w.count(r.state, -1)
	r.state = next
	w.count(next, 1)
}

// setItem gives the record its key and size, and works out its state unless a worker holds it.
func (r *Record) setItem(item Item) {
	if r.holder != nil { // The worker may have claimed the record before its size was known.
		r.holder.bytes += int64(item.Size - r.size)
	}
	r.key, r.size, r.read = item.Key, item.Size, true
	r.lifetime = item.Lifetime
	if r.holder == nil {
		r.updateState()
	}
}
