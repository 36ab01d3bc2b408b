package budget

import (
	"sync/atomic"

	"github.com/arusmq/arus/internal/errs"
)

// Requests counts the bytes of the messages that are being read or served, in every protocol. It is safe for concurrent
// use.
type Requests struct {
	Limit int64
	used  atomic.Int64
}

// Add adds bytes, which may be negative, and returns the total. The caller compares that with the limit.
func (r *Requests) Add(bytes int64) (total int64) { return r.used.Add(bytes) }

// Refusal returns the error for a request that is over the limit.
func (r *Requests) Refusal() error {
	return errs.Overloaded.New("the broker holds %d MiB of requests, which is its limit; try again, or raise --max-memory", r.Limit>>20)
}
