package kafka_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/server"
)

// groupProtocols has the options of each kind of member.
var groupProtocols = map[string][]kgo.Opt{
	"eager":       {kgo.Balancers(kgo.RangeBalancer())},
	"cooperative": {kgo.Balancers(kgo.CooperativeStickyBalancer())},
	"consumer":    {kgo.Balancers(kgo.StickyBalancer()), kgo.ServerSideBalancer()},
}

// groupMember returns a member of a group that reads topic "t", and commits only when it is told to.
func groupMember(t testing.TB, b *testbroker.Broker, group string, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	return kafkaClient(t, b, slices.Concat([]kgo.Opt{
		kgo.ConsumerGroup(group), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit(), kgo.HeartbeatInterval(100 * time.Millisecond),
		kgo.FetchMaxWait(100 * time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
	}, options)...)
}

// fillPartitions writes one record with this value to each of the first partitions of a topic.
func fillPartitions(t testing.TB, b *testbroker.Broker, topic string, partitions int32, value string) {
	t.Helper()
	producer := kafkaClient(t, b, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer producer.Close()
	var records []*kgo.Record
	for i := range partitions {
		records = append(records, &kgo.Record{Topic: topic, Partition: i, Value: []byte(value)})
	}
	if err := producer.ProduceSync(patient(t), records...).FirstErr(); err != nil {
		t.Fatal(err)
	}
}

// consumeAndCommit fails unless a member's next records all have this value.
func consumeAndCommit(t testing.TB, member *kgo.Client, count int, value string) {
	t.Helper()
	records := poll(t, member, count)
	for _, r := range records {
		equal(t, "the value", string(r.Value), value)
	}
	if err := member.CommitRecords(patient(t), records...); err != nil {
		t.Fatal(err)
	}
}

// awaitOwners waits until each partition of a group has an owner, and there are this many of them.
func awaitOwners(t testing.TB, admin *arus.Admin, group string, count int) (described *arusv1.DescribeGroupResponse) {
	t.Helper()
	eventually(t, fmt.Sprint(count, " members own the partitions"), func() bool {
		described, _ = admin.DescribeGroup(patient(t), group)
		owners := map[string]bool{}
		for _, p := range described.GetPartitions() {
			owners[p.GetOwner()] = true
		}
		return len(owners) == count && !owners[""]
	})
	return described
}

func TestKafkaMembersShareAGroup(t *testing.T) {
	t.Parallel()
	for protocol, options := range groupProtocols {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			b := startWithTopic(t, 4)
			admin := nativeClient(t, b).Admin()
			fillPartitions(t, b, "t", 4, "one")
			first := groupMember(t, b, "g", slices.Concat(options, []kgo.Opt{kgo.ClientID("billing")})...)
			described := awaitOwners(t, admin, "g", 1)
			equal(t, "the lag before a commit", described.GetSummary().GetLag(), int64(4))
			equal(t, "the offset before a commit", described.GetPartitions()[0].GetCommittedOffset(), int64(-1))
			equal(t, "the protocol", described.GetSummary().GetGroup().GetKafkaProtocol() == "consumer", protocol == "consumer")
			member := described.GetMembers()[0]
			equal(t, "the member", []any{member.GetClientId(), member.GetClientHost(), member.GetLag()}, []any{"billing", "127.0.0.1", int64(4)})
			consumeAndCommit(t, first, 4, "one")

			second := groupMember(t, b, "g", options...)
			awaitOwners(t, admin, "g", 2)
			fillPartitions(t, b, "t", 4, "two")
			consumeAndCommit(t, first, 2, "two")
			consumeAndCommit(t, second, 2, "two")

			first.Close()
			awaitOwners(t, admin, "g", 1)
			fillPartitions(t, b, "t", 4, "three")
			consumeAndCommit(t, second, 4, "three")
			equal(t, "the lag", awaitOwners(t, admin, "g", 1).GetSummary().GetLag(), int64(0))
		})
	}
}

