package coordinator

import (
	"context"
	"maps"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
)

// Reconcile moves the groups back to the ends of the logs that a recovery has truncated. See consumergroup.Reconcile.
func (c *Coordinator) Reconcile(ctx context.Context) error {
	_, err := cluster.Query(ctx, c.leader, groupAPI.Mend, new(peerpb.Empty))
	return err
}

// ReconcileAhead is Reconcile for use before some partitions are recovered. ends has the offset that each of those
// partitions will continue from, by log.
func (c *Coordinator) ReconcileAhead(ctx context.Context, ends map[string]int64) error {
	req := &peerpb.RecoveredEnds{Offsets: ends}
	_, err := cluster.Query(ctx, c.leader, groupAPI.MendAhead, req)
	return err
}

// Mend and MendAhead are the protocol's names for Reconcile and ReconcileAhead.
func (s service) Mend(ctx context.Context, _ *peerpb.Empty) (*peerpb.Empty, error) {
	return s.MendAhead(ctx, nil)
}

func (s service) MendAhead(ctx context.Context, recovered *peerpb.RecoveredEnds) (*peerpb.Empty, error) {
	c := s.coordinator
	lead, err := c.current()
	if err != nil {
		return nil, err
	}
	// Ending the leadership stops the groups while the ends are read. So a group can be past an end only because the
	// log has lost records.
	c.mu.Lock()
	leading := c.leadership == lead
	c.endLeadershipLocked(lead)
	c.mu.Unlock()
	if !leading {
		return nil, errNoCoordinator
	}
	defer lead.term.StepDown(lead.term.Number)
	ends, err := c.node.Ends(ctx)
	if err != nil {
		return nil, err
	}
	maps.Copy(ends, recovered.GetOffsets())
	c.mu.Lock()
	result, err := lead.machine.Step(lead.now(), consumergroup.Reconcile{ProducerID: newProducerID, End: func(topicID string, partition int32) (int64, bool) {
		end, known := ends[stored.Log(topicID, partition)]
		return end, known
	}})
	c.mu.Unlock()
	if err != nil {
		return nil, err
	}
	committed := make(chan error, 1) // The effects are dropped: the next leadership works them out when it loads.
	if err := lead.term.Commit(result.Changes, func(err error) { committed <- err }); err != nil {
		return nil, err
	}
	return new(peerpb.Empty), <-committed
}
