package kafka_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func TestANewShareGroupStartsAtTheFirstRecordUnlessItIsToldOtherwise(t *testing.T) {
	t.Parallel()
	for reset, want := range map[string][]string{
		"": {"old@0#1", "new@1#1"}, "by_duration:PT1H": {"old@0#1", "new@1#1"}, "latest": {"new@1#1"}, "by_duration:PT0S": {"new@1#1"},
	} {
		t.Run(reset, func(t *testing.T) {
			t.Parallel()
			w := dial(t, startWithTopic(t, 1))
			w.produce("t", 0, batchOf(unnumbered, "old"))
			stored := time.Now().UnixMilli()
			eventually(t, "the record is in the past", func() bool { return time.Now().UnixMilli() > stored })
			if reset != "" {
				expectCode(t, "the config", w.setGroupConfig("g", "share.auto.offset.reset", reset), nil)
			}
			s := joinShare(w, "m", 0)
			w.produce("t", 0, batchOf(unnumbered, "new"))
			s.expect(want...)
		})
	}
}

func TestAShareGroupsConfigsAreItsQueuesSettings(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 1)
	w, admin := dial(t, b), nativeClient(t, b).Admin()
	limit := func() string {
		return *call[*kmsg.DescribeConfigsResponse](w, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "g", ConfigNames: []string{"share.delivery.count.limit"},
		}}}).Resources[0].Configs[0].Value
	}
	for name, value := range map[string]string{
		"share.auto.offset.reset": "by_duration:P", "share.isolation.level": "read_uncommitted", "share.record.lock.duration.ms": "5", "unknown": "1",
	} {
		expectCode(t, name, w.setGroupConfig("g", name, value), kerr.InvalidConfig)
	}
	equal(t, "the groups after refusals", len(call[*kmsg.ListGroupsResponse](w, &kmsg.ListGroupsRequest{}).Groups), 0)
	equal(t, "the default", limit(), "5")
	expectCode(t, "the limit", w.setGroupConfig("g", "share.delivery.count.limit", "7"), nil)
	equal(t, "the attempts", awaitQueue(t, admin, 0, 0).GetSummary().GetGroup().GetConfig().GetMaxAttempts(), int32(7))
	for _, attempts := range []int32{2, 5} {
		must(admin.UpdateGroup(patient(t), &arusv1.UpdateGroupRequest{Name: "g", Config: &arusv1.GroupConfig{MaxAttempts: &attempts}}))(t)
		equal(t, "the limit after an update", limit(), string('0'+attempts))
	}

	expectCode(t, "a commit", w.commitOffset("stream", "t", 0, 0), nil)
	expectCode(t, "a stream group's config", w.setGroupConfig("stream", "share.auto.offset.reset", "latest"), kerr.InvalidConfig)
	expectCode(t, "joining it", call[*kmsg.ShareGroupHeartbeatResponse](w, shareHeartbeat("stream", "m", 0, "t")).ErrorCode, kerr.InconsistentGroupProtocol)
}

func TestAShareConsumerFollowsItsTopicsAndUndoesNoUnbinding(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 1)
	w, admin := dial(t, b), nativeClient(t, b).Admin()
	joined := call[*kmsg.ShareGroupHeartbeatResponse](w, shareHeartbeat("g", "m", 0, "t", "later"))
	equal(t, "the first assignment", len(joined.Assignment.TopicPartitions), 1)
	beat := func() *kmsg.ShareGroupHeartbeatResponseAssignment {
		res := call[*kmsg.ShareGroupHeartbeatResponse](w, shareHeartbeat("g", "m", joined.MemberEpoch))
		expectCode(t, "a heartbeat", res.ErrorCode, nil)
		return res.Assignment
	}
	equal(t, "an assignment is sent again", beat() != nil, false)
	createTopic(t, b, "later", 2)
	equal(t, "the new topic's partitions", beat().TopicPartitions[0].Partitions, []int32{0, 1})
	must(admin.UpdateTopic(patient(t), "later", &arusv1.TopicConfig{Partitions: new(int32(3))}))(t)
	eventually(t, "it has the new partition", func() bool { a := beat(); return a != nil && len(a.TopicPartitions[0].Partitions) == 3 })
	must(admin.UpdateGroup(patient(t), &arusv1.UpdateGroupRequest{Name: "g", Unbind: []*arusv1.Binding{{Topic: "t"}}}))(t)
	equal(t, "the topics after an unbinding", len(beat().TopicPartitions), 1)

	deleteGroup := func() int16 {
		return call[*kmsg.DeleteGroupsResponse](w, &kmsg.DeleteGroupsRequest{Groups: []string{"g"}}).Groups[0].ErrorCode
	}
	expectCode(t, "deleting the group", deleteGroup(), kerr.NonEmptyGroup)
	expectCode(t, "leaving", call[*kmsg.ShareGroupHeartbeatResponse](w, shareHeartbeat("g", "m", -1)).ErrorCode, nil)
	expectCode(t, "deleting it once it is empty", deleteGroup(), nil)
}

