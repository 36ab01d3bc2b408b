package coordinator

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/internal/ctxtime"
	"github.com/arusmq/arus/transactions"
)

const (
	// markerWait is how long a call waits for a transaction's markers. They take longer only if a partition has no leader.
	markerWait = 3 * time.Second
	// maxMarkerPause is the longest wait before the markers that failed are tried again.
	maxMarkerPause = time.Second
	// markerWarning is how long markers must keep failing before that is logged.
	markerWarning = 30 * time.Second
)

// beginEndings starts to write the markers of transactions whose decisions are durable. A producer has one such transaction
// at a time, which bounds the goroutines.
func (lead *leadership) beginEndings(endings []transactions.Ending) {
	for _, e := range endings {
		lead.coordinator.tasks.Go(func() {
			if lead.writeMarkers(e) {
				lead.finish(e)
			}
		})
	}
}

// writeMarkers gives each participant its marker, and keeps trying those that fail. It returns false if the leadership ends first.
func (lead *leadership) writeMarkers(e transactions.Ending) bool {
	c := lead.coordinator
	var writes []func(context.Context) error
	for _, group := range e.Groups {
		writes = append(writes, func(context.Context) error { return c.groups.EndTransaction(lead.term.Number, group, e.Marker) })
	}
	for _, log := range e.Logs {
		writes = append(writes, func(ctx context.Context) error { return c.node.WriteMarker(ctx, log, e.Marker) })
	}
	began, warned := time.Now(), false
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, maxMarkerPause) {
		failures := make([]error, len(writes))
		_ = cluster.ForEach(lead.ctx, len(writes), func(ctx context.Context, i int) error {
			failures[i] = writes[i](ctx)
			if failures[i] == nil {
				writes[i] = nil
			}
			return nil // One participant's failure must not cancel the others' markers.
		})
		writes = slices.DeleteFunc(writes, func(write func(context.Context) error) bool { return write == nil })
		if len(writes) == 0 {
			return true
		}
		if !ctxtime.Sleep(lead.ctx, pause) {
			return false
		}
		if !warned && time.Since(began) > markerWarning {
			warned = true
			cause := failures[slices.IndexFunc(failures, func(err error) bool { return err != nil })]
			c.logger.Warn("a transaction has ended, and cannot tell all of its partitions and groups; trying again",
				"producer", e.Marker.GetTransaction().GetProducer(), "left", len(writes), "error", cause)
		}
	}
}

// finish tells the machine and the waiting calls that a transaction's markers are written. It need not wait for that to be
// durable: a coordinator that does not know it only writes the markers again, which is harmless.
func (lead *leadership) finish(e transactions.Ending) {
	t := e.Marker.GetTransaction()
	_, _ = lead.decide(func(m *transactions.Machine) (transactions.Result, error) {
		if finished := lead.finished[t.GetProducer()]; finished != nil {
			close(finished)
			delete(lead.finished, t.GetProducer())
		}
		return m.Step(lead.now(), transactions.Finish{Transaction: t})
	}, func(error) {})
}

// awaitMarkers waits for the markers of a name's last transaction, for markerWait at most. It reports whether they are written.
func (lead *leadership) awaitMarkers(ctx context.Context, name string) bool {
	c := lead.coordinator
	c.mu.Lock()
	if !lead.machine.IsEnding(name) {
		c.mu.Unlock()
		return true
	}
	if lead.finished[name] == nil {
		lead.finished[name] = make(chan struct{})
	}
	finished := lead.finished[name]
	c.mu.Unlock()

	timeout := time.NewTimer(markerWait)
	defer timeout.Stop()
	select {
	case <-finished:
		return true
	case <-timeout.C:
	case <-ctx.Done():
	case <-lead.ctx.Done():
	}
	return false
}

// runAfterMarkers is run for a command that adds participants to a name's transaction. It waits if the last one is still ending.
func (lead *leadership) runAfterMarkers(ctx context.Context, name string, command transactions.Command) error {
	err := lead.run(command)
	if errors.Is(err, transactions.ErrEnding) && lead.awaitMarkers(ctx, name) {
		return lead.run(command)
	}
	return err
}
