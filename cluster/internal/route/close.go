package route

import (
	"context"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/replica"
)

// CloseProducers frees the state that the partition keeps to detect these producers' duplicates. The cluster must be at
// feature level 2.
func (p *Partition) CloseProducers(ctx context.Context, closed []*stored.ClosedProducer) error {
	_, err := Query(ctx, p.leader, replicaAPI.CloseProducers, &peerpb.CloseProducersRequest{Log: p.log, Producers: closed})
	return err
}

func (s service) CloseProducers(ctx context.Context, req *peerpb.CloseProducersRequest) (*peerpb.Empty, error) {
	return withReplica(s, req.GetLog(), func(r *replica.Replica) (*peerpb.Empty, error) {
		return new(peerpb.Empty), r.CloseProducers(ctx, req.GetProducers())
	})
}