func TestAShareGroupsOffsetsAreMovedAndDeleted(t *testing.T) {
	t.Parallel()
	w := dial(t, startWithTopic(t, 1))
	w.produce("t", 0, batchOf(unnumbered, "a", "b", "c"))
	alter := func(offset int64) *kmsg.AlterShareGroupOffsetsResponse {
		return call[*kmsg.AlterShareGroupOffsetsResponse](w, alterShareOffsets("g", "t", offset))
	}
	describe := func() []kmsg.DescribeShareGroupOffsetsResponseGroupTopic {
		req := &kmsg.DescribeShareGroupOffsetsRequest{Version: 1, Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: "g"}}}
		return call[*kmsg.DescribeShareGroupOffsetsResponse](w, req).Groups[0].Topics
	}
	expectCode(t, "a seek", alter(2).Topics[0].Partitions[0].ErrorCode, nil)
	expectCode(t, "one past the end", alter(4).Topics[0].Partitions[0].ErrorCode, kerr.OffsetOutOfRange)
	p := describe()[0].Partitions[0]
	equal(t, "the start and the lag", []int64{p.StartOffset, p.Lag}, []int64{2, 1})

	s := joinShare(w, "m", 0)
	s.expect("c@2#1")
	expectCode(t, "a seek with a member", alter(0).ErrorCode, kerr.NonEmptyGroup)
	s.closeSession()
	call[*kmsg.ShareGroupHeartbeatResponse](w, shareHeartbeat("g", "m", -1))
	remove := &kmsg.DeleteShareGroupOffsetsRequest{GroupID: "g", Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: "t"}}}
	expectCode(t, "deleting", call[*kmsg.DeleteShareGroupOffsetsResponse](w, remove).Topics[0].ErrorCode, nil)
	equal(t, "the topics that are left", len(describe()), 0)
}

func alterShareOffsets(group, topic string, offset int64) *kmsg.AlterShareGroupOffsetsRequest {
	return &kmsg.AlterShareGroupOffsetsRequest{GroupID: group, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{{
		Topic: topic, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{StartOffset: offset}},
	}}}
}

