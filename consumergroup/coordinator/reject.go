package coordinator

import (
	"context"
	"slices"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// rejectScanBytes bounds how far RejectRecord scans ahead of a group to reach a record that the group has yet to read.
const rejectScanBytes = 64 << 20

// RejectRecord implements the call of that name.
func (c *Coordinator) RejectRecord(ctx context.Context, req *arusv1.RejectRecordRequest) (*arusv1.RejectRecordResponse, error) {
	if req.GetTopic() == "" || req.Offset == nil || req.GetOffset() < 0 {
		return nil, errs.InvalidRequest.New("name the record to reject by its topic, its partition and an offset of 0 or more")
	}
	lead, view, err := c.view(req.GetGroup())
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(view.Partitions, func(p consumergroup.PartitionView) bool {
		return p.Topic == req.GetTopic() && p.Partition == req.GetPartition()
	})
	if at < 0 {
		return nil, errNoSuchPartition(req.GetGroup())
	}
	p := view.Partitions[at]
	if id := req.GetTopicId(); id != "" && id != p.TopicID {
		return nil, errs.TopicNotFound.New("topic %q was deleted and made again, so that offset is now another record's", p.Topic)
	}
	if err := c.logs.checkRecordExists(ctx, p, req.GetOffset()); err != nil {
		return nil, err
	}

	reject := consumergroup.Reject{
		Group: req.GetGroup(), TopicID: p.TopicID, Partition: p.Partition, Offset: req.GetOffset(), Reason: req.GetReason(),
		Result: new(consumergroup.Rejected),
	}
	err = lead.read(func(m *consumergroup.Machine) (err error) {
		reject.Scan, err = m.PlanReject(reject)
		return err
	})
	if err != nil {
		return nil, err
	}
	if reject.Scan != nil {
		items, err := lead.newItemMaker(ctx)
		if err != nil {
			return nil, err
		}
		reject.Scanned, err = c.logs.scanUpTo(ctx, *reject.Scan, reject.Offset, items)
		if err != nil {
			return nil, err
		}
	}
	if err := lead.run(reject); err != nil {
		return nil, err
	}
	if err := lead.intents.awaitIntent(ctx, reject.Group, reject.Result.Intent); err != nil {
		return nil, errs.OutcomeUnknown.New("the record was rejected, but its dead letter may not be stored yet: %v", err)
	}
	return &arusv1.RejectRecordResponse{Member: reject.Result.Member}, nil
}
