package kafka

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/server/internal/auth"
)

// A share group's start offset in a partition is its queue's committed offset: every record before it is settled. Changing it is
// a seek, and deleting it unbinds the topic.

const unknownOffset = -1

// describeQueue fails with GroupNotFound unless the group is a queue.
func (c *conn) describeQueue(ctx context.Context, name string) (*arusv1.DescribeGroupResponse, error) {
	described, err := c.server.Broker.DescribeGroup(ctx, name)
	if err == nil && described.GetSummary().GetGroup().GetMode() != arusv1.GroupMode_GROUP_MODE_QUEUE {
		return nil, errs.GroupNotFound.New("group %q is a stream group, and a share group is a queue", name)
	}
	return described, err
}

// describeIdleQueue is describeQueue for a caller who is about to change the group's offsets. As in Kafka, it must have no members.
func (c *conn) describeIdleQueue(ctx context.Context, name string) (*arusv1.DescribeGroupResponse, error) {
	if err := auth.CallerOf(ctx).OnGroup(auth.Admin, name); err != nil {
		return nil, err
	}
	described, err := c.describeQueue(ctx, name)
	if members := described.GetMembers(); len(members) > 0 {
		return nil, errs.GroupInUse.New("group %q has members, such as %q; stop them, or use `arus group seek`", name, members[0].GetId())
	}
	return described, err
}

type (
	askedShareOffsets = kmsg.DescribeShareGroupOffsetsRequestGroup
	shareTopicOffsets = kmsg.DescribeShareGroupOffsetsResponseGroupTopic
)

func (c *conn) describeShareGroupOffsets(ctx context.Context, req *kmsg.DescribeShareGroupOffsetsRequest, res *kmsg.DescribeShareGroupOffsetsResponse) error {
	asked := uniqueBy(req.Groups, func(g askedShareOffsets) string { return g.GroupID })
	results, err := readGroups(ctx, c, asked, func(ctx context.Context, g askedShareOffsets) ([]shareTopicOffsets, int, error) {
		topics, err := c.shareOffsets(ctx, g)
		groups := []kmsg.DescribeShareGroupOffsetsResponseGroup{{Topics: topics}}
		return topics, encodedSize(&kmsg.DescribeShareGroupOffsetsResponse{Version: req.Version, Groups: groups}), err
	})
	for i, r := range results {
		group := kmsg.DescribeShareGroupOffsetsResponseGroup{GroupID: asked[i].GroupID, Topics: r.value}
		group.ErrorCode, group.ErrorMessage = c.groupRefusal(r.err)
		res.Groups = append(res.Groups, group)
	}
	return err
}

// shareOffsets returns one group's start offsets and lags. A group that does not exist has none.
func (c *conn) shareOffsets(ctx context.Context, asked askedShareOffsets) (topics []shareTopicOffsets, err error) {
	described, err := c.describeQueue(ctx, groupName(asked.GroupID))
	if err != nil && !errors.Is(err, errs.GroupNotFound) {
		return nil, err
	}
	caller := auth.CallerOf(ctx)
	statuses := map[string][]*arusv1.GroupPartitionStatus{} // by topic, and then by partition
	for _, p := range described.GetPartitions() {
		statuses[p.GetTopic()] = append(statuses[p.GetTopic()], p)
	}
	if asked.Topics == nil { // Null asks for all.
		asked.Topics = allShareTopics(caller, described.GetPartitions())
	}
	for _, t := range asked.Topics {
		topic := shareTopicOffsets{Topic: t.Topic}
		known, refusal := statuses[t.Topic], caller.OnTopic(auth.Any, t.Topic)
		if refusal != nil {
			known = nil
		}
		if len(known) > 0 {
			topic.TopicID = uuidOf(known[0].GetTopicId())
		}
		for _, index := range t.Partitions {
			p := kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition{Partition: index, StartOffset: unknownOffset, Lag: unknownOffset}
			p.ErrorCode, p.ErrorMessage = c.refusal(nil, refusal)
			if index >= 0 && int(index) < len(known) {
				p.StartOffset = known[index].GetCommittedOffset()
				if known[index].GetError() == nil {
					p.Lag = known[index].GetLag()
				}
			}
			topic.Partitions = append(topic.Partitions, p)
		}
		topics = append(topics, topic)
	}
	return topics, nil
}

// allShareTopics lists a queue's partitions, but for its redriven records and the topics that the caller has no grant on.
func allShareTopics(caller *auth.Caller, partitions []*arusv1.GroupPartitionStatus) (topics []kmsg.DescribeShareGroupOffsetsRequestGroupTopic) {
	for _, p := range partitions {
		if names.IsRetryTopic(p.GetTopic()) || caller.OnTopic(auth.Any, p.GetTopic()) != nil {
			continue
		}
		if len(topics) == 0 || topics[len(topics)-1].Topic != p.GetTopic() {
			topics = append(topics, kmsg.DescribeShareGroupOffsetsRequestGroupTopic{Topic: p.GetTopic()})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, p.GetPartition())
	}
	return topics
}

