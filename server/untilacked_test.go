package server_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

func untilAcked() *arusv1.TopicConfig {
	return &arusv1.TopicConfig{
		Retention:    &arusv1.Retention{Rule: &arusv1.Retention_UntilAcked{UntilAcked: true}},
		SegmentBytes: new(int64(4096)),
	}
}

// keeps checks where topics begin, once the broker has trimmed a topic that was settled after them.
func (b *broker) keeps(starts map[string]int64) {
	b.t.Helper()
	b.topicWith("witness", untilAcked())
	b.bound("witness", queueMode, whole("witness"))
	b.putSegments("witness", "seen")
	b.seekGroup("witness", theEnd)
	b.awaitStart("witness", 1)
	for topic, start := range starts {
		b.awaitStart(topic, start)
	}
	must(b.DeleteGroup(b.ctx, &arusv1.DeleteGroupRequest{Name: "witness"}))(b.t)
	must(b.DeleteTopic(b.ctx, &arusv1.DeleteTopicRequest{Name: "witness"}))(b.t)
}

func TestUntilAckedKeepsAllFromTheOldestUnsettledRecord(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topicWith("t", untilAcked())
	equal(t, "warnings", b.bound("q", queueMode, whole("t")).GetWarnings(), []string{})
	b.putSegments("t", "acked", "rejected", "waits", "later", "last")
	s := b.join(worker("m", 10))
	got := s.expect("acked", "rejected", "waits", "later", "last")
	s.must(ack(got[0], got[3], got[4]))
	s.must(discard(got[1]))
	s.must(fail(got[2], anHour))
	b.awaitDeadLetters("q", 1)
	b.keeps(map[string]int64{"t": 2})

	b = b.afterPowerCut()
	must(b.RedriveDeadLetters(b.ctx, &arusv1.RedriveDeadLettersRequest{Group: "q", All: true}))(t)
	b.join(returning("m", 10)).expect("rejected") // Its source record has been trimmed.
}

func TestOnlyGroupsThatRetainHaveASay(t *testing.T) {
	t.Parallel()
	b := start(t)
	for _, topic := range []string{"unread", "strayed", "promoted", "watched", "unbound", "orphaned", "relieved"} {
		b.topicWith(topic, untilAcked())
		b.putSegments(topic, "a", "b", "c")
	}
	for _, topic := range []string{"strayed", "promoted"} {
		s := b.join(member(topic, "m", topic))
		s.settle(streamMode, s.expect("a", "b", "c"))
		equal(t, "created by its member", b.group(topic).GetSummary().GetGroup().GetCreatedByMember(), true)
	}
	b.configure("promoted", &arusv1.GroupConfig{Retains: new(true)})

	b.bound("watcher", queueMode, whole("watched"))
	b.configure("watcher", &arusv1.GroupConfig{Retains: new(false)})
	b.bound("laggard", streamMode, whole("relieved"), whole("orphaned"))
	b.bound("fickle", queueMode, whole("unbound"))
	b.bound("ahead", queueMode, &arusv1.Binding{Topic: "watched", Start: at(2)}, &arusv1.Binding{Topic: "relieved", Start: at(1)})
	b.unbind("fickle", whole("unbound"))
	must(b.DeleteGroup(b.ctx, &arusv1.DeleteGroupRequest{Name: "laggard"}))(t)
	b.keeps(map[string]int64{"unread": 0, "strayed": 0, "promoted": 3, "watched": 2, "unbound": 0, "orphaned": 0, "relieved": 1})

	gap := next(b.join(member("watcher", "m")), (*arusv1.Event).GetGap)
	equal(t, "the watcher's gap", []int64{gap.GetStartOffset(), gap.GetEndOffset()}, []int64{0, 2})
}

func TestAFilteredGroupWithNoMemberLetsGoOfWhatItDoesNotMatch(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode arusv1.GroupMode) {
		b := start(t)
		b.topicWith("t", untilAcked())
		b.bound("g", mode, only("t", "yes"))
		b.putSegments("t", "no", "no", "yes", "no")
		b.awaitStart("t", 2)

		s := b.join(member("g", "m"))
		s.settle(mode, s.expect("yes"))
		s.must(leave())
		b.putSegments("t", "no", "no")
		b.awaitStart("t", 6)
	})
}

