package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/errs"
)

// The timestamps that stand for an end of a partition.
const (
	latestOffset   = -1
	earliestOffset = -2
)

func (c *conn) listOffsets(ctx context.Context, req *kmsg.ListOffsetsRequest, res *kmsg.ListOffsetsResponse) error {
	for _, topic := range req.Topics {
		t := kmsg.ListOffsetsResponseTopic{Topic: topic.Topic}
		for _, asked := range topic.Partitions {
			p := kmsg.NewListOffsetsResponseTopicPartition()
			p.Partition = asked.Partition
			bounds, err := c.server.Broker.Bounds(ctx, topic.Topic, asked.Partition)
			switch {
			case err != nil:
			case asked.Timestamp == latestOffset:
				p.Offset = bounds.End
			case asked.Timestamp == earliestOffset:
				p.Offset = bounds.Start
			default:
				err = as(kerr.UnsupportedVersion, errs.InvalidRequest.New("offsets by time are not supported"))
			}
			p.ErrorCode = c.code(nil, err)
			t.Partitions = append(t.Partitions, p)
		}
		res.Topics = append(res.Topics, t)
	}
	return nil
}
