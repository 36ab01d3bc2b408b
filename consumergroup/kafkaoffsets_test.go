package consumergroup

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/consumergroup/internal/kafkagroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
)

func TestOnlyACommitGivesAPartitionAnOffset(t *testing.T) {
	w := newKafkaWorld(t)
	w.expect(kafkaCommit("a", 1, 0, 0), "GROUP_ID_NOT_FOUND")
	w.expect(kafkaCommit("", -1, 0, 0))
	w.expect(FollowTopics{Lookup: func(string) (int32, bool) { return 5, false }})
	w.failOver()
	w.same(w.offsets(0, 1, 4), "[0 -1 -1]")
	w.same(w.positions(), "[0 -1 -1 -1 -1]")

	w.expect(Seek{Group: "g", Targets: []Target{{TopicID: "t", Partition: 1, Forward: true}}})
	w.same(w.offsets(0, 1, 4), "[0 0 -1]")
}

func TestACommitOutsideTheLogMovesNoPosition(t *testing.T) {
	w := newKafkaWorld(t)
	w.expect(Create{Group: "g", Bindings: []Binding{topic("t", 4)}})
	w.expect(kafkaCommit("", -1, 0, 50))
	w.expect(kafkaCommit("", -1, 0, 40))
	w.expect(kafkaCommit("", -1, 0, 1000))
	w.expect(kafkaCommit("", -1, 1, -1))
	w.failOver()
	w.same(w.offsets(0, 1, 2), "[1000 -1 0]")
	w.same(w.positions(), "[40 0 0 0]")
	w.world.expect(Sweep{UntilAcked: func(string) bool { return true }}, "trim t to 40")
	w.world.expect(join(1, "n"), "1: assigned t/0@40=e2.1 t/1@0=e2.2 t/2@0=e2.3 t/3@0=e2.4")
	w.same(w.offsets(0, 1), "[40 0]")
}

func TestANativeMemberStartsWhereKafkaHasNoOffset(t *testing.T) {
	w := newKafkaWorld(t)
	w.expect(kafkaCommit("", -1, 0, 7))
	native := join(1, "n")
	native.Starts = w.m.Unstarted("g", nil)
	for i := range native.Starts {
		native.Starts[i].Offset, native.Starts[i].SkipsUnacked = 100, true
	}
	w.expect(Update{Group: "g", Config: &arusv1.GroupConfig{Retains: new(true)}})
	w.expect(native, "INVALID_REQUEST")
	w.expect(Update{Group: "g", Config: &arusv1.GroupConfig{Retains: new(false)}})
	w.world.expect(native, "1: assigned t/0@7=e1.1 t/1@100=e1.2 t/2@100=e1.3 t/3@100=e1.4")
	w.expect(Commit{Session: 1, Epoch: e(1, 1), Offset: 9})
	w.expect(FollowTopics{Lookup: func(string) (int32, bool) { return 5, false }})
	w.failOver()
	w.same(w.offsets(0, 1, 4), "[9 100 0]")
	w.same(w.m.groups["g"].partition("t", 0).kafkaOffset(0).LeaderEpoch, "-1")
}

func TestAKafkaClientCannotStartPastRecordsThatItsGroupWouldRelease(t *testing.T) {
	w := newKafkaWorld(t)
	w.expect(Create{Group: "g"})
	commit, subscribe := kafkaCommit("", -1, 0, 100), beat("k", 0)
	commit.Use.Topics[0].UntilAcked, subscribe.Use.Topics[0].UntilAcked = true, true
	w.expect(commit, "INVALID_REQUEST")
	w.hears(subscribe, "epoch 1 [0 1 2 3]")
	w.same(w.offsets(0, 1), "[0 0]")
}

