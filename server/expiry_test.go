package server_test

import (
	"fmt"
	"slices"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func shortLived() *arusv1.TopicConfig {
	return &arusv1.TopicConfig{Retention: aSecond, SegmentBytes: new(int64(4096))}
}

// awaitExpiry returns once a record that is newer than all others has expired.
func (b *broker) awaitExpiry() {
	b.t.Helper()
	b.topicWith("newest", shortLived())
	b.putSegments("newest", "x")
	b.awaitStart("newest", 1)
	must(b.DeleteTopic(b.ctx, &arusv1.DeleteTopicRequest{Name: "newest"}))(b.t)
}

func TestAgeRemovesOnlyWhatRetainingQueuesHaveSettled(t *testing.T) {
	t.Parallel()
	b := start(t)
	topics := []string{"unread", "begun", "joined", "filtered", "opted-out", "streamed", "sought"}
	for _, topic := range topics {
		b.topicWith(topic, &arusv1.TopicConfig{SegmentBytes: new(int64(4096))})
		b.putSegments(topic, "a", "b", "c")
	}
	warnings := b.bound("unread", queueMode, whole("unread")).GetWarnings()
	b.bound("q", queueMode, whole("begun"))
	s := b.join(worker("m", 10))
	got := s.expect("a", "b", "c")
	s.must(ack(got[0], got[2]))
	b.joined(&arusv1.Join{Group: "joined", Topics: []string{"joined"}, Mode: queueMode}).must(leave())
	b.bound("filtered", queueMode, only("filtered", "c"))
	b.bound("opted-out", queueMode, whole("opted-out"))
	b.configure("opted-out", &arusv1.GroupConfig{Retains: new(false)})
	b.bound("streamed", streamMode, whole("streamed"))
	b.bound("sought", queueMode, &arusv1.Binding{Topic: "sought", Start: theEnd})
	b.seekGroup("sought", at(1))

	for _, topic := range topics {
		must(b.UpdateTopic(b.ctx, &arusv1.UpdateTopicRequest{Name: topic, Config: shortLived()}))(t)
	}
	b.awaitExpiry()
	for topic, start := range map[string]int64{"unread": 0, "begun": 1, "joined": 0, "filtered": 2, "opted-out": 3, "streamed": 3, "sought": 1} {
		b.awaitStart(topic, start)
	}
	equal(t, "warnings", warnings, []string{})

	s.must(discard(got[1]))
	equal(t, "dead letters", len(b.awaitDeadLetters("q", 1)), 1)
	b.awaitStart("begun", 3)
	b.join(member("unread", "m")).expect("a", "b", "c")
}

func TestAgeRemovesOnlyWhatAQueueHasSettledInACluster(t *testing.T) {
	t.Parallel()
	coordinator, others := byCoordination(startCluster(t, 3, Config{}))
	b := others[0]
	config := shortLived()
	config.Partitions = new(int32(3)) // Each broker leads one.
	b.topicWith("t", config)
	b.bound("q", queueMode, whole("t"))
	for partition, name := range []string{"a", "b", "c"} {
		b.put("t", int32(partition), name)
	}
	b.awaitExpiry()
	b.awaitHolds("t", "q:3")
	coordinator.stop()

	s := b.join(worker("m", 10))
	for _, j := range s.expect("a", "b", "c") {
		s.must(ack(j))
	}
	for partition := range 3 {
		b.eventually("the settled record expired", func() bool { return b.partition("t", partition).GetStartOffset() == 1 })
	}
}

func TestAGroupThatItsMemberMadeHoldsRecordsAndReleasesNone(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode arusv1.GroupMode) {
		b := start(t)
		b.topicWith("t", untilAcked())
		b.bound("created", mode, whole("t"))
		b.joined(&arusv1.Join{Group: "joined", Topics: []string{"t"}, Mode: mode}).must(leave())
		b.putSegments("t", "a", "b")
		s := b.join(member("created", "m"))
		s.settle(mode, s.expect("a", "b"))
		b.keeps(map[string]int64{"t": 0})

		s = b.join(member("joined", "m"))
		s.settle(mode, s.expect("a", "b"))
		b.awaitStart("t", 2)
	})
}

// holdBack makes a topic whose two records expire at once, and a queue that has yet to settle them.
func (b *broker) holdBack(topic, group string) {
	b.t.Helper()
	b.topicWith(topic, shortLived())
	b.bound(group, queueMode, whole(topic))
	b.putSegments(topic, "a", "b")
}

// awaitHolds waits until a topic's description has these holds, each as "group:records".
func (b *broker) awaitHolds(topic string, want ...string) {
	b.t.Helper()
	b.eventually(fmt.Sprint(topic, " was held by ", want), func() bool {
		described := must(b.DescribeTopic(b.ctx, &arusv1.DescribeTopicRequest{Name: topic}))(b.t)
		var got []string
		for _, hold := range described.GetHolds() {
			got = append(got, fmt.Sprint(hold.GetGroup(), ":", hold.GetRecords()))
		}
		return described.GetHoldsError() == nil && slices.Equal(got, want)
	})
}

func TestATopicNamesTheGroupsThatHoldItBack(t *testing.T) {
	t.Parallel()
	root := startGuarded(t, Config{AuthFile: saveRules(t)})
	root.holdBack("mine", "other-queue")
	root.bound("mine-queue", queueMode, &arusv1.Binding{Topic: "mine", Start: at(1)})
	root.bound("mine-stream", streamMode, whole("mine"))
	root.awaitHolds("mine", "other-queue:2", "mine-queue:1")
	root.as(jwtFor(t, "ayu", "monitor topics mine", "monitor groups mine")).awaitHolds("mine", "mine-queue:1", ":2")

	root.configure("other-queue", &arusv1.GroupConfig{Retains: new(false)})
	root.awaitHolds("mine", "mine-queue:1")
	root.awaitStart("mine", 1)
	must(root.UpdateTopic(root.ctx, &arusv1.UpdateTopicRequest{Name: "mine", Config: &arusv1.TopicConfig{
		Retention: &arusv1.Retention{Rule: &arusv1.Retention_Age{Age: anHour}},
	}}))(t)
	root.awaitHolds("mine")
}
