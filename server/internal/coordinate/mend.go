package coordinate

import (
	"context"

	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/internal/peerpb"
	"github.com/arusmq/arus/internal/peerpb/peerpbconnect"
	"github.com/arusmq/arus/internal/stored"
)

// Mend brings the groups into line with what a recovery has left of the logs.
func (c *Coordinator) Mend(ctx context.Context) error {
	return c.atCoordinator(ctx, peerpbconnect.GroupServiceClient.Mend, service.Mend)
}

func (s service) Mend(ctx context.Context, _ *peerpb.Empty) (*peerpb.Empty, error) {
	c := s.coordinator
	r, err := c.current()
	if err != nil {
		return nil, err
	}
	ends, err := c.node.Ends(ctx)
	if err != nil {
		return nil, err
	}
	mend := consumergroup.Mend{ProducerID: newProducerID, End: func(topicID string, partition int32) (int64, bool) {
		end, known := ends[stored.Log(topicID, partition)]
		return end, known
	}}
	defer r.term.StepDown(r.term.Number)
	return new(peerpb.Empty), c.await(r, func(m *consumergroup.Machine) (consumergroup.Result, error) {
		defer c.abdicateLocked(r)
		result, err := stepping(mend)(m)
		return consumergroup.Result{Changes: result.Changes}, err // The next reign works out the effects.
	})
}
