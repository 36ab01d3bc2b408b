package coordinator

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/consumergroup/internal/kafkagroup"
	"github.com/arusmq/arus/internal/errs"
)

// DefaultKafkaSessionTimeout is Kafka's own default for the members that use KIP-848.
const DefaultKafkaSessionTimeout = 45 * time.Second

// A kafkaServer serves Kafka's requests during one leadership.
type kafkaServer struct {
	lead     *leadership
	topics   kafkaTopics
	patterns patternCache

	// Guarded by the Coordinator's lock. Each member has one request waiting at most, which bounds them.
	waiting    map[kafkagroup.Ticket]chan consumergroup.KafkaAnswer
	lastTicket kafkagroup.Ticket
}

func newKafkaServer(lead *leadership) *kafkaServer {
	return &kafkaServer{
		lead: lead, topics: kafkaTopics{lead.coordinator.node, lead}, waiting: map[kafkagroup.Ticket]chan consumergroup.KafkaAnswer{},
	}
}

// serve fills in res, which is of the kind that answers the call.
func (k *kafkaServer) serve(ctx context.Context, call KafkaCall, res kmsg.Response) error {
	switch req := call.Request.(type) {
	case *kmsg.JoinGroupRequest:
		return k.join(ctx, call, req, res.(*kmsg.JoinGroupResponse))
	case *kmsg.SyncGroupRequest:
		return k.sync(ctx, req, res.(*kmsg.SyncGroupResponse))
	case *kmsg.HeartbeatRequest:
		return k.run(ctx, consumergroup.KafkaHeartbeat{HeartbeatRequest: req})
	case *kmsg.LeaveGroupRequest:
		return k.leave(ctx, req, res.(*kmsg.LeaveGroupResponse))
	case *kmsg.ConsumerGroupHeartbeatRequest:
		return k.consumerHeartbeat(ctx, call, req, res.(*kmsg.ConsumerGroupHeartbeatResponse))
	case *kmsg.ShareGroupHeartbeatRequest:
		return k.shareHeartbeat(ctx, call, req, res.(*kmsg.ShareGroupHeartbeatResponse))
	case *kmsg.IncrementalAlterConfigsRequest:
		return k.configureShare(ctx, req)
	case *kmsg.OffsetCommitRequest:
		return k.commit(ctx, call.Transaction, req, res.(*kmsg.OffsetCommitResponse))
	case *kmsg.OffsetDeleteRequest:
		return k.deleteOffsets(ctx, req, res.(*kmsg.OffsetDeleteResponse))
	case *kmsg.OffsetFetchRequest:
		return k.fetchOffsets(req, res.(*kmsg.OffsetFetchResponse))
	}
	return k.lead.read(func(m *consumergroup.Machine) error { return describeForKafka(m, call.Request, res) })
}

func describeForKafka(m *consumergroup.Machine, req kmsg.Request, res kmsg.Response) error {
	switch res := res.(type) {
	case *kmsg.ListGroupsResponse:
		res.Groups = m.ListForKafka()
		return nil
	case *kmsg.DescribeGroupsResponse:
		group, err := m.DescribeClassic(first(req.(*kmsg.DescribeGroupsRequest).Groups))
		res.Groups = append(res.Groups, group)
		return err
	case *kmsg.ConsumerGroupDescribeResponse:
		group, err := m.DescribeConsumer(first(req.(*kmsg.ConsumerGroupDescribeRequest).Groups))
		res.Groups = append(res.Groups, group)
		return err
	case *kmsg.ShareGroupDescribeResponse:
		group, err := m.DescribeShare(first(req.(*kmsg.ShareGroupDescribeRequest).GroupIDs))
		res.Groups = append(res.Groups, group)
		return err
	case *kmsg.DescribeConfigsResponse:
		res.Resources = append(res.Resources, describeShareConfigs(m, first(req.(*kmsg.DescribeConfigsRequest).Resources).ResourceName))
		return nil
	}
	return errs.InvalidRequest.New("the groups' coordinator does not serve %s", kmsg.NameForKey(req.Key()))
}

// first returns the first of a list, or the zero value.
func first[T any](list []T) (item T) {
	if len(list) > 0 {
		return list[0]
	}
	return item
}

// run steps the machine with a member's command. Many of those store nothing, so it first confirms that this broker
// still leads. Otherwise it could prolong a session that its successor is about to end.
func (k *kafkaServer) run(ctx context.Context, command consumergroup.Command) error {
	if k.lead.term.Confirm(ctx) != nil {
		return errNoCoordinator
	}
	return k.lead.run(command)
}