func TestKafkaClientsSkipADeadLetterAndLeaveRedrivenRecords(t *testing.T) {
	w := newKafkaWorld(t)
	w.expect(kafkaCommit("", -1, 0, 7))
	w.expect(Reject{Group: "g", TopicID: "t", Offset: 7, Scan: &Scan{From: 7, Filters: w.m.groups["g"].Bindings[0].Filters},
		Scanned: Scanned{Items: []Item{{Offset: 7}}, Next: 8}, Result: new(Rejected)})
	w.same(w.offsets(0), "[8]")
	w.expect(Finish{Group: "g", Intent: 1, TopicID: "dlq", Count: 1})
	w.expect(TakeDeadLetters{Group: "g", Ranges: []*stored.Range{{End: 1}}, Redrive: true, Taken: new(int64)})
	w.expect(Finish{Group: "g", Intent: 2, TopicID: "retry", Count: 1})
	w.hears(beat("k", 0), "epoch 1 [0 1 2 3]")
	w.wait(time.Hour)
	w.wait(time.Hour)
	w.same(w.positions(), "[0 8 -1 -1 -1]") // The first is that of the redriven records.
	w.same(len(w.m.groups["g"].allKafkaOffsets()), "1")
}

func TestAGroupHasOneProtocolAtATime(t *testing.T) {
	w := stablePair(t)
	w.expect(join(1, "n"), "GROUP_IN_USE")
	w.hears(beat("k", 0), "MODE_MISMATCH")
	w.expect(kafkaLeave("a-1"))
	w.expect(kafkaLeave("b-1"))

	w.hears(beat("k", 0), "epoch 3 [0 1 2 3]")
	w.expect(firstJoin(w.join("c-1")), "MODE_MISMATCH")
	w.expect(heartbeat("a-1", 1), "UNKNOWN_MEMBER_ID")
	w.hears(beat("k", -1), "epoch -1")

	w.expect(join(1, "n"))
	w.hears(beat("k", 0), "MODE_MISMATCH")
	w.expect(kafkaCommit("", -1, 0, 1), "UNKNOWN_MEMBER_ID")
	w.failOver()
	w.expect(firstJoin(w.join("c-1")), "UNAVAILABLE") // The native member may still be at work.
	w.wait(10 * time.Second)
	w.hears(beat("k", 0), "epoch 5 [0 1 2 3]")
}

func TestKafkaMembersRuleOutWhatTheyWouldIgnore(t *testing.T) {
	w := stablePair(t)
	routed := topic("t", 4)
	routed.Filters = []*arusv1.Filter{{Route: new("eu")}}
	refilter := Update{Group: "g", Unbind: []*arusv1.Binding{{Topic: "t"}}, Bind: []Binding{routed}}
	for _, c := range []Command{
		Seek{Group: "g", Targets: []Target{{TopicID: "t"}}},
		Reject{Group: "g", TopicID: "t"},
		TakeDeadLetters{Group: "g", Redrive: true},
		Update{Group: "g", Unbind: []*arusv1.Binding{{Topic: "t"}}},
		refilter,
		Delete{Group: "g"},
	} {
		w.expect(c, "GROUP_IN_USE")
	}
	w.wait(10 * time.Second)
	w.expect(refilter)
	w.expect(firstJoin(w.join("c-1")), "MODE_MISMATCH")
	w.expect(kafkaCommit("", -1, 0, 1), "MODE_MISMATCH")

	w = newKafkaWorld(t)
	w.expect(Create{Group: "g", Mode: arusv1.GroupMode_GROUP_MODE_QUEUE})
	w.hears(beat("k", 0), "MODE_MISMATCH")
	w.expect(kafkaCommit("", -1, 0, 1), "MODE_MISMATCH")
}

func TestAGroupWithNoMembersOrOffsetsIsDropped(t *testing.T) {
	w := stablePair(t)
	w.wait(10 * time.Second)
	w.failOver()
	w.wait(tidyDelay - time.Second)
	w.same(w.m.Names(), "[g]")
	w.wait(time.Second)
	w.failOver()
	w.same(w.m.Names(), "[]")

	w.expect(kafkaCommit("", -1, 0, 1))
	w.wait(time.Hour)
	w.same(w.offsets(0), "[1]")
	w.expect(KafkaDeleteOffsets{Group: "g", Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: "t", Partitions: make([]kmsg.OffsetDeleteRequestTopicPartition, 1)}}})
	w.same(w.positions(), "[]")
	w.wait(tidyDelay)
	w.same(w.m.Names(), "[]")

	w = stablePair(t)
	w.expect(Update{Group: "g"}) // An operator has adopted it.
	w.wait(time.Hour)
	w.wait(time.Hour)
	w.same(w.positions(), "[-1 -1 -1 -1]")
}

