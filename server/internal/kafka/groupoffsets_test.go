package kafka_test

import (
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/server"
)

// offsetCommitRequest commits with no membership.
func offsetCommitRequest(group, topic string, partitions ...kmsg.OffsetCommitRequestTopicPartition) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Version: 9, Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: partitions}}}
}

func (w *wire) commitOffset(group, topic string, partition int32, offset int64) int16 {
	w.t.Helper()
	req := offsetCommitRequest(group, topic, kmsg.OffsetCommitRequestTopicPartition{Partition: partition, Offset: offset, LeaderEpoch: -1})
	return call[*kmsg.OffsetCommitResponse](w, req).Topics[0].Partitions[0].ErrorCode
}

// committedOffsets returns nil if the request is refused.
func (w *wire) committedOffsets(group, topic string, partitions ...int32) (offsets []int64) {
	w.t.Helper()
	req := &kmsg.OffsetFetchRequest{Version: 7, Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: partitions}}}
	for _, t := range call[*kmsg.OffsetFetchResponse](w, req).Topics {
		for _, p := range t.Partitions {
			offsets = append(offsets, p.Offset)
		}
	}
	return offsets
}

// joinGroupRequest is of a version in which a new member joins at its first request.
func joinGroupRequest(group string, topics ...string) *kmsg.JoinGroupRequest {
	metadata := kmsg.ConsumerMemberMetadata{Topics: topics}
	return &kmsg.JoinGroupRequest{
		Version: 3, Group: group, ProtocolType: "consumer", SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 100,
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: metadata.AppendTo(nil)}},
	}
}

func regexHeartbeat(group, pattern string) *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: group, MemberID: "m", RebalanceTimeoutMillis: 60_000, SubscribedTopicRegex: &pattern, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
}

func TestACommitIsReadBackInEveryVersion(t *testing.T) {
	t.Parallel()
	w := dial(t, startWithTopic(t, 2))
	for version := range int16(10) {
		commit := offsetCommitRequest("g", "t", kmsg.OffsetCommitRequestTopicPartition{Offset: int64(version), LeaderEpoch: 3, Metadata: new("\xffmine")})
		commit.Version = version
		expectCode(t, "the commit", call[*kmsg.OffsetCommitResponse](w, commit).Topics[0].Partitions[0].ErrorCode, nil)
		res := call[*kmsg.OffsetFetchResponse](w, &kmsg.OffsetFetchRequest{
			Version: version, Group: "g", Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: []int32{0}}},
			Groups: []kmsg.OffsetFetchRequestGroup{{Group: "g", MemberEpoch: -1}},
		})
		var got kmsg.OffsetFetchResponseTopicPartition
		if version < 8 {
			got = res.Topics[0].Partitions[0]
		} else {
			equal(t, "the partitions with an offset", len(res.Groups[0].Topics[0].Partitions), 1)
			got = kmsg.OffsetFetchResponseTopicPartition(res.Groups[0].Topics[0].Partitions[0])
		}
		equal(t, "the commit", []any{got.Offset, *got.Metadata, got.LeaderEpoch == 3}, []any{int64(version), "\xffmine", version >= 6})
	}
	equal(t, "partitions with no offset", w.committedOffsets("g", "t", 1, 2), []int64{-1, -1})
	equal(t, "a missing group", w.committedOffsets("h", "t", 0), []int64{-1})

	mixed := offsetCommitRequest("g", "t",
		kmsg.OffsetCommitRequestTopicPartition{Partition: 0, Metadata: new(strings.Repeat("m", 4097))},
		kmsg.OffsetCommitRequestTopicPartition{Partition: 1},
		kmsg.OffsetCommitRequestTopicPartition{Partition: 2})
	for i, p := range call[*kmsg.OffsetCommitResponse](w, mixed).Topics[0].Partitions {
		expectCode(t, "a part of a commit", p.ErrorCode, []*kerr.Error{kerr.OffsetMetadataTooLarge, nil, kerr.UnknownTopicOrPartition}[i])
	}
	equal(t, "what it stored", w.committedOffsets("g", "t", 0, 1), []int64{9, 0})
	expectCode(t, "a missing topic", w.commitOffset("g", "missing", 0, 0), kerr.UnknownTopicOrPartition)
	expectCode(t, "an empty group id", w.commitOffset("", "t", 0, 0), kerr.InvalidGroupID)
}

