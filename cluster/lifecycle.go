package cluster

import (
	"context"
	"log/slog"
	"sync"
)

// A lifecycle has a node's goroutines, and the signals that it is ready, has failed or should stop.
type lifecycle struct {
	logger *slog.Logger

	ctx   context.Context // ends when the node closes
	stop  context.CancelFunc
	tasks sync.WaitGroup

	ready     chan struct{}
	failed    chan error
	dismissed chan struct{}
	dismissal sync.Once
}

func newLifecycle(logger *slog.Logger) *lifecycle {
	l := &lifecycle{logger: logger, ready: make(chan struct{}), failed: make(chan error, 1), dismissed: make(chan struct{})}
	l.ctx, l.stop = context.WithCancel(context.Background())
	return l
}

// fail delivers err through Failed, unless an earlier error is still waiting there. It never blocks.
func (l *lifecycle) fail(err error) {
	select {
	case l.failed <- err:
	default:
	}
}

// dismiss tells the node's owner to shut it down: it logs why, and closes the Dismissed channel. Only the first call
// has an effect.
func (l *lifecycle) dismiss(why string) {
	l.dismissal.Do(func() {
		l.logger.Info(why)
		close(l.dismissed)
	})
}

// Ready is closed once the node is in its cluster, and its replicas have caught up.
func (l *lifecycle) Ready() <-chan struct{} { return l.ready }

// Failed delivers an error if the node cannot continue, for example because it can no longer write the catalog.
func (l *lifecycle) Failed() <-chan error { return l.failed }

// Dismissed is closed when the node has been asked to stop, or has been removed.
func (l *lifecycle) Dismissed() <-chan struct{} { return l.dismissed }
