package connect

import (
	"context"

	"github.com/arusmq/arus/consumergroup/delivery"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/wire"
	"github.com/arusmq/arus/server/internal/budget"
)

// Fetch sends a raw reply's batches straight from the segment with sendfile, if the transport allows that.
func (s brokerService) Fetch(ctx context.Context, req *arusv1.FetchRequest) (*arusv1.FetchResponse, error) {
	sendfile, _ := ctx.Value(sendfileKey{}).(*sendfileWriter)
	fetch := delivery.Fetch{
		Topic: req.GetTopic(), TopicID: req.GetTopicId(), Partition: req.GetPartition(), Start: req.GetStart(), Filters: req.GetFilters(),
		MaxBytes: int(req.GetMaxBytes()), MaxWait: req.GetMaxWait().AsDuration(), Inspect: req.GetInspect(),
	}
	switch {
	case req.GetRaw() && req.GetText():
		return nil, errs.InvalidRequest.New("a fetch is either raw or text, not both")
	case req.GetText():
		fetch.Form = delivery.SingleRecords
	case req.GetRaw() && sendfile != nil:
		fetch.Form = delivery.FileSpan
	case req.GetRaw():
		fetch.Form = delivery.StoredBatches
	}
	fetched, err := s.broker.Fetch(ctx, budget.ClaimOf(ctx), fetch)
	if err != nil {
		return nil, err
	}
	reply := &arusv1.FetchResponse{StartOffset: fetched.Bounds.Start, EndOffset: fetched.Bounds.End, NextOffset: fetched.Next}
	wire.SetBatches(reply, fetched.Batches)
	for _, record := range fetched.Records {
		reply.Records = append(reply.Records, textOf(record))
	}
	if count := int64(len(reply.Records)); count > 0 {
		budget.ClaimOf(ctx).Hold(sizeOf(reply) + elementCost*count)
	}
	if fetched.Span != nil {
		sendfile.span = fetched.Span
	}
	return reply, nil
}
