package cluster

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/arusmq/arus/cluster/internal/replicamanager"
	"github.com/arusmq/arus/replication/peerpb"
)

const (
	// expiredPerCall bounds the partitions in one call of an ExpiryApprover.
	expiredPerCall = 10_000
	// expiryTimeout bounds the duration of one call of an ExpiryApprover.
	expiryTimeout = 10 * time.Second
	// expiryWarningInterval is how long approval must keep failing before a warning is logged, and the pause between
	// warnings.
	expiryWarningInterval = time.Minute
)

// An ExpiryApprover returns, for each partition, the offset before which its expired records may be removed.
type ExpiryApprover func(context.Context, []*peerpb.Expired) ([]int64, error)

// An expirer removes records by age from the partitions that this broker leads. It removes only the records that its
// ExpiryApprover allows, and nothing if approval fails. It does not ask for approval while no record has expired.
type expirer struct {
	replicas *replicamanager.Manager
	logger   *slog.Logger

	approve ExpiryApprover
	found   chan []*peerpb.Expired // holds the latest list until it is processed
}

func newExpirer(replicas *replicamanager.Manager, logger *slog.Logger) *expirer {
	return &expirer{replicas: replicas, logger: logger, found: make(chan []*peerpb.Expired, 1)}
}

// ApproveExpiryWith sets the function that must approve before records are removed by age. Call it before Start.
// Without it, no record is removed by age.
func (n *Node) ApproveExpiryWith(approve ExpiryApprover) { n.expirer.approve = approve }

// offer replaces the list that waits to be processed. It never blocks, provided that only one goroutine calls it.
func (e *expirer) offer(expired []*peerpb.Expired) {
	select {
	case <-e.found:
	default:
	}
	if len(expired) > 0 && e.approve != nil {
		e.found <- expired
	}
}

// expire processes the offered lists until ctx ends. It runs in its own goroutine because approval may wait for the
// group coordinator.
func (e *expirer) expire(ctx context.Context) {
	var failingSince time.Time
	for {
		var expired []*peerpb.Expired
		select {
		case expired = <-e.found:
		case <-ctx.Done():
			return
		}
		err := e.removeApproved(ctx, expired)
		switch {
		case err == nil:
			failingSince = time.Time{}
		case failingSince.IsZero():
			failingSince = time.Now()
		case time.Since(failingSince) > expiryWarningInterval && ctx.Err() == nil:
			e.logger.Warn("expired records are kept until the groups' coordinator says that no queue needs them", "error", err)
			failingSince = time.Now()
		}
	}
}

func (e *expirer) removeApproved(ctx context.Context, expired []*peerpb.Expired) error {
	for some := range slices.Chunk(expired, expiredPerCall) {
		asking, cancel := context.WithTimeout(ctx, expiryTimeout)
		offsets, err := e.approve(asking, some)
		cancel()
		if err != nil {
			return err
		}
		for i, offset := range offsets {
			if r, err := e.replicas.Replica(some[i].GetLog()); err == nil {
				r.BeginTrim(offset)
			}
		}
	}
	return nil
}
