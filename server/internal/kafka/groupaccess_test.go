package kafka_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Ann has every grant on the names that begin with "other". On topic "t" she may read only her own key, and she has no
// grant on topic "secret".
func TestAGroupGivesNoAccessToTopics(t *testing.T) {
	t.Parallel()
	b := startWithAccessRules(t)
	root, ann := b.dialAs(rootSecret), b.dialAs(annsJWT(t, time.Hour, "others", "own key"))
	for _, topic := range []string{"other", "secret"} {
		must(b.admin.CreateTopic(patient(t), topic, nil))(t)
	}

	for _, topic := range []string{"t", "secret"} {
		expectCode(t, "a classic join", call[*kmsg.JoinGroupResponse](ann, joinGroupRequest("other-a", "other", topic)).ErrorCode, kerr.TopicAuthorizationFailed)
		named := regexHeartbeat("other-a", "")
		named.SubscribedTopicNames = []string{"other", topic}
		expectCode(t, "a heartbeat", call[*kmsg.ConsumerGroupHeartbeatResponse](ann, named).ErrorCode, kerr.TopicAuthorizationFailed)
		expectCode(t, "a commit", ann.commitOffset("other-a", topic, 0, 0), kerr.TopicAuthorizationFailed)
	}
	everything := call[*kmsg.ConsumerGroupHeartbeatResponse](ann, regexHeartbeat("other-a", ".*"))
	equal(t, "the topics that her pattern matches", len(everything.Assignment.Topics), 1)

	call[*kmsg.ConsumerGroupHeartbeatResponse](root, regexHeartbeat("other-b", "other|secret"))
	consumer := call[*kmsg.ConsumerGroupDescribeResponse](ann, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{"other-b"}}).Groups[0]
	equal(t, "the assigned topics that she sees", len(consumer.Members[0].Assignment.TopicPartitions), 1)

	for _, topic := range []string{"other", "secret"} {
		expectCode(t, "root's commit", root.commitOffset("other-c", topic, 0, 0), nil)
	}
	all := call[*kmsg.OffsetFetchResponse](ann, &kmsg.OffsetFetchRequest{Version: 7, Group: "other-c"}).Topics
	equal(t, "the offsets that she sees", []any{len(all), all[0].Topic}, []any{1, "other"})
	equal(t, "one that she names", ann.committedOffsets("other-c", "secret", 0), []int64{-1})

	joined := call[*kmsg.JoinGroupResponse](root, joinGroupRequest("other-c", "other", "secret"))
	call[*kmsg.SyncGroupResponse](root, &kmsg.SyncGroupRequest{Group: "other-c", MemberID: joined.MemberID, Generation: joined.Generation})
	classic := call[*kmsg.DescribeGroupsResponse](ann, &kmsg.DescribeGroupsRequest{Groups: []string{"other-c"}}).Groups[0]
	var subscription kmsg.ConsumerMemberMetadata
	equal(t, "decoding a subscription", subscription.ReadFrom(classic.Members[0].ProtocolMetadata), nil)
	equal(t, "the subscribed topics that she sees", subscription.Topics, []string{"other"})
}
