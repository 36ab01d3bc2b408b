package kafkagroup

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// The states that both protocols have.
const (
	StateEmpty  = "Empty"
	StateStable = "Stable"
)

var phaseNames = map[stored.KafkaGroup_Phase]string{
	empty: StateEmpty, joining: "PreparingRebalance", syncing: "CompletingRebalance", stable: StateStable,
}

// State implements Membership.
func (c *Classic) State() string { return phaseNames[c.header.Phase] }

// Describe returns the group as DescribeGroups has it. Metadata is shown only while it is stable, and assignments until
// their generation ends.
func (c *Classic) Describe() kmsg.DescribeGroupsResponseGroup {
	h := c.header
	group := kmsg.NewDescribeGroupsResponseGroup()
	group.State, group.ProtocolType = c.State(), h.ProtocolType
	if h.Phase == stable {
		group.Protocol = h.ProtocolName
	}
	for _, m := range c.Members() {
		member := kmsg.DescribeGroupsResponseGroupMember{MemberID: m.ID, InstanceID: orNull(m.InstanceId), ClientID: m.ClientId, ClientHost: hostOf(m)}
		if h.Phase == stable {
			member.ProtocolMetadata = findProtocol(m.KafkaMember, h.ProtocolName).GetMetadata()
		}
		if h.Phase != syncing {
			member.MemberAssignment = m.Assignment
		}
		group.Members = append(group.Members, member)
	}
	return group
}

// hostOf returns a member's address as Kafka shows it, after a slash.
func hostOf(m *Member) string { return "/" + m.ClientHost }

// Owners implements Membership. While the group is syncing, the assignments are those of a generation that has ended.
func (c *Classic) Owners() map[NamedPartition]string {
	if c.header.ProtocolType != ConsumerType || c.header.Phase == syncing {
		return nil
	}
	owners := map[NamedPartition]string{}
	for _, m := range c.members {
		var assignment kmsg.ConsumerMemberAssignment
		if assignment.ReadFrom(m.Assignment) != nil { // Kafka passes on any bytes, too.
			continue
		}
		for _, t := range assignment.Topics {
			for _, index := range t.Partitions {
				owners[NamedPartition{t.Topic, index}] = m.ID
			}
		}
	}
	return owners
}

// SubscribedTopics returns the topics that a consumer's join subscribes to, in order. It leaves out the names that no
// topic can have, and metadata that cannot be decoded.
func SubscribedTopics(req *kmsg.JoinGroupRequest) (topics []string) {
	if req.ProtocolType != ConsumerType || len(req.Protocols) > maxProtocols {
		return nil
	}
	for _, p := range req.Protocols {
		const versionBytes = 2
		if len(p.Metadata) < versionBytes || len(p.Metadata) > maxMemberBytes {
			continue
		}
		// Every version begins as version 0 does, and some clients send less than their version says.
		var metadata kmsg.ConsumerMemberMetadata
		if metadata.ReadFrom(append(make([]byte, versionBytes), p.Metadata[versionBytes:]...)) == nil {
			topics = append(topics, metadata.Topics...)
		}
	}
	return TopicNames(topics)
}

// TopicNames returns the valid names of a list, in order and each once.
func TopicNames(list []string) []string {
	list = slices.Compact(slices.Sorted(slices.Values(list)))
	return slices.DeleteFunc(list, func(name string) bool { return names.CheckTopic(name) != nil })
}
