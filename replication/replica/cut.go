package replica

import (
	"context"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/multiraft"
)

// Cut writes a cut to the log, because its topic has grown to a number of partitions. No batch that was partitioned by
// a lower count is stored after the cut. If the log has that cut already, Cut returns it, so it is safe to repeat. The
// cluster must be at feature level 2.
func (r *Replica) Cut(ctx context.Context, partitions int32) (*stored.LogCut, error) {
	err := multiraft.Wait(ctx, func(done func(error)) error { return r.proposeCut(partitions, done) })
	if err != nil {
		return nil, err
	}
	return r.LatestCut(), nil
}

func (r *Replica) proposeCut(partitions int32, done func(error)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leader == nil {
		return r.NotLeader()
	}
	if partitions <= r.leader.cutPartitions { // The cut may not be committed yet, so wait for all earlier proposals.
		return r.Propose(r.leader.term, nil, done)
	}
	if err := r.proposeControl(&stored.Control{CutPartitions: partitions}, done); err != nil {
		return err
	}
	r.leader.cutPartitions = partitions
	return nil
}

// LatestCut returns the latest cut that this replica has applied, or nil. It is at least as late as any cut that comes
// before a record which the replica has served.
func (r *Replica) LatestCut() *stored.LogCut {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.cut
}

// checkNotCut fails if the log has a cut that a batch with this partition count belongs before. The cut may never be
// committed, so the error only asks for another try. mu must be held.
func (r *Replica) checkNotCut(partitionedBy int32) error {
	if partitionedBy != 0 && partitionedBy < r.leader.cutPartitions {
		return errs.Unavailable.New("topic %q is gaining partitions; try again", r.topic)
	}
	return nil
}
