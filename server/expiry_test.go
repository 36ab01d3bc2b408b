package server

import (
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
