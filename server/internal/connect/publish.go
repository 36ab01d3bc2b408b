package connect

import (
	"cmp"
	"context"
	"errors"

	"connectrpc.com/connect/v2/connectproto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/wire"
	"github.com/arusmq/arus/server/internal/broker"
)

func (s brokerService) Publish(ctx context.Context, req *arusv1.PublishRequest) (*arusv1.PublishResponse, error) {
	send := broker.Send{
		Topic: req.GetTopic(), TopicID: req.GetTopicId(), Partition: req.Partition, PartitionCount: req.GetPartitionCount(),
		Mandatory: req.GetMandatory(), Batch: wire.Batches(req), Transaction: req.GetTransaction(),
	}
	if len(req.GetRecords()) > 0 {
		send.Convert = func(topic *arusv1.Topic) (batch.Frame, batch.Times, error) { return convertText(req, topic) }
	}
	publish := s.broker.Publish
	if req.GetAtomic() {
		publish = s.broker.PublishAtomically
	}
	results, err := publish(ctx, send)
	if err != nil {
		return nil, err
	}
	outcomes := encodeOutcomes(results)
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

// convertText returns the records that a request gives as text, as a checked frame with their times.
func convertText(req *arusv1.PublishRequest, topic *arusv1.Topic) (batch.Frame, batch.Times, error) {
	if len(wire.Batches(req)) > 0 {
		return nil, batch.Times{}, errs.InvalidRequest.New("give the records either as a batch or as text, not both")
	}
	var builder batch.Builder
	for _, text := range req.GetRecords() {
		builder.Add(new(wire.FromText(text)))
	}
	return batch.CheckWithTimes(builder.Frame(batch.Header{}), int(topic.GetConfig().GetMaxRecordBytes()))
}

func encodeOutcomes(outcomes []broker.Outcome) []*arusv1.Outcome {
	messages := make([]*arusv1.Outcome, len(outcomes))
	for i, o := range outcomes {
		m := &arusv1.Outcome{Places: o.Indexes, Unroutable: o.Unroutable}
		switch {
		case o.Err == nil:
			m.Result = &arusv1.Outcome_Stored{Stored: &arusv1.Stored{
				Partition: o.Partition, BaseOffset: o.Stored.BaseOffset, Count: int32(o.Stored.Count),
				Duplicate: o.Stored.Duplicate, Leader: o.Stored.Leader,
			}}
		case errors.Is(o.Err, errs.OutcomeUnknown):
			m.Result = &arusv1.Outcome_Unknown{Unknown: errs.ToProto(o.Err)}
		default:
			m.Result = &arusv1.Outcome_NotStored{NotStored: errs.ToProto(o.Err)}
		}
		messages[i] = m
	}
	return messages
}

func (s brokerService) CloseProducers(ctx context.Context, req *arusv1.CloseProducersRequest) (*arusv1.CloseProducersResponse, error) {
	producers := make([]broker.ClosedProducer, len(req.GetProducers()))
	for i, p := range req.GetProducers() {
		producers[i] = broker.ClosedProducer{
			Topic: p.GetTopic(), TopicID: p.GetTopicId(), Partition: p.GetPartition(), ID: p.GetProducerId(), AllAnswered: p.GetAllAnswered(),
		}
	}
	return new(arusv1.CloseProducersResponse), s.broker.CloseProducers(ctx, producers)
}
