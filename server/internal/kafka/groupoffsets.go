package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/server/internal/broker"
)

func (c *conn) offsetCommit(ctx context.Context, req *kmsg.OffsetCommitRequest, res *kmsg.OffsetCommitResponse) error {
	req.Group = groupName(req.Group)
	committed, err := c.server.Broker.CommitKafkaOffsets(ctx, *req)
	if err != nil {
		res.Topics = broker.RefuseCommits(req.Topics, c.groupCode(err))
		return nil
	}
	*res = *committed
	return nil
}

func (c *conn) offsetFetch(ctx context.Context, req *kmsg.OffsetFetchRequest, res *kmsg.OffsetFetchResponse) error {
	if req.Version < 8 {
		c.offsetFetchOfOneGroup(ctx, req, res)
		return nil
	}
	asked := uniqueBy(req.Groups, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group })
	results := forEachGroup(ctx, asked, func(ctx context.Context, g kmsg.OffsetFetchRequestGroup) ([]kmsg.OffsetFetchResponseGroupTopic, int, error) {
		g.Group = groupName(g.Group)
		topics, err := c.server.Broker.FetchKafkaOffsets(ctx, g)
		return topics, encodedSize(&kmsg.OffsetFetchResponse{Version: req.Version, Groups: []kmsg.OffsetFetchResponseGroup{{Topics: topics}}}), err
	})
	for i, r := range results {
		res.Groups = append(res.Groups, kmsg.OffsetFetchResponseGroup{Group: asked[i].Group, Topics: r.value, ErrorCode: c.groupCode(r.err)})
	}
	return nil
}

// offsetFetchOfOneGroup serves the versions before a request could name many groups.
func (c *conn) offsetFetchOfOneGroup(ctx context.Context, req *kmsg.OffsetFetchRequest, res *kmsg.OffsetFetchResponse) {
	asked := kmsg.NewOffsetFetchRequestGroup()
	asked.Group = groupName(req.Group)
	if req.Topics != nil { // Null asks for all.
		asked.Topics = []kmsg.OffsetFetchRequestGroupTopic{}
	}
	for _, t := range req.Topics {
		asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	topics, err := c.server.Broker.FetchKafkaOffsets(ctx, asked)
	res.ErrorCode = c.groupCode(err)
	if err != nil && req.Version < 2 { // These have an error only for each partition.
		topics = broker.RefuseFetches(asked.Topics, res.ErrorCode)
	}
	for _, t := range topics {
		result := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			result.Partitions = append(result.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		res.Topics = append(res.Topics, result)
	}
}

func (c *conn) offsetDelete(ctx context.Context, req *kmsg.OffsetDeleteRequest, res *kmsg.OffsetDeleteResponse) error {
	req.Group = groupName(req.Group)
	deleted, err := c.server.Broker.DeleteKafkaOffsets(ctx, *req)
	if err != nil {
		res.ErrorCode = c.groupCode(err)
		return nil
	}
	*res = *deleted
	return nil
}
