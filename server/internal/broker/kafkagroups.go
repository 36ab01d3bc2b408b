package broker

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/consumergroup/coordinator"
	"github.com/arusmq/arus/server/internal/auth"
)

// ListKafkaGroups returns the groups that the caller has a grant on, as Kafka's tools list them.
func (b *Broker) ListKafkaGroups(ctx context.Context) ([]kmsg.ListGroupsResponseGroup, error) {
	caller := auth.CallerOf(ctx)
	if err := caller.OnAnything(); err != nil {
		return nil, err
	}
	res, err := askCoordinator[*kmsg.ListGroupsResponse](ctx, b, coordinator.KafkaCall{Request: &kmsg.ListGroupsRequest{Version: 5}})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(res.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return caller.OnGroup(auth.Any, g.Group) != nil }), nil
}

// DescribeClassicGroup describes a classic or native group to a caller with any grant on it. The members' topics that
// the caller has no grant on are left out.
func (b *Broker) DescribeClassicGroup(ctx context.Context, name string) (group kmsg.DescribeGroupsResponseGroup, err error) {
	caller := auth.CallerOf(ctx)
	if err := caller.OnGroup(auth.Any, name); err != nil {
		return group, err
	}
	req := &kmsg.DescribeGroupsRequest{Version: 6, Groups: []string{name}}
	res, err := askCoordinator[*kmsg.DescribeGroupsResponse](ctx, b, coordinator.KafkaCall{Request: req})
	if err != nil {
		return group, err
	}
	group = res.Groups[0]
	if group.ProtocolType == "consumer" { // The metadata of any other type is opaque.
		for i := range group.Members {
			hideTopics(&group.Members[i], hiddenFrom(caller))
		}
	}
	return group, nil
}

func hiddenFrom(caller *auth.Caller) func(topic string) bool {
	return func(topic string) bool { return caller.OnTopic(auth.Any, topic) != nil }
}

// hideTopics rewrites a consumer's metadata and assignment if they name hidden topics. The assignor's own data then
// goes too, since it may name them as well.
func hideTopics(m *kmsg.DescribeGroupsResponseGroupMember, hidden func(string) bool) {
	var metadata kmsg.ConsumerMemberMetadata
	_ = metadata.ReadFrom(m.ProtocolMetadata) // The topics come first, so they are read even if a later field is cut short.
	if slices.ContainsFunc(metadata.Topics, hidden) {
		shown := kmsg.ConsumerMemberMetadata{Topics: slices.DeleteFunc(metadata.Topics, hidden)}
		m.ProtocolMetadata = shown.AppendTo(nil)
	}
	var assignment kmsg.ConsumerMemberAssignment
	_ = assignment.ReadFrom(m.MemberAssignment) // Likewise.
	assignsHidden := func(t kmsg.ConsumerMemberAssignmentTopic) bool { return hidden(t.Topic) }
	if slices.ContainsFunc(assignment.Topics, assignsHidden) {
		shown := kmsg.ConsumerMemberAssignment{Topics: slices.DeleteFunc(assignment.Topics, assignsHidden)}
		m.MemberAssignment = shown.AppendTo(nil)
	}
}

// DescribeConsumerGroup is DescribeClassicGroup for a group that uses the protocol of KIP-848.
func (b *Broker) DescribeConsumerGroup(ctx context.Context, name string) (group kmsg.ConsumerGroupDescribeResponseGroup, err error) {
	caller := auth.CallerOf(ctx)
	if err := caller.OnGroup(auth.Any, name); err != nil {
		return group, err
	}
	req := &kmsg.ConsumerGroupDescribeRequest{Version: 1, Groups: []string{name}}
	res, err := askCoordinator[*kmsg.ConsumerGroupDescribeResponse](ctx, b, coordinator.KafkaCall{Request: req})
	if err != nil {
		return group, err
	}
	group = res.Groups[0]
	hidden := hiddenFrom(caller)
	for i := range group.Members {
		m := &group.Members[i]
		m.SubscribedTopics = slices.DeleteFunc(slices.Clone(m.SubscribedTopics), hidden) // The list may be the coordinator's own.
		for _, a := range []*kmsg.Assignment{&m.Assignment, &m.TargetAssignment} {
			a.TopicPartitions = slices.DeleteFunc(a.TopicPartitions, func(t kmsg.AssignmentTopicPartition) bool { return hidden(t.Topic) })
		}
	}
	return group, nil
}
