package queue

import (
	"time"

	"github.com/arusmq/arus/internal/stored"
)

// A state is what a record waits for.
type state uint8

const (
	settled       state = iota // nothing: no window has it
	withdrawn                  // its worker to let go of it; it is settled already, but its key still waits
	unread                     // its key to be read again, after a change of coordinator
	blocked                    // an earlier record of its key
	ready                      // a worker
	suspected                  // a worker that holds nothing
	held                       // its worker's word
	waiting                    // its next attempt
	deadLettering              // its dead letter to be stored
	states
)

// A stateCounts counts unsettled records by state.
type stateCounts [states]int

func (c *stateCounts) total() (n int) {
	for _, count := range c[unread:] {
		n += count
	}
	return n
}

// A Record is one that has been read and not settled.
type Record struct {
	window          *Window
	offset          int64
	key             uint64 // a hash; 0 for none
	size            int32
	state           state
	read            bool // its key and size are known
	suspect         bool
	hasSavedFailure bool            // Pebble has a trouble for it, or is about to
	failure         *stored.Trouble // nil until it fails; replaced, never changed

	ahead, behind *Record // in its key's line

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

// FailureState returns how it has failed, or nil.
func (r *Record) FailureState() *stored.Trouble { return r.failure }

// Failures returns how often it has.
func (r *Record) Failures() int32 { return r.failure.GetFailures() }

// Withdrawn reports whether the record is settled, and only waits for its worker to let go of it.
func (r *Record) Withdrawn() bool { return r.state == withdrawn }

// GivenUp reports whether the record is being dead-lettered, or has been.
func (r *Record) GivenUp() bool { return r.failure.GetIntent() != 0 }

// Settle is done with the record, and lets the next of its key go.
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

// Withdraw settles the record without its worker's word. If a worker holds it, the next
// of its key waits until that worker lets go, so that the key is never in two hands.
func (r *Record) Withdraw() {
	switch r.state {
	case withdrawn:
	case held:
		r.window.remove(r)
		r.window.withdrawn[r.offset] = r
		r.setState(withdrawn)
	default:
		r.Settle()
	}
}

// Reject has the record wait for its dead letter, which trouble names. A worker that holds it goes on holding it.
func (r *Record) Reject(failure *stored.Trouble) {
	r.failure = failure
	r.saveFailure()
	r.window.markChanged()
	if r.holder == nil {
		r.updateState()
	}
}

// Fail takes the record from its worker. It waits as trouble says, and so does its key.
func (r *Record) Fail(failure *stored.Trouble) {
	r.failure, r.suspect = failure, failure.GetSuspect()
	r.saveFailure()
	r.Return()
}

// FailUnsaved is Fail for a record that is being dead-lettered, when the caller stores that fact itself.
func (r *Record) FailUnsaved(failure *stored.Trouble) {
	r.failure = failure
	r.Return()
}

func (r *Record) saveFailure() {
	r.hasSavedFailure = true
	r.window.noteFailure(r.offset, r.failure)
}

// Suspect takes the record from its worker, to be delivered alone.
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

// updateState puts a record that nobody holds in the state that it should have.
func (r *Record) updateState() {
	switch {
	case r.GivenUp():
		r.setState(deadLettering)
	case !r.read:
		r.setState(unread)
	case r.ahead != nil:
		r.setState(blocked)
	case r.failure.GetDueMs() != 0:
		r.setState(waiting)
		r.window.queue.waiting.put(r.failure.GetDueMs(), r)
	default:
		r.makeAvailable()
	}
}

// makeAvailable lets the record be handed out.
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
	w.counts[r.state]--
	w.queue.counts[r.state]--
	r.state = next
	w.counts[next]++
	w.queue.counts[next]++
	w.markChanged()
}
