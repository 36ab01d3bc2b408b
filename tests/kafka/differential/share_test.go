package differential

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// This file has the scripts for the share groups of KIP-932.

// The types of acknowledgement.
const (
	accept int8 = 1 + iota
	release
	reject
	renew
)

type ackBatch = kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch

// acks gives each type to one offset, from the first on.
func acks(first int64, types ...int8) ackBatch {
	return ackBatch{FirstOffset: first, LastOffset: first + int64(len(types)) - 1, AcknowledgeTypes: types}
}

func (m member) shareBeat(topics ...string) *kmsg.ShareGroupHeartbeatRequest {
	return &kmsg.ShareGroupHeartbeatRequest{GroupID: m.group, MemberID: m.id, MemberEpoch: m.generation, SubscribedTopicNames: topics}
}

func groupConfigRequest(group, name, value string) *kmsg.IncrementalAlterConfigsRequest {
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
	}}}
}

// A sharer is a member of a share group, with a session in partition 0 of a topic.
type sharer struct {
	member
	topic [16]byte
	epoch int32 // of the session's next request
}

// joinShare returns a member that has been assigned a topic. Its group starts at the topic's first record.
func (s *session) joinShare(topic string) *sharer {
	s.t.Helper()
	s.awaitCoordinator()
	m := &sharer{member: member{group: s.name("g"), id: s.name("m")}}
	prepare[kmsg.Response](s, groupConfigRequest(m.group, "share.auto.offset.reset", "earliest"))
	s.settle()
	req := m.shareBeat(topic)
	await(s, req, func(res *kmsg.ShareGroupHeartbeatResponse) bool {
		m.generation = res.MemberEpoch
		*req = *m.shareBeat()
		if res.Assignment != nil && len(res.Assignment.TopicPartitions) > 0 {
			m.topic = res.Assignment.TopicPartitions[0].TopicID
		}
		return m.topic != [16]byte{}
	})
	return m
}

// fetchAt returns a ShareFetch with a session epoch.
func (m *sharer) fetchAt(epoch int32, batches ...ackBatch) *kmsg.ShareFetchRequest {
	var p kmsg.ShareFetchRequestTopicPartition
	for _, b := range batches {
		p.AcknowledgementBatches = append(p.AcknowledgementBatches, kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch(b))
	}
	return &kmsg.ShareFetchRequest{
		GroupID: &m.group, MemberID: &m.id, ShareSessionEpoch: epoch, MaxWaitMillis: 100, MaxBytes: 1 << 20, MaxRecords: 100, BatchSize: 100,
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: m.topic, Partitions: []kmsg.ShareFetchRequestTopicPartition{p}}},
	}
}

func (m *sharer) fetch(batches ...ackBatch) *kmsg.ShareFetchRequest {
	m.epoch++
	return m.fetchAt(m.epoch-1, batches...)
}

func (m *sharer) acknowledgeAt(epoch int32, batches ...ackBatch) *kmsg.ShareAcknowledgeRequest {
	return &kmsg.ShareAcknowledgeRequest{
		GroupID: &m.group, MemberID: &m.id, ShareSessionEpoch: epoch,
		Topics: []kmsg.ShareAcknowledgeRequestTopic{{
			TopicID: m.topic, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{{AcknowledgementBatches: batches}},
		}},
	}
}

func (m *sharer) acknowledge(batches ...ackBatch) *kmsg.ShareAcknowledgeRequest {
	m.epoch++
	return m.acknowledgeAt(m.epoch-1, batches...)
}

// acquire fetches until the member gets records, and compares only that answer.
func (s *session) acquire(step string, m *sharer) {
	s.t.Helper()
	req := m.fetch()
	s.record(step, await(s, req, func(res *kmsg.ShareFetchResponse) bool {
		acquired := slices.ContainsFunc(res.Topics, func(t kmsg.ShareFetchResponseTopic) bool {
			return len(t.Partitions) > 0 && len(t.Partitions[0].AcquiredRecords) > 0
		})
		if !acquired {
			*req = *m.fetch()
		}
		return acquired
	}), true)
}

func shareHeartbeats(s *session) {
	topic := s.topic("t", 2)
	m := s.joinShare(topic)
	s.ask("a steady member", m.shareBeat())
	s.ask("a later epoch", m.inGeneration(m.generation+10).shareBeat())
	s.ask("an unknown member", m.withID(s.name("nobody")).shareBeat())
	s.ask("an empty member id", m.withID("").inGeneration(0).shareBeat(topic))
	s.ask("no topics", m.withID(s.name("other")).inGeneration(0).shareBeat())
	s.ask("a bad epoch", m.inGeneration(-2).shareBeat())
	s.ask("a missing group", member{group: s.name("missing"), id: m.id, generation: 1}.shareBeat())
	prepare[kmsg.Response](s, outsider(s.name("stream")).commit(topic, 0, 0))
	s.ask("a group of consumers", member{group: s.name("stream"), id: m.id}.shareBeat(topic))
	s.ask("a consumer in a share group", m.subscribe(topic))

	s.ask("a member", &kmsg.ShareGroupDescribeRequest{GroupIDs: []string{m.group}})
	s.ask("other groups", &kmsg.ShareGroupDescribeRequest{GroupIDs: []string{s.name("missing"), s.name("stream")}})
	s.ask("a share group", &kmsg.DescribeGroupsRequest{Groups: []string{m.group}})
	s.listGroups("a share group", &kmsg.ListGroupsRequest{})
	s.ask("a share group with a member", &kmsg.DeleteGroupsRequest{Groups: []string{m.group}})
	s.ask("leaving", m.inGeneration(leaving).shareBeat())
	s.ask("an empty group", &kmsg.ShareGroupDescribeRequest{GroupIDs: []string{m.group}})
	s.ask("an empty share group", &kmsg.DeleteGroupsRequest{Groups: []string{m.group}})
}

func shareSessions(s *session) {
	topic := s.topic("t", 1)
	s.store(topic, 0, batchOf("a", "b", "c", "d", "e"))
	m := s.joinShare(topic)
	s.ask("no session", m.fetchAt(1))
	s.ask("no session", m.acknowledgeAt(1, acks(0, accept)))
	s.ask("closing no session", m.acknowledgeAt(-1))
	s.ask("opening a session", m.acknowledgeAt(0))
	s.ask("acknowledging while opening", m.fetchAt(0, acks(0, accept)))
	s.acquire("the first records", m)
	s.ask("a later epoch", m.fetchAt(m.epoch+5))
	s.ask("a later epoch", m.acknowledgeAt(m.epoch+5, acks(0, accept)))

	s.ask("batches out of order", m.acknowledge(acks(1, accept), acks(0, accept)))
	s.ask("no type", m.acknowledge(ackBatch{}))
	s.ask("too few types", m.acknowledge(ackBatch{LastOffset: 2, AcknowledgeTypes: []int8{accept, accept}}))
	s.ask("an unknown type", m.acknowledge(acks(0, 9)))
	s.ask("a renewal that is not announced", m.acknowledge(acks(0, renew)))
	renewal := m.acknowledge(acks(0, renew))
	renewal.IsRenewAck = true
	s.ask("a renewal", renewal)
	s.ask("each type", m.acknowledge(acks(0, accept, release, reject)))
	s.ask("a settled record", m.acknowledge(acks(0, accept)))
	s.acquire("a released record", m)
	s.ask("acknowledging in a fetch", m.fetch(acks(3, accept)))
	s.ask("a settled record", m.fetch(acks(3, accept)))

	s.ask("closing", m.acknowledgeAt(-1, acks(1, accept)))
	s.ask("a closed session", m.fetch())
	m.epoch = 0
	s.acquire("a record that a closed session held", m)
	missing := m.fetch()
	missing.Topics[0].Partitions[0].Partition = 5
	s.ask("a missing partition", missing)
	missing = m.fetch()
	missing.Topics[0].TopicID, missing.ForgottenTopicsData = [16]byte{1}, []kmsg.ShareFetchRequestForgottenTopicsData{{TopicID: m.topic, Partitions: []int32{5}}}
	s.ask("a missing topic", missing)
}

func shareOffsets(s *session) {
	s.awaitCoordinator()
	topic, group := s.topic("t", 1), s.name("g")
	s.store(topic, 0, batchOf("a", "b", "c"))
	alter := func(topic string, partition int32, offset int64) kmsg.Request {
		return &kmsg.AlterShareGroupOffsetsRequest{GroupID: group, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{{
			Topic: topic, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{Partition: partition, StartOffset: offset}},
		}}}
	}
	describe := func(topics ...kmsg.DescribeShareGroupOffsetsRequestGroupTopic) kmsg.Request {
		return &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: group, Topics: topics}}}
	}
	remove := func(topic string) kmsg.Request {
		return &kmsg.DeleteShareGroupOffsetsRequest{GroupID: group, Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: topic}}}
	}
	s.ask("a missing group", describe())
	s.ask("a missing group", remove(topic))
	s.ask("a new group", alter(topic, 0, 1))
	s.ask("all topics", describe())
	s.ask("a missing topic", describe(kmsg.DescribeShareGroupOffsetsRequestGroupTopic{Topic: s.name("missing"), Partitions: []int32{0}}))
	s.ask("a missing topic", alter(s.name("missing"), 0, 1))
	s.ask("a missing partition", alter(topic, 5, 1))
	s.ask("a missing topic", remove(s.name("missing")))

	m := s.joinShare(topic)
	s.acquire("from the altered offset", m)
	s.ask("a group with a member", alter(topic, 0, 0))
	s.ask("a group with a member", remove(topic))
	prepare[kmsg.Response](s, m.acknowledgeAt(-1))
	prepare[kmsg.Response](s, m.inGeneration(leaving).shareBeat())
	s.ask("past the end", alter(topic, 0, 100))
	s.ask("a topic", remove(topic))
	s.ask("after a deletion", describe())

	s.ask("a share group's", groupConfigRequest(group, "share.record.lock.duration.ms", "20000"))
	s.ask("a share group's, wrong", groupConfigRequest(group, "share.auto.offset.reset", "never"))
	s.ask("a consumer group's", groupConfigRequest(group, "consumer.session.timeout.ms", "50000"))
	s.settle()
	s.ask("a share group's", describeRequest(kmsg.ConfigResourceTypeGroupConfig, group, "share.record.lock.duration.ms", "share.delivery.count.limit"))
	s.ask("a new share group's", describeRequest(kmsg.ConfigResourceTypeGroupConfig, s.name("new"), "share.auto.offset.reset", "share.isolation.level"))
}