func TestACommitPastTheEndReleasesNothing(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 1)
	admin, w := nativeClient(t, b).Admin(), dial(t, b)
	w.produce("t", 0, batchOf(unnumbered, "a", "b", "c"))
	expectCode(t, "within the log", w.commitOffset("g", "t", 0, 1), nil)
	expectCode(t, "past its end", w.commitOffset("g", "t", 0, 4), nil)
	equal(t, "Kafka's offset", w.committedOffsets("g", "t", 0), []int64{4})
	p := must(admin.DescribeGroup(patient(t), "g"))(t).GetPartitions()[0]
	equal(t, "the position and the lag", []int64{p.GetCommittedOffset(), p.GetLag()}, []int64{1, 2})

	untilAcked := &arusv1.TopicConfig{Retention: &arusv1.Retention{Rule: &arusv1.Retention_UntilAcked{UntilAcked: true}}}
	must(admin.CreateTopic(patient(t), "jobs", untilAcked))(t)
	expectCode(t, "past the end of an until-acked topic", w.commitOffset("g", "jobs", 0, 1), kerr.OffsetOutOfRange)

	equal(t, "deleting the topic", admin.DeleteTopic(patient(t), "t"), nil)
	createTopic(t, b, "t", 1)
	equal(t, "the offset in the new topic", w.committedOffsets("g", "t", 0), []int64{-1})
}

func TestACommitIsNotConfirmedWhileItsPartitionHasNoLeader(t *testing.T) {
	t.Parallel()
	brokers := testbroker.StartCluster(t, 3, server.Config{})
	admin := nativeClient(t, brokers[0]).Admin()
	must(admin.CreateTopic(patient(t), "t", &arusv1.TopicConfig{Partitions: new(int32(3)), Replicas: new(int32(1))}))(t)
	fillPartitions(t, brokers[0], "t", 3, "a")
	coordinator := must(admin.DescribeCluster(patient(t)))(t).GetCoordinator()
	w := dial(t, brokers[coordinator-1])
	leaders := call[*kmsg.MetadataResponse](w, &kmsg.MetadataRequest{Version: 1}).Topics[0].Partitions
	elsewhere := leaders[slices.IndexFunc(leaders, func(p kmsg.MetadataResponseTopicPartition) bool { return uint64(p.Leader) != coordinator })]
	partition, leader := elsewhere.Partition, brokers[elsewhere.Leader-1]

	leader.Stop()
	expectCode(t, "with no leader", w.commitOffset("g", "t", partition, 1), kerr.CoordinatorLoadInProgress)
	leader.Start()
	eventually(t, "the commit is confirmed", func() bool { return w.commitOffset("g", "t", partition, 1) == 0 })
	described := must(nativeClient(t, leader).Admin().DescribeGroup(patient(t), "g"))(t)
	equal(t, "the group's position", described.GetPartitions()[partition].GetCommittedOffset(), int64(1))
}

func TestKafkasToolsManageGroups(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 1)
	createTopic(t, b, "u", 1)
	w := dial(t, b)
	const id = "listener#0"
	expectCode(t, "a commit", w.commitOffset(id, "t", 0, 0), nil)
	expectCode(t, "a commit", w.commitOffset(id, "u", 0, 0), nil)
	joined := call[*kmsg.JoinGroupResponse](w, joinGroupRequest(id, "t"))
	call[*kmsg.SyncGroupResponse](w, &kmsg.SyncGroupRequest{Group: id, MemberID: joined.MemberID, Generation: joined.Generation})
	call[*kmsg.ConsumerGroupHeartbeatResponse](w, regexHeartbeat("new", "t"))
	expectCode(t, "a commit", w.commitOffset("idle", "t", 0, 0), nil)
	must(nativeClient(t, b).Admin().DescribeGroup(patient(t), "listener_x230.kafka-id"))(t)

	list := func(states, types []string) (groups []string) {
		for _, g := range call[*kmsg.ListGroupsResponse](w, &kmsg.ListGroupsRequest{Version: 5, StatesFilter: states, TypesFilter: types}).Groups {
			groups = append(groups, g.Group)
		}
		return groups
	}
	equal(t, "stable groups", list([]string{"stable"}, nil), []string{id, "new"})
	equal(t, "classic groups", list(nil, []string{"Classic"}), []string{"idle", id})

	classic := call[*kmsg.DescribeGroupsResponse](w, &kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{id, "missing"}}).Groups
	equal(t, "the classic group", []string{classic[0].Protocol, classic[0].Members[0].ClientHost, classic[1].State}, []string{"range", "/127.0.0.1", "Dead"})
	consumer := call[*kmsg.ConsumerGroupDescribeResponse](w, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{"new", id}}).Groups
	equal(t, "the assignment", consumer[0].Members[0].Assignment.TopicPartitions[0].Topic, "t")
	expectCode(t, "a group of another protocol", consumer[1].ErrorCode, kerr.GroupIDNotFound)

	first := make([]kmsg.OffsetDeleteRequestTopicPartition, 1)
	deleted := call[*kmsg.OffsetDeleteResponse](w, &kmsg.OffsetDeleteRequest{
		Group: id, Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: "t", Partitions: first}, {Topic: "u", Partitions: first}},
	}).Topics
	expectCode(t, "deleting a subscribed offset", deleted[0].Partitions[0].ErrorCode, kerr.GroupSubscribedToTopic)
	equal(t, "the offsets", append(w.committedOffsets(id, "t", 0), w.committedOffsets(id, "u", 0)...), []int64{0, -1})

	for i, g := range call[*kmsg.DeleteGroupsResponse](w, &kmsg.DeleteGroupsRequest{Groups: []string{id, "idle", "missing"}}).Groups {
		expectCode(t, "deleting "+g.Group, g.ErrorCode, []*kerr.Error{kerr.NonEmptyGroup, nil, kerr.GroupIDNotFound}[i])
	}
	expectCode(t, "leaving", call[*kmsg.LeaveGroupResponse](w, &kmsg.LeaveGroupRequest{Group: id, MemberID: joined.MemberID}).ErrorCode, nil)
	expectCode(t, "leaving again", call[*kmsg.LeaveGroupResponse](w, &kmsg.LeaveGroupRequest{Group: id, MemberID: joined.MemberID}).ErrorCode, kerr.UnknownMemberID)
	equal(t, "empty groups", list([]string{"Empty"}, nil), []string{id})
}

