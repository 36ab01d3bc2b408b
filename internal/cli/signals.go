package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
)

var errInterrupted = errors.New("interrupted")

// interrupts catches Ctrl-C and SIGTERM, for a command that has something to
// finish. The first ends stop, which asks it to wind up; the second ends abort,
// which asks it not to wait; a third kills the process.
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

// surviveBrokenPipe makes a write to a closed stdout fail with EPIPE, where it
// would end the process. Unlike ignoring the signal, this does not pass to children.
func surviveBrokenPipe() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }
