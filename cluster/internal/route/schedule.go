package route

import (
	"context"

	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/replica"
)

// ListScheduled returns a page of the partition's scheduled records. It sets the query's log.
func (p *Partition) ListScheduled(ctx context.Context, query *peerpb.ScheduleQuery) (*peerpb.SchedulePage, error) {
	query.Log = p.log
	return Query(ctx, p.leader, replicaAPI.ListScheduled, query)
}

// CancelScheduled is ListScheduled that also cancels the page's records.
func (p *Partition) CancelScheduled(ctx context.Context, query *peerpb.ScheduleQuery) (*peerpb.SchedulePage, error) {
	query.Log = p.log
	return Mutate(ctx, p.leader, replicaAPI.CancelScheduled, query)
}

func (s service) ListScheduled(ctx context.Context, query *peerpb.ScheduleQuery) (*peerpb.SchedulePage, error) {
	return withReplica(s, query.GetLog(), func(r *replica.Replica) (*peerpb.SchedulePage, error) {
		return r.Scheduling().List(ctx, query)
	})
}

func (s service) CancelScheduled(ctx context.Context, query *peerpb.ScheduleQuery) (*peerpb.SchedulePage, error) {
	return withReplica(s, query.GetLog(), func(r *replica.Replica) (*peerpb.SchedulePage, error) {
		return r.Scheduling().Cancel(ctx, query)
	})
}
