package route

import (
	"context"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/replica"
)

// WriteMarker ends a transaction in the partition. It is safe to repeat. The cluster must be at feature level 2.
func (p *Partition) WriteMarker(ctx context.Context, marker *stored.Marker) error {
	_, err := Query(ctx, p.leader, replicaAPI.WriteMarker, &peerpb.MarkerRequest{Log: p.log, Marker: marker})
	return err
}

func (s service) WriteMarker(ctx context.Context, req *peerpb.MarkerRequest) (*peerpb.Empty, error) {
	return withReplica(s, req.GetLog(), func(r *replica.Replica) (*peerpb.Empty, error) {
		return new(peerpb.Empty), r.WriteMarker(ctx, req.GetMarker())
	})
}
