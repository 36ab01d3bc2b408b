package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/broker"
	"github.com/arusmq/arus/server/internal/kafka/records"
)

// The negative timestamps that ListOffsets takes, and the first version that has the last of them.
const (
	latestOffset       = -1
	earliestOffset     = -2
	maxTimestampOffset = -3

	firstMaxTimestampVersion = 7
)

// listOffsets finds offsets by time. The isolation level changes only the latest offset. The client's leader epoch
// changes nothing, since the answer always comes from the current leader.
func (c *conn) listOffsets(ctx context.Context, req *kmsg.ListOffsetsRequest, res *kmsg.ListOffsetsResponse) error {
	type partitionName struct {
		topic string
		index int32
	}
	mentions := map[partitionName]int{}
	var lookups []lookup
	for _, topic := range req.Topics {
		results := make([]kmsg.ListOffsetsResponseTopicPartition, len(topic.Partitions))
		res.Topics = append(res.Topics, kmsg.ListOffsetsResponseTopic{Topic: topic.Topic, Partitions: results})
		for i, asked := range topic.Partitions {
			name, result := partitionName{topic.Topic, asked.Partition}, &results[i]
			mentions[name]++
			result.Default()
			result.Partition = asked.Partition
			find := func(ctx context.Context, offsets *broker.TopicOffsets) error {
				if mentions[name] > 1 {
					return errs.InvalidRequest.New("the request names partition %d of topic %q more than once", name.index, name.topic)
				}
				found, err := offsetFor(ctx, offsets, name.index, asked.Timestamp, req)
				if err == nil {
					result.Offset, result.Timestamp, result.LeaderEpoch = found.Offset, found.Time, records.LeaderEpoch(found.Term)
				}
				return err
			}
			lookups = append(lookups, lookup{topic: topic.Topic, find: find, errorCode: &result.ErrorCode})
		}
	}
	return c.runLookups(ctx, lookups)
}

func offsetFor(ctx context.Context, offsets *broker.TopicOffsets, partition int32, timestamp int64, req *kmsg.ListOffsetsRequest) (cluster.Found, error) {
	version := req.Version
	switch {
	case timestamp >= 0:
		return offsets.FirstAtTime(ctx, partition, timestamp)
	case timestamp == latestOffset:
		return offsets.Latest(ctx, partition, isolationOf(req.IsolationLevel))
	case timestamp == earliestOffset:
		return offsets.Earliest(ctx, partition)
	case timestamp == maxTimestampOffset && version >= firstMaxTimestampVersion:
		return offsets.MaxTime(ctx, partition)
	}
	return cluster.Found{}, as(kerr.UnsupportedVersion, errs.InvalidRequest.New("version %d of ListOffsets has no timestamp %d", version, timestamp))
}
