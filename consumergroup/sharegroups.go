package consumergroup

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/consumergroup/internal/kafkagroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/kafkaconfig"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// A share group of Kafka's (KIP-932) is a queue group. A share consumer's heartbeats create the group, bind its topics and
// tell it their partitions. It gets its records through share sessions, which are ordinary members: see sharesessions.go.

// ShareHeartbeat is ShareGroupHeartbeat.
type ShareHeartbeat struct {
	Request kafkagroup.ShareHeartbeat
	// Bind has the topics that the member has only now begun to subscribe to. So a heartbeat does not undo an unbinding.
	Bind []Binding
	// ProducerID is as in Create.
	ProducerID uint64
	// Response receives the answer.
	Response *kmsg.ShareGroupHeartbeatResponse
}

// ShareSubscription returns the topics that the sender of a heartbeat names, and those that it subscribed to before.
func (m *Machine) ShareSubscription(req *kmsg.ShareGroupHeartbeatRequest) (named, before []string) {
	var share *kafkagroup.Share
	if g, err := m.group(req.GroupID); err == nil {
		share = g.share
	}
	return share.SubscriptionAfter(req)
}

func (c ShareHeartbeat) run(s *step) error {
	g, err := s.shareGroup(c.Request.GroupID)
	if err != nil {
		return err
	}
	share := kafkagroup.NewShare(&stored.KafkaGroup{Protocol: kafkagroup.ShareProtocol}, &s.kafkaBudget)
	if g != nil && g.share != nil {
		share = g.share
	}
	if err := share.CheckHeartbeat(c.Request); err != nil {
		return err
	}
	switch {
	case g == nil:
		g, err = s.createShareGroup(c.Request.GroupID, c.ProducerID, c.Bind)
	case len(c.Bind) > 0:
		err = s.bindForShareConsumer(g, c.Bind)
	}
	if err != nil {
		return err
	}
	g.share, g.Kafka = share, share.Header()
	*c.Response = *share.Heartbeat(s.now, c.Request, g.boundTopics(c.Request.Subscribed))
	s.addOutput(g, share.TakeOutput())
	return nil
}

// shareGroup returns the queue of a name, or nil if no group has that name.
func (m *Machine) shareGroup(name string) (*group, error) {
	g, err := m.group(name)
	switch {
	case errors.Is(err, errs.GroupNotFound):
		return nil, nil
	case err == nil && g.queue == nil:
		return nil, errs.ModeMismatch.New("group %q is a stream group, and a share group is a queue; use another group.id", name)
	}
	return g, err
}

// createShareGroup makes a queue as its first member would, but with Kafka's limit on deliveries.
func (s *step) createShareGroup(name string, producerID uint64, bindings []Binding) (*group, error) {
	config := &arusv1.GroupConfig{MaxAttempts: new(kafkaconfig.ShareConfigs{}.MaxAttempts())}
	return s.create(Create{
		Group: name, Mode: arusv1.GroupMode_GROUP_MODE_QUEUE, Config: config, Bindings: bindings, ProducerID: producerID, ByMember: true,
	})
}

func (s *step) bindForShareConsumer(g *group, bindings []Binding) error {
	for _, b := range bindings {
		if b.SkipsUnacked && g.releases() && g.binding(b.Topic) == nil {
			return errs.InvalidRequest.New("the share.auto.offset.reset of group %q could have topic %q drop its earlier records unread; "+
				"if that is meant, bind it with `arus group update`", g.name, b.Topic)
		}
	}
	return s.update(g, Update{Bind: bindings})
}

// boundTopics returns those of some topics that exist and that the group reads.
func (g *group) boundTopics(topicNames []string) (topics []kafkagroup.Topic) {
	for _, name := range topicNames {
		if b := g.binding(name); b != nil && !topicMissing(b) {
			topics = append(topics, kafkagroup.Topic{Name: name, UUID: names.TopicUUID(b.TopicId), Partitions: b.Partitions})
		}
	}
	return topics
}

func (g *group) hasShareConsumers() bool { return g.share != nil && g.share.Size() > 0 }

func (g *group) checkNoShareConsumers() error {
	if !g.hasShareConsumers() {
		return nil
	}
	return errs.GroupInUse.New("group %q has share consumers, such as %q, which would create it again; stop them first", g.name, g.share.Members()[0].ID)
}

