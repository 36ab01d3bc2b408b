package consumergroup

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/consumergroup/internal/kafkagroup"
	"github.com/arusmq/arus/internal/errs"
)

// These commands are the requests of Kafka's members. Package kafkagroup describes them. Their errors may be Kafka's own.

// KafkaJoin is JoinGroup. A KafkaAnswer to its ticket follows, unless it is refused.
type KafkaJoin struct {
	kafkagroup.Join
	Use KafkaUse
}

// KafkaSubscription returns the topics that a JoinGroup request subscribes to, if its members are consumers.
func KafkaSubscription(req *kmsg.JoinGroupRequest) []string { return kafkagroup.SubscribedTopics(req) }

func (c KafkaJoin) run(s *step) error {
	g, err := s.groupForKafka(c.Group, c.Use)
	if err != nil {
		return err
	}
	membership, err := s.membershipFor(g, kafkagroup.ClassicProtocol)
	if err != nil {
		return err
	}
	classic := membership.(*kafkagroup.Classic)
	if err := classic.CheckJoin(c.Join); err != nil {
		return err
	}
	s.useForKafka(g, c.Use)
	s.switchProtocol(g, classic)
	classic.Join(s.now, c.Join)
	s.flushKafka(g)
	return nil
}

// groupOfKafkaMember returns the group that a request of a member names.
func (m *Machine) groupOfKafkaMember(name string) (*group, error) {
	g, err := m.group(name)
	if errors.Is(err, errs.GroupNotFound) || err == nil && g.kafka == nil {
		return nil, kerr.UnknownMemberID
	}
	return g, err
}

func (m *Machine) classicGroup(name string) (*group, *kafkagroup.Classic, error) {
	g, err := m.groupOfKafkaMember(name)
	if err != nil {
		return nil, nil, err
	}
	classic, ok := g.kafka.(*kafkagroup.Classic)
	if !ok {
		return nil, nil, kerr.UnknownMemberID
	}
	return g, classic, nil
}

// KafkaSync is SyncGroup. A KafkaAnswer to its ticket follows, unless it is refused.
type KafkaSync struct {
	*kmsg.SyncGroupRequest
	Ticket kafkagroup.Ticket
}

func (c KafkaSync) run(s *step) error {
	g, classic, err := s.classicGroup(c.Group)
	if err != nil {
		return err
	}
	if err := classic.Sync(s.now, c.Ticket, c.SyncGroupRequest); err != nil {
		return err
	}
	s.flushKafka(g)
	return nil
}

// KafkaHeartbeat is the classic protocol's Heartbeat. It changes nothing that is stored.
type KafkaHeartbeat struct{ *kmsg.HeartbeatRequest }

func (c KafkaHeartbeat) run(s *step) error {
	_, classic, err := s.classicGroup(c.Group)
	if err != nil {
		return err
	}
	return classic.Heartbeat(s.now, c.HeartbeatRequest)
}

// KafkaLeave is LeaveGroup.
type KafkaLeave struct {
	Group   string
	Members []kmsg.LeaveGroupRequestMember
	// Codes receives Kafka's error code for each member.
	Codes *[]int16
}

func (c KafkaLeave) run(s *step) error {
	g, err := s.groupOfKafkaMember(c.Group)
	if err != nil {
		return err
	}
	*c.Codes = g.kafka.Leave(s.now, c.Members)
	s.flushKafka(g)
	return nil
}

// removeKafkaMembers fences a group's members. A Kafka client keeps its place in a partition for as long as it is a
// member, so this is the only way to send it back to the committed offsets.
func (s *step) removeKafkaMembers(g *group) {
	if !g.hasKafkaMembers() {
		return
	}
	var all []kmsg.LeaveGroupRequestMember
	for _, m := range g.kafka.Members() {
		all = append(all, kmsg.LeaveGroupRequestMember{MemberID: m.ID})
	}
	g.kafka.Leave(s.now, all)
	s.flushKafka(g)
}

// KafkaConsumerHeartbeat is ConsumerGroupHeartbeat. The topics of Use are those that the member subscribes to, in order.
type KafkaConsumerHeartbeat struct {
	Request        *kmsg.ConsumerGroupHeartbeatRequest
	Client         kafkagroup.Client
	Subscription   kafkagroup.Subscription
	SessionTimeout time.Duration
	Nonce          string
	Use            KafkaUse
	// Response receives the answer.
	Response *kmsg.ConsumerGroupHeartbeatResponse
}

// SubscriptionAfter returns what the member that sent a heartbeat subscribes to.
func (m *Machine) SubscriptionAfter(req *kmsg.ConsumerGroupHeartbeatRequest) kafkagroup.Subscription {
	var consumer *kafkagroup.Consumer
	if g, err := m.group(req.Group); err == nil {
		consumer, _ = g.kafkaConsumer()
	}
	return consumer.SubscriptionAfter(req)
}

func (c KafkaConsumerHeartbeat) run(s *step) error {
	heartbeat := kafkagroup.Heartbeat{
		ConsumerGroupHeartbeatRequest: c.Request, Client: c.Client, Subscription: c.Subscription, SessionTimeout: c.SessionTimeout, Nonce: c.Nonce,
	}
	for _, t := range c.Use.Topics {
		heartbeat.Subscribed = append(heartbeat.Subscribed, t.Name)
	}
	g, err := s.groupForKafka(c.Request.Group, c.Use)
	if err != nil {
		return err
	}
	membership, err := s.membershipFor(g, kafkagroup.ConsumerProtocol)
	if err != nil {
		return err
	}
	consumer := membership.(*kafkagroup.Consumer)
	if err := consumer.CheckHeartbeat(heartbeat); err != nil {
		return err
	}
	s.useForKafka(g, c.Use)
	s.switchProtocol(g, consumer)
	*c.Response = *consumer.Heartbeat(s.now, heartbeat)
	s.flushKafka(g)
	return nil
}