func TestAGroupThatComesToRetainHasAnOffsetInEveryPartition(t *testing.T) {
	w := newKafkaWorld(t)
	w.untilAcked = true
	w.expect(kafkaCommit("", -1, 0, 7))
	w.expect(kafkaCommit("", -1, 1, 8))
	w.expect(kafkaCommit("", -1, 1, -1))
	w.expect(TrimTopic{Topic: "t", Trims: []Trim{{TopicID: "t", Partition: 2, Offset: 9}}})
	w.same(w.offsets(0, 1, 2, 3), "[7 -1 -1 -1]")

	w.expect(Update{Group: "g", Config: &arusv1.GroupConfig{Retains: new(true)}})
	w.expect(FollowTopics{Lookup: func(string) (int32, bool) { return 5, false }})
	w.same(w.offsets(0, 1, 2, 3, 4), "[7 8 9 0 0]")
	w.untilAcked = false
	w.same(w.offsets(0, 1, 2, 3, 4), "[7 -1 -1 -1 -1]")
}

func TestARecoverySendsKafkasMembersBackToTheCommittedOffsets(t *testing.T) {
	recovery := Reconcile{End: func(string, int32) (int64, bool) { return 5, true }, ProducerID: func() uint64 { return 8 }}
	w := stablePair(t, static)
	w.expect(kafkaCommit("a-1", 1, 0, 50))
	w.expect(recovery)
	w.failOver()
	w.expect(kafkaCommit("a-1", 1, 0, 60), "UNKNOWN_MEMBER_ID")
	w.expect(heartbeat("b-1", 1), "UNKNOWN_MEMBER_ID")
	w.same(w.offsets(0), "[5]")

	w.hears(beat("k", 0), "epoch 3 [0 1 2 3]")
	w.expect(recovery)
	w.failOver()
	w.hears(beat("k", 3, 0, 1, 2, 3), "UNKNOWN_MEMBER_ID")
}

func TestTheMetadataOfCommitsIsBounded(t *testing.T) {
	w := newKafkaWorld(t)
	commit := func(partition int32, bytes int) KafkaCommit {
		c := kafkaCommit("", -1, partition, 1)
		c.Offsets[0].Commit.Metadata = make([]byte, bytes)
		return c
	}
	w.expect(commit(0, maxGroupMetadataBytes+1), "OFFSET_METADATA_TOO_LARGE")
	w.same(w.m.Names(), "[]")
	w.expect(commit(0, 10))
	w.expect(commit(1, 20))
	w.failOver()
	w.same(w.m.metadataBytes, "30")

	w.m.metadataBytes += maxTotalMetadataBytes - 30 // Other groups have the rest.
	w.expect(commit(0, 11), "OFFSET_METADATA_TOO_LARGE")
	w.expect(commit(0, 10))
	w.expect(Seek{Group: "g", Targets: []Target{{TopicID: "t", Partition: 1}}})
	w.expect(commit(0, 30))
	w.expect(Delete{Group: "g"})
	w.same(maxTotalMetadataBytes-w.m.metadataBytes, "30")
}

func TestAnInvitationCountsInTheBudgetWhileItLasts(t *testing.T) {
	w := newKafkaWorld(t)
	counted := func() bool { return w.m.kafkaBudget != kafkagroup.Budget{} }
	for _, end := range []func(){
		func() { w.wait(tidyDelay) }, // The group is dropped.
		func() { w.wait(time.Hour) },
		func() { w.expect(kafkaLeave("a-1")) },
		func() { w.expect(w.join("a-1")); w.expect(kafkaLeave("a-1"), "a-1: UNKNOWN_MEMBER_ID") },
		func() { w.expect(beat("k", 0)); w.expect(beat("k", -1)) },
		func() { w.expect(Delete{Group: "g"}) },
	} {
		invited := firstJoin(w.join("a-1"))
		invited.Version, invited.SessionTimeoutMillis = 4, 600_000
		w.expect(invited, "a-1: MEMBER_ID_REQUIRED a-1")
		w.same(counted(), "true")
		end()
		w.same(counted(), "false")
	}
}
