package connect

import (
	"context"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/server/internal/auth"
)

func (b brokerService) CloseProducers(ctx context.Context, req *arusv1.CloseProducersRequest) (*arusv1.CloseProducersResponse, error) {
	return new(arusv1.CloseProducersResponse), b.Producers.CloseProducers(ctx, req.GetProducers())
}

// mayCloseProducers fails unless the caller may produce to each topic that it names.
func mayCloseProducers(c *auth.Caller, req *arusv1.CloseProducersRequest) error {
	for _, producer := range req.GetProducers() {
		if err := c.OnTopic(auth.Produce, producer.GetTopic()); err != nil {
			return err
		}
	}
	return c.OnSomeTopic(auth.Produce)
}
