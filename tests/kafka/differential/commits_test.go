package differential

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A member is who a request about a group comes from.
type member struct {
	group, id  string
	instance   *string
	generation int32 // or its epoch, in the consumer protocol
}

// outsider is a client that commits with no membership.
func outsider(group string) member { return member{group: group, generation: -1} }

func (m member) withID(id string) member {
	m.id = id
	return m
}

func (m member) inGeneration(generation int32) member {
	m.generation = generation
	return m
}

func (m member) commit(topic string, partition int32, offset int64) *kmsg.OffsetCommitRequest {
	p := kmsg.NewOffsetCommitRequestTopicPartition()
	p.Partition, p.Offset = partition, offset
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.MemberID, req.InstanceID, req.Generation = m.group, m.id, m.instance, m.generation
	req.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{p}}}
	return req
}

// offsetsRequest asks for a group's offsets in some partitions of a topic, or for all its offsets if the topic is "".
func offsetsRequest(group, topic string, partitions ...int32) *kmsg.OffsetFetchRequest {
	req := &kmsg.OffsetFetchRequest{Group: group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}}
	if topic != "" {
		req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: partitions}}
		req.Groups[0].Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: topic, Partitions: partitions}}
	}
	return req
}

func deleteOffsetRequest(group, topic string, partition int32) *kmsg.OffsetDeleteRequest {
	return &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{{
		Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: partition}},
	}}}
}

// listGroups compares the part of a listing that is about the script's groups.
func (s *session) listGroups(step string, req *kmsg.ListGroupsRequest) {
	res := prepare[*kmsg.ListGroupsResponse](s, req)
	res.Groups = slices.DeleteFunc(res.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return !strings.HasPrefix(g.Group, s.prefix) })
	s.record(step, res, true)
}

// commits come from no member.
func commits(s *session) {
	s.awaitCoordinator()
	topic, missing, m := s.topic("t", 5), s.name("missing"), outsider(s.name("g"))
	s.store(topic, 0, batchOf("a", "b", "c"))
	s.ask("a missing group", offsetsRequest(m.group, topic, 0))
	s.ask("a member of a missing group", m.withID("nobody").inGeneration(1).commit(topic, 0, 1))
	s.ask("an offset", m.commit(topic, 0, 2))
	s.ask("an earlier offset", m.commit(topic, 0, 1))
	s.ask("an offset past the end", m.commit(topic, 1, 100))
	s.ask("a negative offset", m.commit(topic, 2, -1))
	req := m.commit(topic, 3, 0)
	req.Topics[0].Partitions[0].Metadata, req.Topics[0].Partitions[0].LeaderEpoch = new("note"), 0
	s.ask("metadata and a leader epoch", req)
	req.Topics[0].Partitions[0].Metadata = new(strings.Repeat("x", 4097))
	s.ask("too much metadata", req)
	s.ask("a missing partition", m.commit(topic, 5, 0))
	s.ask("a missing topic", m.commit(missing, 0, 0))
	s.ask("a member of an empty group", m.withID("nobody").inGeneration(1).commit(topic, 0, 3))
	s.ask("an empty group id", outsider("").commit(topic, 0, 0))
	s.ask("a group id with a space", outsider(s.name("a b")).commit(topic, 0, 0))

	s.ask("the offsets committed", offsetsRequest(m.group, topic, 0, 1, 2, 3, 4))
	s.ask("a missing partition", offsetsRequest(m.group, topic, 5))
	s.ask("a missing topic", offsetsRequest(m.group, missing, 0))
	s.ask("a group id with a space", offsetsRequest(s.name("a b"), topic, 0))
	if s.version(kmsg.OffsetFetch) >= 2 {
		s.ask("all offsets", offsetsRequest(m.group, ""))
		s.ask("all offsets of a missing group", offsetsRequest(missing, ""))
	}

	s.ask("an offset", deleteOffsetRequest(m.group, topic, 0))
	s.ask("a partition with no offset", deleteOffsetRequest(m.group, topic, 4))
	s.ask("a missing partition", deleteOffsetRequest(m.group, topic, 5))
	s.ask("a missing topic", deleteOffsetRequest(m.group, missing, 0))
	s.ask("a missing group", deleteOffsetRequest(missing, topic, 0))
	s.ask("an empty group id", deleteOffsetRequest("", topic, 0))
	s.ask("a deleted offset", offsetsRequest(m.group, topic, 0, 1))
}

// groupAdmin is about groups that have only offsets.
func groupAdmin(s *session) {
	s.awaitCoordinator()
	topic, group, missing := s.topic("t", 1), s.name("g"), s.name("missing")
	s.ask("an offset", outsider(group).commit(topic, 0, 0))
	s.ask("a group with only offsets", &kmsg.DescribeGroupsRequest{Groups: []string{group}})
	s.ask("authorized operations", &kmsg.DescribeGroupsRequest{Groups: []string{group}, IncludeAuthorizedOperations: true})
	s.ask("a missing group", &kmsg.DescribeGroupsRequest{Groups: []string{missing}})
	s.ask("no groups", &kmsg.DescribeGroupsRequest{})
	s.listGroups("a group with only offsets", &kmsg.ListGroupsRequest{})
	s.listGroups("empty groups", &kmsg.ListGroupsRequest{StatesFilter: []string{"empty"}})
	s.listGroups("stable groups", &kmsg.ListGroupsRequest{StatesFilter: []string{"Stable"}})
	s.listGroups("an unknown state", &kmsg.ListGroupsRequest{StatesFilter: []string{"Asleep"}})
	s.listGroups("classic groups", &kmsg.ListGroupsRequest{TypesFilter: []string{"Classic"}})
	s.listGroups("consumer groups", &kmsg.ListGroupsRequest{TypesFilter: []string{"consumer"}})

	s.ask("a group and a missing one", &kmsg.DeleteGroupsRequest{Groups: []string{group, missing}})
	s.ask("a deleted group", &kmsg.DeleteGroupsRequest{Groups: []string{group}})
	s.ask("a deleted group", offsetsRequest(group, topic, 0))
	s.listGroups("after deleting", &kmsg.ListGroupsRequest{})
}
