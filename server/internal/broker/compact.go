package broker

import (
	"context"
	"time"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup/coordinator"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/server/internal/auth"
)

// previewTime is how long a preview of compaction reads for.
const previewTime = 10 * time.Second

// CompactTopic compacts all that a topic has now and waits for that, or previews what compaction would remove.
func (b *Broker) CompactTopic(ctx context.Context, req *arusv1.CompactTopicRequest) (*arusv1.CompactTopicResponse, error) {
	if err := mayChangeTopic(ctx, req.GetName()); err != nil {
		return nil, err
	}
	if err := b.node.Require(feature.Release2, "compacting a topic"); err != nil {
		return nil, err
	}
	topic, err := b.node.Topic(ctx, req.GetName(), req.GetTopicId())
	if err != nil {
		return nil, err
	}
	ctx, cancel := b.untilDraining(ctx, ErrDraining)
	defer cancel()
	res := &arusv1.CompactTopicResponse{TopicId: topic.GetId()}
	switch {
	case req.GetDryRun():
		res.Preview, err = b.node.PreviewCompaction(ctx, topic, previewTime)
	case !topic.GetConfig().GetCompact():
		err = errs.InvalidRequest.New("topic %q is not compacted; `arus topic update %[1]s --compact` makes it so", topic.GetName())
	default:
		res.Partitions, err = b.compact(ctx, topic)
	}
	return res, err
}

func (b *Broker) compact(ctx context.Context, topic *arusv1.Topic) ([]*arusv1.PartitionCompaction, error) {
	results := make([]*arusv1.PartitionCompaction, topic.GetConfig().GetPartitions())
	before := b.node.DescribePartitions(ctx, topic)
	err := cluster.ForEach(ctx, len(results), func(ctx context.Context, i int) error {
		end, _, err := b.node.Seek(ctx, topic, int32(i), &arusv1.Position{At: &arusv1.Position_Edge{Edge: arusv1.Edge_EDGE_LATEST}})
		results[i] = &arusv1.PartitionCompaction{Partition: int32(i), EndOffset: end, BytesBefore: before[i].GetBytes()}
		return err
	})
	if err != nil {
		return nil, err
	}
	ends := map[string]int64{}
	for _, r := range results {
		ends[stored.Log(topic.GetId(), r.Partition)] = r.EndOffset
	}
	allowed, err := b.groups.Compactable(ctx, ends)
	if err != nil {
		return nil, err
	}
	reached, err := b.node.Compact(ctx, topic, allowed)
	if err != nil {
		return nil, err
	}
	for i, after := range b.node.DescribePartitions(ctx, topic) {
		results[i].CompactedOffset, results[i].BytesAfter = min(reached[i], results[i].EndOffset), after.GetBytes()
	}
	return results, nil
}

// EraseKey removes the records of one key from a topic, or previews that. It is forwarded to the coordinator, which also
// erases their dead letters. Unlike other changes, it is allowed on the groups' own topics.
func (b *Broker) EraseKey(ctx context.Context, req *arusv1.EraseKeyRequest) (*arusv1.EraseKeyResponse, error) {
	if err := auth.CallerOf(ctx).OnTopic(auth.Admin, req.GetName()); err != nil {
		return nil, err
	}
	if err := b.node.Require(feature.Release2, "erasing a key"); err != nil {
		return nil, err
	}
	// The coordinator checks this too. Here it keeps a name that cannot be encoded from being forwarded.
	if _, err := b.node.Topic(ctx, req.GetName(), req.GetTopicId()); err != nil {
		return nil, err
	}
	ctx, cancel := b.untilDraining(ctx, errs.OutcomeUnknown.New("the broker is shutting down, and some copies may be left; erase the key again"))
	defer cancel()
	if req.GetDryRun() {
		return cluster.Query(ctx, b.groups.Admin(), coordinator.Admin.EraseKey, req)
	}
	return cluster.Mutate(ctx, b.groups.Admin(), coordinator.Admin.EraseKey, req)
}

// untilDraining returns a context that also ends, with cause, when the broker begins to shut down. It is for a call that may
// take longer than a shutdown can wait.
func (b *Broker) untilDraining(ctx context.Context, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(b.serving, func() { cancel(cause) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// checkKeys fails if a topic is compacted, and a record of the frame has no key.
func checkKeys(topic *arusv1.Topic, frame batch.Frame) error {
	if !topic.GetConfig().GetCompact() {
		return nil
	}
	plain, err := frame.Plain()
	index := 0
	for record := range batch.Records(plain) {
		if record.Key() == nil {
			return errs.BatchMalformed.New("record %d of the batch has no key, which topic %q needs because it is compacted", index, topic.GetName())
		}
		index++
	}
	return err
}
