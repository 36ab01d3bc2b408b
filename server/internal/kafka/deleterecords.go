package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// A partitionRef names a partition of a request.
type partitionRef struct {
	topic string
	index int32
}

// A deletion asks to delete a partition's records before an offset.
type deletion struct {
	partitionRef
	before int64
}

func (c *conn) deleteRecords(ctx context.Context, req *kmsg.DeleteRecordsRequest, res *kmsg.DeleteRecordsResponse) error {
	var deletions []deletion
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			deletions = append(deletions, deletion{partitionRef{t.Topic, p.Partition}, p.Offset})
		}
	}
	results, err := serveItems(ctx, c, deletions, func(d deletion) partitionRef { return d.partitionRef }, c.trimPartition)
	for _, r := range results {
		if len(res.Topics) == 0 || res.Topics[len(res.Topics)-1].Topic != r.item.topic {
			res.Topics = append(res.Topics, kmsg.DeleteRecordsResponseTopic{Topic: r.item.topic})
		}
		p := kmsg.DeleteRecordsResponseTopicPartition{Partition: r.item.index, LowWatermark: r.value, ErrorCode: c.code(nil, r.err)}
		if r.err != nil {
			p.LowWatermark = -1
		}
		t := &res.Topics[len(res.Topics)-1]
		t.Partitions = append(t.Partitions, p)
	}
	return err
}

// trimPartition returns the partition's oldest offset after the deletion.
func (c *conn) trimPartition(ctx context.Context, d deletion) (start int64, err error) {
	const highWatermark = -1
	before := &arusv1.Position{At: &arusv1.Position_Offset{Offset: d.before}}
	if d.before == highWatermark {
		before.At = &arusv1.Position_Edge{Edge: arusv1.Edge_EDGE_LATEST}
	}
	trimmed, err := c.server.Broker.TrimTopic(ctx, &arusv1.TrimTopicRequest{Name: d.topic, Partition: &d.index, Before: before})
	if err != nil {
		return 0, unknownIfMisnamed(d.topic, err)
	}
	return trimmed.GetTrims()[0].GetToOffset(), nil
}