func TestAServiceMovesBetweenKafkasClientAndArus(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 2)
	fillPartitions(t, b, "t", 2, "old")
	expectCode(t, "the commit", dial(t, b).commitOffset("g", "t", 0, 0), nil)

	// It goes on from Kafka's offset in partition 0, and starts at the end of partition 1.
	var mu sync.Mutex
	var got []string
	config := arus.ConsumerConfig{Group: "g", Topics: []string{"t"}, From: arus.Latest()}
	native := must(nativeClient(t, b).NewConsumer(patient(t), config, func(_ context.Context, r *arus.Record) error {
		mu.Lock()
		defer mu.Unlock()
		got = append(got, fmt.Sprint(r.Partition, string(r.Value)))
		return nil
	}))(t)
	fillPartitions(t, b, "t", 2, "native")
	eventually(t, "it has committed", func() bool { return slices.Equal(dial(t, b).committedOffsets("g", "t", 0, 1), []int64{2, 2}) })
	mu.Lock()
	equal(t, "its records", slices.Sorted(slices.Values(got)), []string{"0native", "0old", "1native"})
	mu.Unlock()

	w := dial(t, b)
	expectCode(t, "a join beside it", call[*kmsg.JoinGroupResponse](w, joinGroupRequest("g", "t")).ErrorCode, kerr.InconsistentGroupProtocol)
	seen := call[*kmsg.DescribeGroupsResponse](w, &kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{"g"}}).Groups[0]
	var assignment kmsg.ConsumerMemberAssignment
	equal(t, "decoding its assignment", assignment.ReadFrom(seen.Members[0].MemberAssignment), nil)
	equal(t, "what Kafka's tools see", []any{seen.State, assignment.Topics[0].Partitions}, []any{"Stable", []int32{0, 1}})
	equal(t, "closing", native.Close(patient(t)), nil)

	fillPartitions(t, b, "t", 2, "back")
	consumeAndCommit(t, groupMember(t, b, "g"), 2, "back")
}

func TestARegularExpressionFollowsNewTopics(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 1)
	createTopic(t, b, "other", 1)
	fillPartitions(t, b, "other", 1, "unwanted")
	fillPartitions(t, b, "t", 1, "one")
	member := groupMember(t, b, "g", kgo.ServerSideBalancer(), kgo.Balancers(kgo.StickyBalancer()), kgo.ConsumeRegex(), kgo.ConsumeTopics("^t.*"))
	consumeAndCommit(t, member, 1, "one")
	createTopic(t, b, "t2", 1)
	fillPartitions(t, b, "t2", 1, "two")
	consumeAndCommit(t, member, 1, "two")

	for _, pattern := range []string{"(", string(make([]byte, 9000))} {
		res := call[*kmsg.ConsumerGroupHeartbeatResponse](dial(t, b), regexHeartbeat("h", pattern))
		expectCode(t, "a bad pattern", res.ErrorCode, kerr.InvalidRegularExpression)
	}
	partial := call[*kmsg.ConsumerGroupHeartbeatResponse](dial(t, b), regexHeartbeat("h", "t|othe"))
	equal(t, "the topics that match in full", len(partial.Assignment.Topics), 1)
}

func TestKafkaMembersOutliveTheirCoordinator(t *testing.T) {
	t.Parallel()
	brokers := testbroker.StartCluster(t, 3, server.Config{})
	createTopic(t, brokers[0], "t", 2)
	fillPartitions(t, brokers[0], "t", 2, "before")
	found := call[*kmsg.FindCoordinatorResponse](dial(t, brokers[0]), &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
	coordinator, other := brokers[found.NodeID-1], brokers[found.NodeID%3]

	var revocations atomic.Int32
	revoked := func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		revocations.Add(int32(len(partitions)))
	}
	members, epochs := map[string]*kgo.Client{}, map[string]int32{}
	for protocol, options := range groupProtocols {
		members[protocol] = groupMember(t, other, protocol, slices.Concat(options, []kgo.Opt{kgo.OnPartitionsRevoked(revoked)})...)
	}
	for protocol, member := range members {
		consumeAndCommit(t, member, 2, "before")
		_, epochs[protocol] = member.GroupMetadata()
	}

	// Another broker forwards requests, and Kafka's errors come back as they are.
	w := dial(t, other)
	expectCode(t, "a stranger's commit", w.commitOffset("eager", "t", 0, 0), kerr.UnknownMemberID)
	equal(t, "the forwarded join", call[*kmsg.JoinGroupResponse](w, joinGroupRequest("raw", "t")).Generation, int32(1))
	bad := call[*kmsg.ConsumerGroupHeartbeatResponse](w, regexHeartbeat("h", "("))
	equal(t, "an error and its message", []any{bad.ErrorCode, bad.ErrorMessage != nil}, []any{kerr.InvalidRegularExpression.Code, true})
	listed := 0
	for _, b := range brokers {
		listed += len(call[*kmsg.ListGroupsResponse](dial(t, b), &kmsg.ListGroupsRequest{}).Groups)
	}
	equal(t, "the groups that the brokers list in all", listed, 4)

	coordinator.Crash()
	fillPartitions(t, other, "t", 2, "after")
	for protocol, member := range members {
		eventually(t, "the commits are found", func() bool { return slices.Equal(w.committedOffsets(protocol, "t", 0, 1), []int64{1, 1}) })
		consumeAndCommit(t, member, 2, "after")
		_, epoch := member.GroupMetadata()
		equal(t, "the epoch of "+protocol, epoch, epochs[protocol])
	}
	equal(t, "the revocations", revocations.Load(), int32(0))
}