// await runs the command that is made with a new ticket, and waits for the answer to that.
func (k *kafkaServer) await(ctx context.Context, command func(kafkagroup.Ticket) consumergroup.Command) (kmsg.Response, error) {
	answered := make(chan consumergroup.KafkaAnswer, 1)
	k.lead.mu.Lock()
	k.lastTicket++
	ticket := k.lastTicket
	k.waiting[ticket] = answered
	k.lead.mu.Unlock()
	defer func() {
		k.lead.mu.Lock()
		defer k.lead.mu.Unlock()
		delete(k.waiting, ticket)
	}()
	if err := k.run(ctx, command(ticket)); err != nil {
		return nil, err
	}
	select {
	case answer := <-answered:
		return answer.Response, answer.Err
	case <-k.lead.ctx.Done():
		return nil, errNoCoordinator
	case <-ctx.Done():
		return nil, errs.Unavailable.New("the request ended while it waited for the group's other members; try again")
	}
}

// answer ends the wait for a ticket, unless its client has gone. The lock is held.
func (k *kafkaServer) answer(a consumergroup.KafkaAnswer) {
	if answered := k.waiting[a.Ticket]; answered != nil {
		delete(k.waiting, a.Ticket)
		answered <- a
	}
}

// newNonce returns random text in the form of a uuid, as Kafka ends its member ids with.
func newNonce() string {
	var b [16]byte
	rand.Read(b[:])
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

func (k *kafkaServer) join(ctx context.Context, call KafkaCall, req *kmsg.JoinGroupRequest, res *kmsg.JoinGroupResponse) error {
	subscribed := kafkagroup.SubscribedTopics(req)
	topics, err := k.topics.confirm(ctx, req.Group, subscribed)
	if err != nil {
		return err
	}
	answer, err := k.await(ctx, func(ticket kafkagroup.Ticket) consumergroup.Command {
		join := kafkagroup.Join{JoinGroupRequest: req, Ticket: ticket, Client: kafkagroup.Client(call.Client), Topics: subscribed, Nonce: newNonce()}
		return consumergroup.KafkaJoin{Join: join, Use: useOf(topics)}
	})
	if err == nil {
		*res = *answer.(*kmsg.JoinGroupResponse)
	}
	return err
}

func (k *kafkaServer) sync(ctx context.Context, req *kmsg.SyncGroupRequest, res *kmsg.SyncGroupResponse) error {
	answer, err := k.await(ctx, func(ticket kafkagroup.Ticket) consumergroup.Command {
		return consumergroup.KafkaSync{SyncGroupRequest: req, Ticket: ticket}
	})
	if err == nil {
		*res = *answer.(*kmsg.SyncGroupResponse)
	}
	return err
}

func (k *kafkaServer) leave(ctx context.Context, req *kmsg.LeaveGroupRequest, res *kmsg.LeaveGroupResponse) error {
	var codes []int16
	if err := k.run(ctx, consumergroup.KafkaLeave{Group: req.Group, Members: req.Members, Codes: &codes}); err != nil {
		return err
	}
	for i, m := range req.Members {
		res.Members = append(res.Members, kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: codes[i]})
	}
	return nil
}

// consumerHeartbeat works out the member's topics afresh each time, so that it follows new topics and changed grants.
func (k *kafkaServer) consumerHeartbeat(
	ctx context.Context, call KafkaCall, req *kmsg.ConsumerGroupHeartbeatRequest, res *kmsg.ConsumerGroupHeartbeatResponse,
) error {
	heartbeat := consumergroup.KafkaConsumerHeartbeat{
		Request: req, Client: kafkagroup.Client(call.Client), SessionTimeout: k.lead.coordinator.KafkaSessionTimeout, Response: res,
	}
	if req.MemberEpoch < 0 { // It is leaving.
		return k.run(ctx, heartbeat)
	}
	if req.MemberID == "" {
		heartbeat.Nonce = newNonce()
	}
	k.lead.mu.Lock()
	heartbeat.Subscription = k.lead.machine.SubscriptionAfter(req)
	k.lead.mu.Unlock()
	subscribed, err := k.patterns.expand(k.topics.node, heartbeat.Subscription, call.Reader)
	if err != nil {
		return err
	}
	topics := k.topics.find(subscribed)
	if req.MemberEpoch == 0 {
		topics, err = k.topics.confirm(ctx, req.Group, subscribed)
	}
	if err != nil {
		return err
	}
	heartbeat.Use = useOf(topics)
	return k.run(ctx, heartbeat)
}
