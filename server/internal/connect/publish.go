package connect

import (
	"cmp"
	"context"

	"connectrpc.com/connect/v2/connectproto"

	"github.com/arusmq/arus/consumergroup/delivery"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/wire"
)

// Publish is a Produce stream of one Send.
func (b brokerService) Publish(ctx context.Context, req *arusv1.PublishRequest) (*arusv1.PublishResponse, error) {
	if b.Serving.Err() != nil {
		return nil, delivery.ErrDraining
	}
	records := wire.Batches(req)
	if len(req.GetRecords()) > 0 {
		if len(records) > 0 {
			return nil, errs.InvalidRequest.New("give the records either as a batch or as text, not both")
		}
		var builder batch.Builder
		for _, text := range req.GetRecords() {
			builder.Add(new(wire.FromText(text)))
		}
		records = builder.Frame(batch.Header{})
	}
	send := &arusv1.Send{
		Topic: req.GetTopic(), TopicId: req.GetTopicId(), Partition: req.Partition, PartitionCount: req.GetPartitionCount(), Mandatory: req.GetMandatory(),
	}
	wire.SetBatches(send, records)

	result := make(chan []*arusv1.Outcome, 1)
	b.Producers.NewStream().Send(ctx, send, func(outcomes []*arusv1.Outcome) { result <- outcomes })
	outcomes := <-result

	var unknown, refused *arusv1.Error
	for _, outcome := range outcomes {
		if outcome.GetStored() != nil {
			return &arusv1.PublishResponse{Outcomes: outcomes}, nil
		}
		if len(outcome.GetUnroutable()) > 0 {
			detail, err := connectproto.NewErrorDetail(outcome)
			if err != nil {
				return nil, err
			}
			return nil, errs.ToConnect(errs.FromProto(outcome.GetNotStored())).WithDetail(detail)
		}
		unknown, refused = cmp.Or(unknown, outcome.GetUnknown()), cmp.Or(refused, outcome.GetNotStored())
	}
	return nil, errs.FromProto(cmp.Or(unknown, refused))
}