// Each topic is bound or sought back just after its last ack, while the trim is still to come.
// The group may start past some records, but no record from its start onwards may be trimmed.
func TestABindOrASeekIsOrderedAgainstTrimming(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode arusv1.GroupMode) {
		b := start(t)
		starts := map[string]int64{}
		for _, topic := range []string{"bound", "sought"} {
			b.topicWith(topic, untilAcked())
			b.bound(topic, mode, whole(topic))
			b.putSegments(topic, "a", "b", "c")
			s := b.join(member(topic, "m"))
			s.settle(mode, s.expect("a", "b", "c"))
			s.must(leave())
			if topic == "sought" {
				starts[topic] = b.seekGroup(topic, theStart)[0].GetToOffset()
			} else {
				b.bound("late", mode, whole(topic))
				starts[topic] = b.group("late").GetPartitions()[0].GetCommittedOffset()
			}
			b.putSegments(topic, "d")
		}
		b.keeps(starts)
		for group, topic := range map[string]string{"late": "bound", "sought": "sought"} {
			b.join(member(group, "m")).expect([]string{"a", "b", "c", "d"}[starts[topic]:]...)
		}
	})
}

func TestASeekToWhatIsTrimmedIsRefused(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topicWith("t", untilAcked())
	b.bound("q", queueMode, whole("t"))
	b.putSegments("t", "a", "b", "c")
	b.seekGroup("q", at(2))
	b.awaitStart("t", 2)
	refused(t, second(b.SeekGroup(b.ctx, &arusv1.SeekGroupRequest{Name: "q", To: at(1)})), errs.OffsetOutOfRange)
	late := &arusv1.CreateGroupRequest{Name: "late", Bindings: []*arusv1.Binding{{Topic: "t", Start: at(1)}}}
	refused(t, second(b.CreateGroup(b.ctx, late)), errs.OffsetOutOfRange)
	equal(t, "the earliest", b.seekGroup("q", theStart)[0].GetToOffset(), 2)
}

func TestAFullTopicRefusesWritesUntilItsRecordsAreAcked(t *testing.T) {
	t.Parallel()
	for _, segmentBytes := range []int64{4096, 1 << 30} {
		t.Run(fmt.Sprint("segment=", segmentBytes), func(t *testing.T) {
			t.Parallel()
			b, config := start(t), untilAcked()
			config.RetentionBytes, config.SegmentBytes = new(int64(20_000)), &segmentBytes
			b.topicWith("t", config)
			b.bound("q", queueMode, whole("t"))
			stream := must(b.Produce(b.ctx))(t)
			send := func(sequence int) error {
				outcome := sendAll(t, stream, to("t", 0, numbered(1, uint64(sequence), strings.Repeat("x", 5000))))[0]
				equal(t, "unknown", outcome.GetUnknown(), nil)
				if refusal := outcome.GetNotStored(); refusal != nil {
					equal(t, "retryable", refusal.GetRetryable(), true)
				}
				return errs.FromProto(outcome.GetNotStored())
			}
			const fit = 4 // The last takes the partition over its limit.
			for sequence := range fit {
				equal(t, "the error below the limit", send(sequence), nil)
			}
			refused(t, send(fit), errs.TopicFull)
			equal(t, "the error of a repeat", send(fit-1), nil)
			b.keeps(map[string]int64{"t": 0})

			s := b.join(worker("m", 10))
			s.settle(queueMode, s.receive(fit))
			var err error
			b.eventually("the topic had room", func() bool {
				err = send(fit)
				return !errors.Is(err, errs.TopicFull)
			})
			equal(t, "the error", err, nil)
			equal(t, "the next offset", s.receive(1)[0].offset, fit)
		})
	}
}

func TestATopicThatBecomesUntilAckedIsTrimmedAndTheReverse(t *testing.T) {
	t.Parallel()
	b := start(t)
	forever := untilAcked()
	forever.Retention.Rule = &arusv1.Retention_Forever{Forever: true}
	b.topicWith("now", forever)
	b.topicWith("once", untilAcked())
	b.bound("q", queueMode, whole("now"), whole("once"))
	b.putSegments("now", "a", "b")
	b.putSegments("once", "a", "b")
	must(b.UpdateTopic(b.ctx, &arusv1.UpdateTopicRequest{Name: "once", Config: forever}))(t)
	b.seekGroup("q", at(1))
	must(b.UpdateTopic(b.ctx, &arusv1.UpdateTopicRequest{Name: "now", Config: untilAcked()}))(t)
	b.keeps(map[string]int64{"now": 1, "once": 0})

	neither := &arusv1.TopicConfig{Retention: &arusv1.Retention{Rule: new(arusv1.Retention_UntilAcked)}}
	refused(t, second(b.CreateTopic(b.ctx, &arusv1.CreateTopicRequest{Name: "t", Config: neither})), errs.InvalidRequest)
}
