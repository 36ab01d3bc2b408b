package kafka

import (
	"context"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/broker"
	"github.com/arusmq/arus/server/internal/kafka/records"
)

// offsetForLeaderEpoch says where leader epochs end. An epoch is a Raft term.
//
// After a change of leader, a consumer asks where the epoch of its last record ends. If that is before its position, or
// is -1, it concludes that the log was truncated. Records are readable only once they are committed, so that happens
// only after a recovery has lost some.
func (c *conn) offsetForLeaderEpoch(ctx context.Context, req *kmsg.OffsetForLeaderEpochRequest, res *kmsg.OffsetForLeaderEpochResponse) error {
	var lookups []lookup
	for _, topic := range req.Topics {
		results := make([]kmsg.OffsetForLeaderEpochResponseTopicPartition, len(topic.Partitions))
		res.Topics = append(res.Topics, kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic, Partitions: results})
		for i, asked := range topic.Partitions {
			result := &results[i]
			result.Default()
			result.Partition = asked.Partition
			find := func(ctx context.Context, offsets *broker.TopicOffsets) error {
				found, err := offsets.EndOfTerm(ctx, asked.Partition, termOf(asked.LeaderEpoch))
				if err != nil || found.Offset < 0 {
					return err
				}
				// The term 0 is a valid answer here, which records.LeaderEpoch would turn into -1.
				result.EndOffset, result.LeaderEpoch = found.Offset, int32(found.Term)
				return nil
			}
			lookups = append(lookups, lookup{topic: topic.Topic, find: find, errorCode: &result.ErrorCode})
		}
	}
	return c.runLookups(ctx, lookups)
}

// termOf returns a leader epoch as a Raft term. A negative epoch means none, and becomes a term that no log reaches.
func termOf(epoch int32) uint64 {
	if epoch < 0 {
		return math.MaxUint64
	}
	return uint64(epoch)
}

// checkLeaderEpoch fails if a batch is from a later leader than the one that a consumer knows of, which is -1 if it does
// not say. The error makes it refresh its metadata and check its position, before it reads past records that were lost.
func checkLeaderEpoch(known int32, batchTerm uint64) error {
	if epoch := records.LeaderEpoch(batchTerm); known >= 0 && epoch > known {
		return as(kerr.FencedLeaderEpoch, errs.StaleEpoch.New("the partition has records of leader epoch %d, and the client knows of %d", epoch, known))
	}
	return nil
}
