package replica

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/multiraft"
)

// CloseProducers frees the table entries of producers that will send nothing more, on every
// replica. It is harmless to repeat. The cluster must be at feature level 2.
func (r *Replica) CloseProducers(ctx context.Context, closed []*stored.ClosedProducer) error {
	control, err := proto.Marshal(&stored.Control{ClosedProducers: closed})
	if err != nil {
		return err
	}
	return multiraft.Wait(ctx, func(done func(error)) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.leader == nil {
			return r.NotLeader()
		}
		if err := r.propose(batch.NewControl(batch.Header{}, control), partitions.Ordinary, done); err != nil {
			return err
		}
		for _, c := range closed {
			r.leader.pending[c.GetId()] = &producer{closed: true}
		}
		return nil
	})
}

// appliedClose drops a pending producer once its close is in the producers' table. l may be nil.
func (l *leader) appliedClose(id uint64) {
	if l == nil {
		return
	}
	if p := l.pending[id]; p != nil && p.closed {
		delete(l.pending, id)
	}
}