// shareConsumers describes each share consumer once, with the records of all its sessions.
func (g *group) shareConsumers() []*arusv1.MemberStatus {
	byID := map[string]*arusv1.MemberStatus{}
	if g.share != nil {
		for _, m := range g.share.Members() {
			byID[m.ID] = &arusv1.MemberStatus{Id: m.ID, Topics: m.TopicNames, Connected: true, ClientId: m.ClientId, ClientHost: m.ClientHost}
		}
	}
	for _, m := range g.members {
		if !m.isShareSession() {
			continue
		}
		if byID[m.ShareMember] == nil { // A session may outlast its consumer's heartbeats.
			byID[m.ShareMember] = &arusv1.MemberStatus{Id: m.ShareMember}
		}
		status := byID[m.ShareMember]
		status.Connected = status.Connected || m.session != 0
		status.InFlight += int32(m.worker.Held())
		status.Prefetch += int32(max(m.worker.Held(), m.worker.Limit()))
	}
	return inOrder(byID)
}

// DescribeShare serves ShareGroupDescribe for one group, which is found only if it is a queue. It has native members too.
func (m *Machine) DescribeShare(name string) (kmsg.ShareGroupDescribeResponseGroup, error) {
	described := kmsg.NewShareGroupDescribeResponseGroup()
	g, err := m.group(name)
	if err != nil {
		return described, err
	}
	if g.queue == nil {
		return described, kerr.GroupIDNotFound
	}
	described.GroupState, described.Assignor = g.kafkaState(), nativeProtocolName
	described.GroupEpoch, described.AssignmentEpoch = g.Kafka.GetEpoch(), g.Kafka.GetEpoch()
	if g.share != nil {
		for _, consumer := range g.share.Members() {
			described.Members = append(described.Members, consumer.DescribeShare())
		}
	}
	for _, native := range inOrder(g.members) {
		if !native.isShareSession() {
			described.Members = append(described.Members, native.describeForShareTools())
		}
	}
	return described, g.addAssignments(described.Members)
}

// maxDescribedPartitions bounds the assignments in a description of a share group. Each member has all of its topics' partitions.
const maxDescribedPartitions = 1 << 22

func (g *group) addAssignments(members []kmsg.ShareGroupDescribeResponseGroupMember) error {
	type assignment = kmsg.ShareGroupDescribeResponseGroupMemberAssignmentTopicPartition
	byTopic := map[string]assignment{} // The members share their lists of partitions.
	for _, t := range g.assignableTopics() {
		byTopic[t.Name] = assignment{TopicID: t.UUID, Topic: t.Name, Partitions: t.Indexes()}
	}
	count := 0
	for i := range members {
		for _, topic := range members[i].SubscribedTopicNames {
			if assigned, bound := byTopic[topic]; bound {
				members[i].Assignment.TopicPartitions = append(members[i].Assignment.TopicPartitions, assigned)
				count += len(assigned.Partitions)
			}
		}
		if count > maxDescribedPartitions {
			return errs.LimitExceeded.New("the members of group %q have over %d partitions in all; use `arus group describe`", g.name, maxDescribedPartitions)
		}
	}
	return nil
}

func (m *member) describeForShareTools() kmsg.ShareGroupDescribeResponseGroupMember {
	described := kmsg.ShareGroupDescribeResponseGroupMember{MemberID: m.id}
	for _, b := range m.group.Bindings {
		if m.subscribes(b.Topic) && !names.IsRetryTopic(b.Topic) {
			described.SubscribedTopicNames = append(described.SubscribedTopicNames, b.Topic)
		}
	}
	return described
}

func (g *group) shareConfigs() kafkaconfig.ShareConfigs {
	return kafkaconfig.ShareConfigsOf(g.ShareConfigs, g.Config)
}

// ShareConfigs returns the configs that are set for a share group. There are none unless the name is a queue's.
func (m *Machine) ShareConfigs(name string) kafkaconfig.ShareConfigs {
	if g, _ := m.shareGroup(name); g != nil {
		return g.shareConfigs()
	}
	return nil
}

// ConfigureShare changes a share group's configs. It creates the group if there is none, since Kafka's tools set a
// group's configs before its first member joins.
type ConfigureShare struct {
	Group  string
	Edits  []kafkaconfig.Edit
	DryRun bool
	// ProducerID is as in Create.
	ProducerID uint64
}

func (c ConfigureShare) run(s *step) error {
	g, err := s.shareGroup(c.Group)
	if err != nil {
		return err
	}
	configs, err := s.ShareConfigs(c.Group).With(c.Edits)
	if err != nil || c.DryRun {
		return err
	}
	if g == nil {
		g, err = s.createShareGroup(c.Group, c.ProducerID, nil)
	}
	if err != nil {
		return err
	}
	if err := s.update(g, Update{Config: &arusv1.GroupConfig{MaxAttempts: new(configs.MaxAttempts())}}); err != nil {
		return err
	}
	g.ShareConfigs = configs
	return nil
}
