package route

import (
	"context"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/replica"
)

// Compact has every replica compact the records before an offset, or those of them that are old enough. It returns how far
// they will, and does not wait for the work.
func (p *Partition) Compact(ctx context.Context, below int64) (int64, error) {
	res, err := Query(ctx, p.leader, replicaAPI.Compact, &peerpb.LogPosition{Log: p.log, Offset: below})
	return res.GetOffset(), err
}

// Erase has every replica erase some records. It returns a point at or after that of its entry, and does not wait for the work.
func (p *Partition) Erase(ctx context.Context, erasure *stored.Erasure) (*stored.Point, error) {
	return Query(ctx, p.leader, replicaAPI.Erase, &peerpb.EraseRequest{Log: p.log, Erasure: erasure})
}

// Erased returns the point of the latest erasure that the catalog has, or nil. Records that were read before it changed may have
// been erased.
func (p *Partition) Erased() *stored.Point { return p.router.Catalog.Erased(p.log) }

func (s service) Compact(ctx context.Context, at *peerpb.LogPosition) (*peerpb.LogPosition, error) {
	return withReplica(s, at.GetLog(), func(r *replica.Replica) (*peerpb.LogPosition, error) {
		below, err := r.Compact(ctx, at.GetOffset(), s.router.Replicas.ExpiryTime)
		return &peerpb.LogPosition{Offset: below}, err
	})
}

func (s service) Erase(ctx context.Context, req *peerpb.EraseRequest) (*stored.Point, error) {
	return withReplica(s, req.GetLog(), func(r *replica.Replica) (*stored.Point, error) { return r.Erase(ctx, req.GetErasure()) })
}
