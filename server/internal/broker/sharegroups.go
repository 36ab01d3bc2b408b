package broker

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/consumergroup/coordinator"
	"github.com/arusmq/arus/internal/kafkaconfig"
	"github.com/arusmq/arus/server/internal/auth"
)

// ShareHeartbeat joins, keeps or removes a share consumer. As in KafkaConsumerHeartbeat, the coordinator checks the caller's
// grants on its topics.
func (b *Broker) ShareHeartbeat(ctx context.Context, client KafkaClient, req kmsg.ShareGroupHeartbeatRequest) (*kmsg.ShareGroupHeartbeatResponse, error) {
	caller := auth.CallerOf(ctx)
	if err := caller.OnGroup(auth.Consume, req.GroupID); err != nil {
		return nil, err
	}
	call := coordinator.KafkaCall{Request: &req, Client: client, Reader: caller.Reader()}
	return askCoordinator[*kmsg.ShareGroupHeartbeatResponse](ctx, b, call)
}

// DescribeShareGroup is DescribeClassicGroup for a queue.
func (b *Broker) DescribeShareGroup(ctx context.Context, name string) (group kmsg.ShareGroupDescribeResponseGroup, err error) {
	caller := auth.CallerOf(ctx)
	if err := caller.OnGroup(auth.Any, name); err != nil {
		return group, err
	}
	req := &kmsg.ShareGroupDescribeRequest{Version: 1, GroupIDs: []string{name}}
	res, err := askCoordinator[*kmsg.ShareGroupDescribeResponse](ctx, b, coordinator.KafkaCall{Request: req})
	if err != nil {
		return group, err
	}
	group = res.Groups[0]
	hidden := hiddenFrom(caller)
	for i := range group.Members {
		m := &group.Members[i]
		m.SubscribedTopicNames = slices.DeleteFunc(slices.Clone(m.SubscribedTopicNames), hidden) // The list may be the coordinator's own.
		m.Assignment.TopicPartitions = slices.DeleteFunc(m.Assignment.TopicPartitions,
			func(t kmsg.ShareGroupDescribeResponseGroupMemberAssignmentTopicPartition) bool {
				return hidden(t.Topic)
			})
	}
	return group, nil
}

// ShareConfigs returns the configs that are set for a share group, to a caller with any grant on it. A group that does not
// exist has none.
func (b *Broker) ShareConfigs(ctx context.Context, group string) (kafkaconfig.ShareConfigs, error) {
	if err := auth.CallerOf(ctx).OnGroup(auth.Any, group); err != nil {
		return nil, err
	}
	req := &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceName: group}}}
	res, err := askCoordinator[*kmsg.DescribeConfigsResponse](ctx, b, coordinator.KafkaCall{Request: req})
	if err != nil {
		return nil, err
	}
	configs := kafkaconfig.ShareConfigs{}
	for _, config := range res.Resources[0].Configs {
		configs[config.Name] = *config.Value
	}
	return configs, nil
}

// ConfigureShareGroup changes a share group's configs, and creates the group if there is none.
func (b *Broker) ConfigureShareGroup(ctx context.Context, group string, edits []kafkaconfig.Edit, dryRun bool) error {
	if err := auth.CallerOf(ctx).OnGroup(auth.Admin, group); err != nil {
		return err
	}
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceName: group}
	for _, edit := range edits {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{
			Name: edit.Name, Op: kmsg.IncrementalAlterConfigOp(edit.Op), Value: &edit.Value,
		})
	}
	req := &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}, ValidateOnly: dryRun}
	_, err := askCoordinator[*kmsg.IncrementalAlterConfigsResponse](ctx, b, coordinator.KafkaCall{Request: req})
	return err
}
