package budget

import (
	"sync/atomic"

	"github.com/arusmq/arus/internal/errs"
)

const (
	// SmallMessageBytes is the size up to which a message may exceed the limit of Requests; see Ceiling.
	SmallMessageBytes = 32 << 10
	// NewConnectionBytes is how much of a connection's first requests may do so.
	NewConnectionBytes = 1 << 20
)

// Requests counts the bytes of the messages that are being read or served, in every protocol. It is safe for concurrent
// use.
type Requests struct {
	Limit int64
	used  atomic.Int64
}

// Add adds bytes, which may be negative, and returns the total. The caller compares that with the Ceiling.
func (r *Requests) Add(bytes int64) (total int64) { return r.used.Add(bytes) }

// Ceiling returns the total up to which a message of some size is taken, from a connection that has asked for so much in
// all.
//
// Clients that retry at once would take all the room from clients that back off. So there is extra room for small
// messages, such as commits and acks, and for a connection's first messages.
func (r *Requests) Ceiling(size, asked int64) int64 {
	switch {
	case asked <= NewConnectionBytes:
		return r.Limit + r.Limit/2
	case size <= SmallMessageBytes:
		return r.Limit + r.Limit/4
	}
	return r.Limit
}

// Refusal returns the error for a request that is over the limit.
func (r *Requests) Refusal() error {
	return errs.Overloaded.New("the broker holds %d MiB of requests, which is its limit; try again, or raise --max-memory", r.Limit>>20)
}
