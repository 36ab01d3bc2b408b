package kafkagroup

import "github.com/twmb/franz-go/pkg/kmsg"

// State implements Membership.
func (c *Consumer) State() string {
	switch {
	case len(c.members) == 0:
		return StateEmpty
	case c.stale:
		return "Assigning"
	}
	for _, m := range c.members {
		behind := m.Epoch != c.header.Epoch && m.Epoch != awayEpoch
		if behind || len(m.revoking) > 0 || !m.assigned.equals(m.target) {
			return "Reconciling"
		}
	}
	return StateStable
}

// Away reports whether the member is a static one that has stopped, and whose partitions wait for it.
func (m *Member) Away() bool { return m.Epoch == awayEpoch }

func (c *Consumer) topicNames() map[[16]byte]string {
	byUUID := map[[16]byte]string{}
	for _, t := range c.topics() {
		byUUID[t.UUID] = t.Name
	}
	return byUUID
}

// Owners implements Membership.
func (c *Consumer) Owners() map[NamedPartition]string {
	topics := c.topicNames()
	owners := make(map[NamedPartition]string, len(c.owners))
	for p, m := range c.owners {
		owners[NamedPartition{topics[p.Topic], p.Index}] = m.ID
	}
	return owners
}

// Describe returns the group as ConsumerGroupDescribe has it.
func (c *Consumer) Describe() kmsg.ConsumerGroupDescribeResponseGroup {
	const consumerMemberType = 1
	group := kmsg.NewConsumerGroupDescribeResponseGroup()
	group.State, group.AssignorName = c.State(), c.assignor()
	group.Epoch, group.AssignmentEpoch = c.header.Epoch, c.header.Epoch
	topics := c.topicNames()
	for _, m := range c.Members() {
		group.Members = append(group.Members, kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: m.ID, InstanceID: orNull(m.InstanceId), RackID: orNull(m.Rack), MemberEpoch: m.Epoch, MemberType: consumerMemberType,
			ClientID: m.ClientId, ClientHost: hostOf(m), SubscribedTopics: m.TopicNames, SubscribedTopicRegex: new(m.TopicRegex),
			Assignment: describePartitions(m.assigned, topics), TargetAssignment: describePartitions(m.target, topics),
		})
	}
	return group
}

// describePartitions leaves out those of deleted topics.
func describePartitions(set partitionSet, topics map[[16]byte]string) (described kmsg.Assignment) {
	for _, t := range set.byTopic() {
		uuid := [16]byte(t.TopicUuid)
		if name := topics[uuid]; name != "" {
			described.TopicPartitions = append(described.TopicPartitions, kmsg.AssignmentTopicPartition{TopicID: uuid, Topic: name, Partitions: t.Partitions})
		}
	}
	return described
}
