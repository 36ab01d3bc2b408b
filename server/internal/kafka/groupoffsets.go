package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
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
		return c.offsetFetchOfOneGroup(ctx, req, res)
	}
	asked := uniqueBy(req.Groups, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group })
	results, err := readGroups(ctx, c, asked, c.offsetFetcher(req))
	for i, r := range results {
		res.Groups = append(res.Groups, kmsg.OffsetFetchResponseGroup{Group: asked[i].Group, Topics: r.value, ErrorCode: c.offsetFetchCode(r.err)})
	}
	return err
}

// An offsetFetcher returns one group's offsets, and their size in a response.
type offsetFetcher = func(context.Context, kmsg.OffsetFetchRequestGroup) ([]kmsg.OffsetFetchResponseGroupTopic, int, error)

func (c *conn) offsetFetcher(req *kmsg.OffsetFetchRequest) offsetFetcher {
	return func(ctx context.Context, asked kmsg.OffsetFetchRequestGroup) ([]kmsg.OffsetFetchResponseGroupTopic, int, error) {
		asked.Group = groupName(asked.Group)
		topics, err := c.server.Broker.FetchKafkaOffsets(ctx, asked, req.RequireStable)
		return topics, encodedSize(&kmsg.OffsetFetchResponse{Version: 9, Groups: []kmsg.OffsetFetchResponseGroup{{Topics: topics}}}), err
	}
}

// offsetFetchCode is groupCode for OffsetFetch. Java's consumers before 3.9 take COORDINATOR_NOT_AVAILABLE for a fatal
// error in this one response, so Kafka never sends it there.
func (c *conn) offsetFetchCode(err error) int16 {
	code := c.groupCode(err)
	if code == kerr.CoordinatorNotAvailable.Code {
		return kerr.NotCoordinator.Code
	}
	return code
}

// offsetFetchOfOneGroup serves the versions before a request could name many groups.
func (c *conn) offsetFetchOfOneGroup(ctx context.Context, req *kmsg.OffsetFetchRequest, res *kmsg.OffsetFetchResponse) error {
	asked := kmsg.NewOffsetFetchRequestGroup()
	asked.Group = req.Group
	if req.Topics != nil { // Null asks for all.
		asked.Topics = []kmsg.OffsetFetchRequestGroupTopic{}
	}
	for _, t := range req.Topics {
		asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	results, err := readGroups(ctx, c, []kmsg.OffsetFetchRequestGroup{asked}, c.offsetFetcher(req))
	if err != nil {
		return err
	}
	topics := results[0].value
	res.ErrorCode = c.offsetFetchCode(results[0].err)
	if res.ErrorCode != 0 && req.Version < 2 { // These have an error only for each partition.
		topics = broker.RefuseFetches(asked.Topics, res.ErrorCode)
	}
	for _, t := range topics {
		result := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			result.Partitions = append(result.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		res.Topics = append(res.Topics, result)
	}
	return nil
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
