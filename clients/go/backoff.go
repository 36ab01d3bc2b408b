package arus

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	minBackoff = 20 * time.Millisecond
	maxBackoff = 2 * time.Second
)

// A backoff spaces out retries. Its waits double, and are jittered so that
// clients that failed together do not come back together. The zero value is ready.
type backoff struct{ ceiling time.Duration }

func (b *backoff) next() time.Duration {
	b.ceiling = min(max(2*b.ceiling, minBackoff), maxBackoff)
	return b.ceiling/2 + rand.N(b.ceiling/2)
}

// wait sleeps for the next wait, and reports whether ctx outlived it.
func (b *backoff) wait(ctx context.Context) bool {
	select {
	case <-time.After(b.next()):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// resetAfter starts over if a stream that opened at that time has lasted. One
// that keeps failing as soon as it opens is retried ever more slowly.
func (b *backoff) resetAfter(opened time.Time) {
	if time.Since(opened) > maxBackoff {
		*b = backoff{}
	}
}

// A signal wakes one goroutine, which then looks at the state. Raising it never blocks.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