func (c *conn) alterShareGroupOffsets(ctx context.Context, req *kmsg.AlterShareGroupOffsetsRequest, res *kmsg.AlterShareGroupOffsetsResponse) error {
	name := groupName(req.GroupID)
	described, err := c.describeIdleQueue(ctx, name)
	if errors.Is(err, errs.GroupNotFound) {
		err = c.server.Broker.ConfigureShareGroup(ctx, name, nil, false)
	}
	if errors.Is(err, errs.ModeMismatch) {
		err = as(kerr.GroupIDNotFound, err)
	}
	if err != nil {
		res.ErrorCode, res.ErrorMessage = c.groupRefusal(err)
		return nil
	}
	type asked = kmsg.AlterShareGroupOffsetsRequestTopic
	results, err := serveItems(ctx, c, req.Topics, func(t asked) string { return t.Topic }, func(ctx context.Context, t asked) (*arusv1.Topic, error) {
		return c.seekShareTopic(ctx, name, isBound(described, t.Topic), t)
	})
	for _, r := range results {
		topic := kmsg.AlterShareGroupOffsetsResponseTopic{Topic: r.item.Topic}
		if r.value != nil {
			topic.TopicID = uuidOf(r.value.GetId())
		}
		code, message := c.refusal(transientAs(kerr.RequestTimedOut), r.err)
		for _, p := range r.item.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.AlterShareGroupOffsetsResponseTopicPartition{Partition: p.Partition, ErrorCode: code, ErrorMessage: message})
		}
		res.Topics = append(res.Topics, topic)
	}
	return err
}

func isBound(described *arusv1.DescribeGroupResponse, topic string) bool {
	return slices.ContainsFunc(described.GetSummary().GetGroup().GetBindings(), func(b *arusv1.Binding) bool { return b.GetTopic() == topic })
}

// seekShareTopic moves a queue in some partitions of a topic, in all of them or in none. It first binds the topic if need be.
func (c *conn) seekShareTopic(ctx context.Context, group string, bound bool, asked kmsg.AlterShareGroupOffsetsRequestTopic) (*arusv1.Topic, error) {
	route, err := c.server.Broker.Route(ctx, asked.Topic)
	if err != nil || len(asked.Partitions) == 0 {
		return route.Topic, unknownIfMisnamed(asked.Topic, err)
	}
	seek := &arusv1.SeekGroupRequest{Name: group}
	for _, p := range asked.Partitions {
		if p.Partition < 0 || p.Partition >= route.Topic.GetConfig().GetPartitions() {
			return route.Topic, errs.PartitionNotFound.New("topic %q has no partition %d", asked.Topic, p.Partition)
		}
		seek.Moves = append(seek.Moves, &arusv1.Move{Topic: asked.Topic, TopicId: route.Topic.GetId(), Partition: p.Partition, ToOffset: p.StartOffset})
	}
	if !bound {
		_, err = c.server.Broker.UpdateGroup(ctx, &arusv1.UpdateGroupRequest{Name: group, Bind: []*arusv1.Binding{{Topic: asked.Topic}}})
	}
	if err == nil {
		_, err = c.server.Broker.SeekGroup(ctx, seek)
	}
	return route.Topic, err
}

func (c *conn) deleteShareGroupOffsets(ctx context.Context, req *kmsg.DeleteShareGroupOffsetsRequest, res *kmsg.DeleteShareGroupOffsetsResponse) error {
	name := groupName(req.GroupID)
	if _, err := c.describeIdleQueue(ctx, name); err != nil {
		res.ErrorCode, res.ErrorMessage = c.groupRefusal(err)
		return nil
	}
	type asked = kmsg.DeleteShareGroupOffsetsRequestTopic
	results, err := serveItems(ctx, c, req.Topics, func(t asked) string { return t.Topic }, func(ctx context.Context, t asked) (uuid, error) {
		route, err := c.server.Broker.Route(ctx, t.Topic)
		if err != nil {
			return uuid{}, unknownIfMisnamed(t.Topic, err)
		}
		_, err = c.server.Broker.UpdateGroup(ctx, &arusv1.UpdateGroupRequest{Name: name, Unbind: []*arusv1.Binding{{Topic: t.Topic}}})
		return uuidOf(route.Topic.GetId()), err
	})
	for _, r := range results {
		topic := kmsg.DeleteShareGroupOffsetsResponseTopic{Topic: r.item.Topic, TopicID: r.value}
		topic.ErrorCode, topic.ErrorMessage = c.refusal(transientAs(kerr.RequestTimedOut), r.err)
		res.Topics = append(res.Topics, topic)
	}
	return err
}