func TestBadShareRequestsAreRefusedAndChangeNothing(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 1)
	s := joinShare(dial(t, b), "m", 0)
	s.produce("t", 0, batchOf(unnumbered, "a", "b"))
	s.expect("a@0#1", "b@1#1")
	for _, bad := range [][]ackBatch{
		{acks(1, accept), acks(0, accept)}, {acks(0, accept, accept), acks(1, accept)}, {acks(-1, accept)}, {acks(0)}, {acks(0, 9)},
		{{FirstOffset: 0, LastOffset: 5, AcknowledgeTypes: []int8{accept, accept}}},
	} {
		s.acknowledge(kerr.InvalidRequest, bad...)
	}
	s.acknowledge(kerr.InvalidRecordState, ackBatch{LastOffset: math.MaxInt64, AcknowledgeTypes: []int8{accept}})
	expectCode(t, "an old epoch", call[*kmsg.ShareAcknowledgeResponse](s.wire, s.ackRequest(1, acks(0, accept))).ErrorCode, kerr.InvalidShareSessionEpoch)
	stolen := call[*kmsg.ShareAcknowledgeResponse](dial(t, b), s.ackRequest(s.epoch, acks(0, accept)))
	expectCode(t, "another connection", stolen.ErrorCode, kerr.ShareSessionNotFound)
	s.acknowledge(nil, acks(0, accept, accept))
	s.acknowledge(kerr.InvalidRecordState, acks(0, accept))

	for _, c := range []struct {
		group, member string
		want          *kerr.Error
	}{{"missing", "m", kerr.GroupIDNotFound}, {"", "m", kerr.InvalidGroupID}, {"g", "", kerr.InvalidRequest}, {"g", strings.Repeat("m", 256), kerr.InvalidRequest}} {
		stranger := &shareWire{wire: s.wire, group: c.group, member: c.member, topic: s.topic}
		expectCode(t, "opening a session", call[*kmsg.ShareFetchResponse](s.wire, stranger.nextFetch(1)).ErrorCode, c.want)
	}

	s.epoch, s.partition = 0, 7
	expectCode(t, "a missing partition", call[*kmsg.ShareFetchResponse](s.wire, s.nextFetch(1)).Topics[0].Partitions[0].ErrorCode, kerr.UnknownTopicOrPartition)
	wide := s.nextFetch(0)
	for i := range int32(10_001) {
		wide.Topics[0].Partitions = append(wide.Topics[0].Partitions, kmsg.ShareFetchRequestTopicPartition{Partition: i})
	}
	expectCode(t, "too many partitions", call[*kmsg.ShareFetchResponse](s.wire, wide).ErrorCode, kerr.ShareSessionLimitReached)
}

// Ann has every grant on the names that begin with "other". On topic "t" she may read only her own key.
func TestAShareGroupGivesNoAccessToTopics(t *testing.T) {
	t.Parallel()
	b := startWithAccessRules(t)
	root, ann := b.dialAs(rootSecret), b.dialAs(annsJWT(t, time.Hour, "others", "own key"))
	for _, topic := range []string{"other", "secret"} {
		must(b.admin.CreateTopic(patient(t), topic, nil))(t)
		root.produce(topic, 0, batchOf(unnumbered, topic))
	}
	expectCode(t, "root's heartbeat", call[*kmsg.ShareGroupHeartbeatResponse](root, shareHeartbeat("other", "root", 0, "other", "secret", "t")).ErrorCode, nil)
	for topic, want := range map[string]*kerr.Error{"t": kerr.TopicAuthorizationFailed, "secret": kerr.UnknownTopicID} {
		expectCode(t, "her heartbeat", call[*kmsg.ShareGroupHeartbeatResponse](ann, shareHeartbeat("other", "ann", 0, topic)).ErrorCode, kerr.TopicAuthorizationFailed)
		s := &shareWire{wire: ann, group: "other", member: "ann", topic: root.topicID(topic)}
		p := call[*kmsg.ShareFetchResponse](ann, s.nextFetch(10)).Topics[0].Partitions[0]
		expectCode(t, "her fetch", p.ErrorCode, want)
		equal(t, "its records", len(p.Records), 0)
		s.acknowledge(want, acks(0, accept))
	}
	member := call[*kmsg.ShareGroupDescribeResponse](ann, &kmsg.ShareGroupDescribeRequest{Version: 1, GroupIDs: []string{"other"}}).Groups[0].Members[0]
	equal(t, "the topics that she sees", []any{member.SubscribedTopicNames, len(member.Assignment.TopicPartitions)}, []any{[]string{"other", "t"}, 2})
	all := &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: "other"}}}
	equal(t, "the offsets that she sees", len(call[*kmsg.DescribeShareGroupOffsetsResponse](ann, all).Groups[0].Topics), 2)

	// A session does not keep the grants of a caller who has authenticated again as another.
	s := &shareWire{wire: root, group: "other", member: "root", topic: root.topicID("secret")}
	s.expect("secret@0#1")
	root.produce("secret", 0, batchOf(unnumbered, "later"))
	expectCode(t, "authenticating again", root.authenticate(annsJWT(t, time.Hour, "others")).ErrorCode, nil)
	p := call[*kmsg.ShareFetchResponse](root, s.nextFetch(10)).Topics[0].Partitions[0]
	equal(t, "the fetch as Ann", []any{p.ErrorCode, len(p.Records)}, []any{kerr.TopicAuthorizationFailed.Code, 0})
	s.acknowledge(kerr.TopicAuthorizationFailed, acks(0, accept))
}
