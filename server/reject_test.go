package server_test

import (
	"strings"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

func (b *broker) rejectRecord(group, topic string, offset int64) (*arusv1.RejectRecordResponse, error) {
	return b.RejectRecord(b.ctx, &arusv1.RejectRecordRequest{Group: group, Topic: topic, Offset: &offset})
}

// cannotReject wants a rejection to be refused with these words.
func (b *broker) cannotReject(group, topic string, offset int64, why string) {
	b.t.Helper()
	_, err := b.rejectRecord(group, topic, offset)
	refused(b.t, err, errs.OffsetOutOfRange)
	if !strings.Contains(err.Error(), why) {
		b.t.Fatalf("got %v, want it to say %q", err, why)
	}
}

func TestRejectingAStuckRecordLetsItsKeyGoOn(t *testing.T) {
	t.Parallel()
	_, others := byCoordination(startCluster(t, 3, Config{}))
	b := others[0]
	s := stuckQueue(b)
	b.enqueue("t", 0, "a3")
	b.awaitBacklog("q", "waiting=1 blocked=2")
	must(b.rejectRecord("q", "t", 3))(t) // It is blocked.
	must(b.rejectRecord("q", "t", 1))(t) // It waits for its next attempt.
	equal(t, "the last error", b.deadLetters("q")[1].GetError(), "rejected by an operator; last error: busy")
	equal(t, "dead letters", b.awaitDeadLetters("q", 2), []string{"a2@3*0", "a1@1*1"})
	s.expectOne("a3")

	b.cannotReject("q", "t", 1, "settled already")
	b.cannotReject("q", "t", 2, "settled already")
	b.cannotReject("q", "t", 6, "no record at offset 6")
}

func TestARejectedRecordIsTakenFromItsMember(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("a1", "b1", "a2")
	s := b.join(worker("m", 10))
	got := s.expect("a1", "b1")
	equal(t, "the holder", must(b.rejectRecord("q", "t", 0))(t).GetMember(), "m")
	refused(t, s.ending(), errs.Unavailable)
	b.awaitBacklog("q", "in-flight=1 blocked=1")

	s = b.join(returning("m", 10, got...))
	equal(t, "kept", s.held(), []int64{1})
	s.expectOne("a2")
	b = b.afterPowerCut()
	equal(t, "dead letters", b.awaitDeadLetters("q", 1), []string{"a1@0*0"})
	b.join(returning("m", 10)).expect("b1", "a2")
}

func TestAGroupWithNoMemberRejectsThroughItsFilters(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode arusv1.GroupMode) {
		b := start(t)
		b.topic("t", 1)
		b.bound("g", mode, only("t", "eu.#"))
		b.route("t", "us.a", "eu.b", "us.c", "eu.d", "eu.e")
		b.cannotReject("g", "t", 2, "bindings leave it out")
		want := []string{"eu.d", "eu.e"}
		if mode == streamMode {
			b.cannotReject("g", "t", 3, "its next record, which is at offset 1")
		} else {
			must(b.rejectRecord("g", "t", 3))(t)
			want = want[1:]
		}
		must(b.rejectRecord("g", "t", 1))(t)
		equal(t, "delivered", b.join(member("g", "m")).take(len(want)), want)
	})
}

func TestAStreamMemberGoesOnAfterARejectedRecord(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.bound("g", streamMode, whole("t"))
	b.put("t", 0, "a", "b", "c")
	s := b.join(member("g", "m"))
	got := s.expect("a", "b", "c")
	s.must(fail(got[1], anHour))
	reply := must(b.RejectRecord(b.ctx, &arusv1.RejectRecordRequest{Group: "g", Topic: "t", Offset: new(int64(1)), Reason: "ticket 7"}))(t)
	equal(t, "the owner", reply.GetMember(), "m")
	equal(t, "the error", b.deadLetters("g")[0].GetError(), "ticket 7; last error: busy")
	s.expectOne("c")
}

func TestARedrivenRecordIsRejectedWithItsFirstSource(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode arusv1.GroupMode) {
		b := start(t)
		b.topic("t", 1)
		b.put("t", 0, "a", "b")
		b.bound("g", mode, &arusv1.Binding{Topic: "t", Start: at(1)})
		must(b.rejectRecord("g", "t", 1))(t)
		must(b.RedriveDeadLetters(b.ctx, &arusv1.RedriveDeadLettersRequest{Group: "g", All: true}))(t)
		b.cannotReject("g", "t", 1, `"_retry.g"`)
		must(b.rejectRecord("g", "_retry.g", 0))(t)
		equal(t, "dead letters", b.awaitDeadLetters("g", 1), []string{"b@1*0"})
		equal(t, "lag", b.group("g").GetSummary().GetLag(), 0)
	})
}

func TestBadRejectionsAreRefused(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("a")
	zero := new(int64(0))
	for request, want := range map[*arusv1.RejectRecordRequest]errs.Reason{
		{Group: "q", Topic: "t"}:                                                  errs.InvalidRequest,
		{Group: "q", Offset: zero}:                                                errs.InvalidRequest,
		{Group: "q", Topic: "t", Offset: new(int64(-1))}:                          errs.InvalidRequest,
		{Group: "q", Topic: "t", Offset: zero, Reason: strings.Repeat("x", 1025)}: errs.InvalidRequest,
		{Group: "q", Topic: "t", Offset: zero, Partition: 1}:                      errs.PartitionNotFound,
		{Group: "q", Topic: "u", Offset: zero}:                                    errs.PartitionNotFound,
		{Group: "none", Topic: "t", Offset: zero}:                                 errs.GroupNotFound,
	} {
		refused(t, second(b.RejectRecord(b.ctx, request)), want)
	}
	b.awaitLag("q", 1)
}

func TestRejectingRefusesATopicThatWasMadeAgain(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	must(b.CreateGroup(b.ctx, &arusv1.CreateGroupRequest{Name: "g", Bindings: []*arusv1.Binding{{Topic: "t"}}}))(t)
	reject := &arusv1.RejectRecordRequest{Group: "g", Topic: "t", Offset: new(int64), TopicId: b.firstPartition("g").GetTopicId()}

	must(b.DeleteTopic(b.ctx, &arusv1.DeleteTopicRequest{Name: "t"}))(t)
	b.topic("t", 1)
	b.enqueue("t", 0, "a1")
	refused(t, second(b.RejectRecord(b.ctx, reject)), errs.TopicNotFound)
	reject.TopicId = b.firstPartition("g").GetTopicId()
	must(b.RejectRecord(b.ctx, reject))(t)
}
