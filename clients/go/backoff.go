package arus

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/arusmq/arus/internal/ctxtime"
)

const (
	minBackoff = 20 * time.Millisecond
	maxBackoff = 2 * time.Second
	// steadyStream is how long a stream must last for its end to count as a new outage, which resets the backoff.
	steadyStream = 250 * time.Millisecond
)

// A backoff spaces out retries. Above minBackoff, each wait is at most a quarter of the total so far, so it adds little
// to an outage of any length. Waits are jittered, so that clients that failed together do not retry together. The zero
// value is ready for use.
type backoff struct {
	limit  time.Duration // the longest wait, if not maxBackoff
	waited time.Duration
}

func (b *backoff) next() time.Duration {
	ceiling := min(max(b.waited/4, minBackoff), cmp.Or(b.limit, maxBackoff))
	wait := ceiling/2 + rand.N(ceiling/2)
	b.waited += wait
	return wait
}

func (b *backoff) reset() { b.waited = 0 }

// wait sleeps for the next interval. It returns false if ctx has ended.
func (b *backoff) wait(ctx context.Context) bool { return ctxtime.Sleep(ctx, b.next()) }

// resetAfter resets the backoff if a stream lasted for steadyStream, or ended because its broker is draining. opened is
// when the stream opened, and end is the error that ended it. A stream that keeps failing as soon as it opens is
// retried more and more slowly.
func (b *backoff) resetAfter(opened time.Time, end error) {
	if time.Since(opened) > steadyStream || errors.Is(end, errDrainNotice) {
		b.reset()
	}
}

// waitAfter backs off between one stream and the next. It does not wait if the stream ended because its broker is
// draining, since then nothing has failed and another broker is ready.
func (b *backoff) waitAfter(ctx context.Context, opened time.Time, end error) {
	b.resetAfter(opened, end)
	if !errors.Is(end, errDrainNotice) {
		b.wait(ctx)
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
