package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"
)

var errInterrupted = errors.New("interrupted")

// interrupts catches Ctrl-C and SIGTERM, for a command that has something to finish. The first signal cancels stop,
// which asks the command to finish cleanly. The second cancels abort, which asks it not to wait. A third kills the
// process.
func interrupts(parent context.Context) (stop, abort context.Context, release func()) {
	abort, cancelAbort := context.WithCancelCause(parent)
	stop, cancelStop := context.WithCancelCause(abort)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		defer signal.Stop(signals)
		for _, cancel := range []context.CancelCauseFunc{cancelStop, cancelAbort} {
			select {
			case <-signals:
				cancel(errInterrupted)
			case <-abort.Done():
			}
		}
	}()
	return stop, abort, func() { cancelAbort(nil) }
}

// untilEnd returns a context that also ends when r does. It reads r for as long as the process lives.
func untilEnd(parent context.Context, r io.Reader) context.Context {
	ctx, cancel := context.WithCancel(parent)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, r) // An error is an end too.
	}()
	return ctx
}

// surviveBrokenPipe makes a write to a closed stdout fail with EPIPE instead of ending the process. It catches SIGPIPE
// and does not ignore it, because child processes would inherit an ignored signal.
func surviveBrokenPipe() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }
