package server

import (
	"sync/atomic"
	"time"

	"github.com/arusmq/arus/internal/errs"
)

// A connection over the limit stays open for refusalTime, so that its calls can be refused with a reason. If more than
// maxRefused are over the limit, it is closed at once.
const (
	refusalTime = 2 * time.Second
	maxRefused  = 256
)

// A connectionLimit counts clients' connections, of every protocol.
type connectionLimit struct {
	max  int64
	open atomic.Int64
}

// add counts a new connection, and returns by how many the count now exceeds the limit.
func (l *connectionLimit) add() (excess int64) { return l.open.Add(1) - l.max }

func (l *connectionLimit) remove() { l.open.Add(-1) }

// refusal returns the error for a connection that is over the limit.
func (l *connectionLimit) refusal() error {
	return errs.Overloaded.New("the broker has %d connections, which is its limit; try again, or raise --max-connections", l.max)
}

// graceOver returns how long a connection that exceeds the limit may stay open.
func graceOver(excess int64) time.Duration {
	if excess > maxRefused {
		return 0
	}
	return refusalTime
}
