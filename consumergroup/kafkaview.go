package consumergroup

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/consumergroup/internal/kafkagroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/names"
)

// Kafka's tools see a native stream group as a classic group of consumers, and any queue as a share group. The assignment
// protocol of both is nativeProtocolName.
const nativeProtocolName = "arus"

// addKafkaMembers adds the members that use Kafka's protocol to a view, and names them as the partitions' owners.
func (g *group) addKafkaMembers(v *View) {
	v.Group.KafkaProtocol = g.Kafka.Protocol
	for _, m := range g.kafka.Members() {
		v.Members = append(v.Members, &arusv1.MemberStatus{
			Id: m.ID, Topics: m.Topics, Connected: !m.Away(), ClientId: m.ClientId, ClientHost: m.ClientHost, InstanceId: m.InstanceId,
		})
	}
	owners := g.kafka.Owners()
	for _, p := range v.Partitions {
		p.Owner = owners[kafkagroup.NamedPartition{Topic: p.Topic, Index: p.Partition}]
	}
}

// kafkaType returns the type of group that Kafka's tools list it as.
func (g *group) kafkaType() string {
	if g.queue != nil {
		return kafkagroup.ShareProtocol
	}
	return cmp.Or(g.Kafka.GetProtocol(), kafkagroup.ClassicProtocol)
}

func (g *group) kafkaProtocolType() string {
	if g.queue != nil {
		return kafkagroup.ShareProtocol
	}
	if g.Kafka.GetProtocol() == kafkagroup.ClassicProtocol {
		return g.Kafka.ProtocolType
	}
	return kafkagroup.ConsumerType
}

func (g *group) kafkaState() string {
	switch {
	case g.kafka != nil:
		return g.kafka.State()
	case len(g.members) > 0, g.hasShareConsumers():
		return kafkagroup.StateStable
	}
	return kafkagroup.StateEmpty
}

// ListForKafka serves ListGroups, with no filter.
func (m *Machine) ListForKafka() (groups []kmsg.ListGroupsResponseGroup) {
	for _, g := range inOrder(m.groups) {
		if !g.deleting() {
			groups = append(groups, kmsg.ListGroupsResponseGroup{
				Group: g.name, ProtocolType: g.kafkaProtocolType(), GroupState: g.kafkaState(), GroupType: g.kafkaType(),
			})
		}
	}
	return groups
}

// DescribeClassic serves DescribeGroups for one group. Like Kafka, it does not find one that uses KIP-848, or a queue.
func (m *Machine) DescribeClassic(name string) (described kmsg.DescribeGroupsResponseGroup, err error) {
	g, err := m.group(name)
	if err != nil {
		return described, err
	}
	if g.queue != nil {
		return described, kerr.GroupIDNotFound
	}
	switch membership := g.kafka.(type) {
	case *kafkagroup.Classic:
		return membership.Describe(), nil
	case nil:
		return g.describeNative(), nil
	}
	return described, kerr.GroupIDNotFound
}

// DescribeConsumer serves ConsumerGroupDescribe for one group, which is found only if it uses KIP-848.
func (m *Machine) DescribeConsumer(name string) (described kmsg.ConsumerGroupDescribeResponseGroup, err error) {
	g, err := m.group(name)
	if err != nil {
		return described, err
	}
	consumer, ok := g.kafkaConsumer()
	if !ok {
		return described, kerr.GroupIDNotFound
	}
	return consumer.Describe(), nil
}

func (g *group) describeNative() kmsg.DescribeGroupsResponseGroup {
	described := kmsg.NewDescribeGroupsResponseGroup()
	described.State, described.ProtocolType = g.kafkaState(), kafkagroup.ConsumerType
	owned := map[string][]kmsg.ConsumerMemberAssignmentTopic{} // by member
	for p := range g.partitions {
		if p.Owner == "" || names.IsRetryTopic(p.binding.Topic) {
			continue
		}
		topics := owned[p.Owner]
		if len(topics) == 0 || topics[len(topics)-1].Topic != p.binding.Topic {
			topics = append(topics, kmsg.ConsumerMemberAssignmentTopic{Topic: p.binding.Topic})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, p.index)
		owned[p.Owner] = topics
	}
	for _, m := range inOrder(g.members) {
		metadata, assignment := kmsg.ConsumerMemberMetadata{Topics: m.Topics}, kmsg.ConsumerMemberAssignment{Topics: owned[m.id]}
		described.Protocol = nativeProtocolName
		described.Members = append(described.Members, kmsg.DescribeGroupsResponseGroupMember{
			MemberID: m.id, ProtocolMetadata: metadata.AppendTo(nil), MemberAssignment: assignment.AppendTo(nil),
		})
	}
	return described
}
