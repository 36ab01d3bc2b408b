package broker

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/consumergroup/coordinator"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/server/internal/auth"
)

// The operations of Kafka's groups are forwarded whole to the coordinator, so they take Kafka's messages. Their errors
// may be Kafka's own, or have one in their chain. A member needs what a native one does: the consume grant on its group,
// and on all of each topic.

// A KafkaClient is who sent a Kafka request.
type KafkaClient = coordinator.KafkaClient

// askCoordinator forwards a call. It ends when the broker begins to shut down, since a call may wait for other members.
func askCoordinator[Res kmsg.Response](ctx context.Context, b *Broker, call coordinator.KafkaCall) (res Res, err error) {
	if err := b.node.Require(feature.Release2, "Kafka's protocol"); err != nil {
		return res, err
	}
	if key := kmsg.Key(call.Request.Key()); key == kmsg.JoinGroup || key == kmsg.SyncGroup {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(b.serving, cancel)()
	}
	answer, err := b.groups.ServeKafka(ctx, call)
	if err != nil {
		return res, err
	}
	return answer.(Res), nil
}

// JoinKafkaGroup makes the caller a member under the classic protocol. It waits for the group's other members.
func (b *Broker) JoinKafkaGroup(ctx context.Context, client KafkaClient, req kmsg.JoinGroupRequest) (*kmsg.JoinGroupResponse, error) {
	caller := auth.CallerOf(ctx)
	if err := caller.OnGroup(auth.Consume, req.Group); err != nil {
		return nil, err
	}
	for _, topic := range consumergroup.KafkaSubscription(&req) {
		if err := caller.ReadsAll(topic); err != nil {
			return nil, errors.Join(err, kerr.TopicAuthorizationFailed)
		}
	}
	return askCoordinator[*kmsg.JoinGroupResponse](ctx, b, coordinator.KafkaCall{Request: &req, Client: client})
}

// SyncKafkaGroup returns a classic member's assignment. It waits for the group's leader.
func (b *Broker) SyncKafkaGroup(ctx context.Context, req kmsg.SyncGroupRequest) (*kmsg.SyncGroupResponse, error) {
	if err := auth.CallerOf(ctx).OnGroup(auth.Consume, req.Group); err != nil {
		return nil, err
	}
	return askCoordinator[*kmsg.SyncGroupResponse](ctx, b, coordinator.KafkaCall{Request: &req})
}

// KafkaHeartbeat keeps a classic member's session open.
func (b *Broker) KafkaHeartbeat(ctx context.Context, req kmsg.HeartbeatRequest) error {
	if err := auth.CallerOf(ctx).OnGroup(auth.Consume, req.Group); err != nil {
		return err
	}
	_, err := askCoordinator[*kmsg.HeartbeatResponse](ctx, b, coordinator.KafkaCall{Request: &req})
	return err
}

// LeaveKafkaGroup removes members of either protocol, and returns the result for each. An administrator of the group
// may do it too, to remove a static member that will not come back.
func (b *Broker) LeaveKafkaGroup(ctx context.Context, group string, members []kmsg.LeaveGroupRequestMember) ([]kmsg.LeaveGroupResponseMember, error) {
	if err := auth.CallerOf(ctx).OnGroup(auth.Consume|auth.Admin, group); err != nil {
		return nil, err
	}
	req := &kmsg.LeaveGroupRequest{Version: 5, Group: group, Members: members}
	res, err := askCoordinator[*kmsg.LeaveGroupResponse](ctx, b, coordinator.KafkaCall{Request: req})
	if err != nil {
		return nil, err
	}
	return res.Members, nil
}

// KafkaConsumerHeartbeat joins, keeps or removes a member under the protocol of KIP-848. Only the coordinator knows the
// member's whole subscription, so the caller's grants on topics go there with the request.
func (b *Broker) KafkaConsumerHeartbeat(
	ctx context.Context, client KafkaClient, req kmsg.ConsumerGroupHeartbeatRequest,
) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
	caller := auth.CallerOf(ctx)
	if err := caller.OnGroup(auth.Consume, req.Group); err != nil {
		return nil, err
	}
	call := coordinator.KafkaCall{Request: &req, Client: client, Reader: caller.Reader()}
	return askCoordinator[*kmsg.ConsumerGroupHeartbeatResponse](ctx, b, call)
}
