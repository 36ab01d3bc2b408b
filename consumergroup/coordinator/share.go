package coordinator

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/consumergroup/internal/kafkagroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/kafkaconfig"
)

// shareHeartbeat looks up the member's topics afresh each time, so that it follows new topics and changed grants.
func (k *kafkaServer) shareHeartbeat(ctx context.Context, call KafkaCall, req *kmsg.ShareGroupHeartbeatRequest, res *kmsg.ShareGroupHeartbeatResponse) error {
	c := k.lead.coordinator
	request := kafkagroup.ShareHeartbeat{ShareGroupHeartbeatRequest: req, Client: kafkagroup.Client(call.Client), SessionTimeout: c.KafkaSessionTimeout}
	if req.MemberEpoch < 0 { // It is leaving.
		return k.run(ctx, consumergroup.ShareHeartbeat{Request: request, Response: res})
	}
	k.lead.mu.Lock()
	named, before := k.lead.machine.ShareSubscription(req)
	start := k.lead.machine.ShareConfigs(req.GroupID).Start(k.lead.now())
	k.lead.mu.Unlock()
	named, err := k.patterns.expand(c.node, kafkagroup.Subscription{Names: named}, call.Reader)
	if err != nil {
		return err
	}
	topics := k.topics.find(named)
	if req.MemberEpoch == 0 {
		topics, err = k.topics.confirm(ctx, req.GroupID, named)
	}
	if err != nil {
		return err
	}
	request.Names = named
	var added []*arusv1.Binding
	for _, t := range topics {
		request.Subscribed = append(request.Subscribed, t.Name)
		if _, known := slices.BinarySearch(before, t.Name); !known {
			added = append(added, &arusv1.Binding{Topic: t.Name, Start: start})
		}
	}
	bind, err := c.bindings.resolve(ctx, k.lead, req.GroupID, added)
	if err != nil {
		return err
	}
	for i := range bind { // A member adds no filters: it reads through its group's bindings.
		bind[i].Filters = nil
	}
	return k.run(ctx, consumergroup.ShareHeartbeat{Request: request, Bind: bind, ProducerID: newProducerID(), Response: res})
}

// configureShare serves an IncrementalAlterConfigs for one group. Its response has no fields set.
func (k *kafkaServer) configureShare(ctx context.Context, req *kmsg.IncrementalAlterConfigsRequest) error {
	resource := first(req.Resources)
	configure := consumergroup.ConfigureShare{Group: resource.ResourceName, DryRun: req.ValidateOnly, ProducerID: newProducerID()}
	for _, config := range resource.Configs {
		edit := kafkaconfig.Edit{Op: kafkaconfig.Op(config.Op), Name: config.Name}
		if config.Value != nil {
			edit.Value = *config.Value
		}
		configure.Edits = append(configure.Edits, edit)
	}
	return k.run(ctx, configure)
}

// describeShareConfigs returns the names and values of the configs that are set for a group.
func describeShareConfigs(m *consumergroup.Machine, group string) (described kmsg.DescribeConfigsResponseResource) {
	for name, value := range m.ShareConfigs(group) {
		described.Configs = append(described.Configs, kmsg.DescribeConfigsResponseResourceConfig{Name: name, Value: &value})
	}
	return described
}