func TestAWaitingJoinEndsWithTheBroker(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 1)
	join := joinGroupRequest("g", "t")
	join.RebalanceTimeoutMillis = 600_000
	w, late := dial(t, b), dial(t, b)
	joined := call[*kmsg.JoinGroupResponse](w, join)
	late.send(join)
	heartbeat := &kmsg.HeartbeatRequest{Group: "g", MemberID: joined.MemberID, Generation: joined.Generation}
	eventually(t, "the join waits", func() bool {
		return call[*kmsg.HeartbeatResponse](w, heartbeat).ErrorCode == kerr.RebalanceInProgress.Code
	})
	b.Stop()
	expectCode(t, "the join", must(late.receive(join))(t).(*kmsg.JoinGroupResponse).ErrorCode, kerr.CoordinatorNotAvailable)
}

func TestANativeGroupHasAnOffsetInANewPartitionAtOnce(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 1)
	admin, w := nativeClient(t, b).Admin(), dial(t, b)
	must(admin.CreateGroup(patient(t), &arusv1.CreateGroupRequest{Name: "g", Bindings: []*arusv1.Binding{{Topic: "t"}}}))(t)
	must(admin.UpdateTopic(patient(t), "t", &arusv1.TopicConfig{Partitions: new(int32(2))}))(t)
	equal(t, "an added partition", w.committedOffsets("g", "t", 1), []int64{0})

	equal(t, "deleting the topic", admin.DeleteTopic(patient(t), "t"), nil)
	equal(t, "a deleted topic", w.committedOffsets("g", "t", 0), []int64{-1})
	createTopic(t, b, "t", 1)
	equal(t, "the next topic of that name", w.committedOffsets("g", "t", 0), []int64{0})
}

func TestAnOffsetFetchWithNoCoordinatorGetsAnErrorThatJavaRetries(t *testing.T) {
	t.Parallel()
	brokers := testbroker.StartCluster(t, 3, server.Config{})
	createTopic(t, brokers[0], "t", 1)
	w := dial(t, brokers[0])
	expectCode(t, "a commit", w.commitOffset("g", "t", 0, 0), nil)
	brokers[1].Crash()
	brokers[2].Crash()
	expectCode(t, "version 7", call[*kmsg.OffsetFetchResponse](w, &kmsg.OffsetFetchRequest{Version: 7, Group: "g"}).ErrorCode, kerr.NotCoordinator)
	many := &kmsg.OffsetFetchRequest{Version: 8, Groups: []kmsg.OffsetFetchRequestGroup{{Group: "g"}}}
	expectCode(t, "version 8", call[*kmsg.OffsetFetchResponse](w, many).Groups[0].ErrorCode, kerr.NotCoordinator)
}

func TestALargeResultAboutGroupsWaitsForMemory(t *testing.T) {
	t.Parallel()
	b := startWithLeastMemory(t)
	w := b.dial()
	w.produce("t", 0, batchOf(unnumbered, strings.Repeat("x", batch.MaxRecordBytes)))
	join := joinGroupRequest("g", "t")
	join.RebalanceTimeoutMillis = 500
	join.Protocols[0].Metadata = append(join.Protocols[0].Metadata, make([]byte, 100<<10)...)
	joined := call[*kmsg.JoinGroupResponse](w, join)
	call[*kmsg.SyncGroupResponse](w, &kmsg.SyncGroupRequest{Group: "g", MemberID: joined.MemberID, Generation: joined.Generation})
	for range 2 { // Each takes half of the memory for replies.
		deaf := b.dial()
		must(0, deaf.Conn.(*net.TCPConn).SetReadBuffer(4<<10))(t)
		deaf.send(fetchRequest("t", 0))
		must(deaf.Read(make([]byte, 1)))(t)
	}
	described := call[*kmsg.DescribeGroupsResponse](w, &kmsg.DescribeGroupsRequest{Groups: []string{"g"}})
	equal(t, "the metadata's size", len(described.Groups[0].Members[0].ProtocolMetadata), len(join.Protocols[0].Metadata))
	equal(t, "room was made first", b.log.has("a Kafka client is not reading"), true)
}
