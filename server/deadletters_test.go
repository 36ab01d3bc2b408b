package server_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// rejectAll makes dead letters of a partition's first n records.
func rejectAll(s *session, n int64) {
	for offset := range n {
		epoch := s.assigned()[0].GetEpoch()
		for s.delivery().GetEpoch() != epoch {
			s.t.Log("dropped a delivery of an ended epoch")
		}
		s.must(reject(epoch, offset))
	}
	s.assigned()
}

func TestAttemptsAndBackoffSurviveAPowerCut(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	b.put("t", 0, "fine", "poison", "next")
	config := &arusv1.GroupConfig{Backoff: durationpb.New(0)}
	must(b.CreateGroup(b.ctx, &arusv1.CreateGroupRequest{Name: "g", Config: config}))(t)
	for attempt := range int32(3) {
		s := b.join(member("g", "m", "t"))
		a := s.assigned()[0]
		equal(t, "failures so far", a.GetFailures(), attempt)
		s.delivery()
		fail := &arusv1.Fail{Epoch: a.GetEpoch(), Offset: 1, Error: fmt.Sprint("attempt ", attempt+1)}
		s.must(&arusv1.Command{Kind: &arusv1.Command_Fail{Fail: fail}})
		b = b.afterPowerCut()
	}
	equal(t, "after the poison record", b.join(member("g", "m", "t")).take(1), []string{"next"})
	letters := b.deadLetters("g")
	equal(t, "dead letters", len(letters), 1)
	equal(t, "its story", []any{letters[0].GetSourceOffset(), letters[0].GetAttempts(), letters[0].GetError()}, []any{1, 3, "attempt 3"})
}

func TestABackoffHoldsOnlyItsPartitionAndShowsAsLag(t *testing.T) {
	b := start(t)
	b.topic("t", 2)
	before := time.Now()
	b.put("t", 0, "fails", "waits")
	s := b.join(member("g", "m", "t"))
	epoch := s.assigned()[0].GetEpoch()
	s.take(2)
	s.must(&arusv1.Command{Kind: &arusv1.Command_Fail{Fail: &arusv1.Fail{Epoch: epoch, Error: "busy", Delay: durationpb.New(time.Hour)}}})
	b.put("t", 1, "flows")
	equal(t, "delivered", s.take(1), []string{"flows"})

	var status *arusv1.GroupPartitionStatus
	b.eventually("the lag aged", func() bool {
		status = b.group("g").GetPartitions()[0]
		return status.GetLagTime().AsDuration() > 0
	})
	equal(t, "status", []any{status.GetLag(), status.GetFailures(), status.GetLastError()}, []any{2, 1, "busy"})
	if age := status.GetLagTime().AsDuration(); age > time.Since(before)+time.Millisecond {
		t.Fatalf("a lag of %v is older than its record", age)
	}
}

func TestARedrivenRecordIsWholeAndItsHeadersDoNotPileUp(t *testing.T) {
	b := start(t)
	b.topic("t", 2)
	record := &arusv1.Record{
		Key: []byte{}, Route: "a.b", ProducerTimeMs: new(int64(5)),
		Headers: []*arusv1.Header{{Name: "arus-error", Value: []byte("the user's own")}, {Name: "h"}, {Name: "null", NullValue: true}},
	}
	must(b.publish("t", 1, zstdOf(t, &arusv1.Batch{Records: []*arusv1.Record{{}, record}})))(t)
	s := b.join(member("g", "m", "t"))
	d := s.delivery()
	s.must(reject(d.GetEpoch(), 1))
	for round := range int64(2) {
		b.eventually("it was dead-lettered", func() bool { return b.group("g").GetSummary().GetDeadLetters() == 1 })
		letter := b.deadLetters("g")[0]
		equal(t, "source", []any{letter.GetSourceTopic(), letter.GetSourcePartition(), letter.GetSourceOffset()}, []any{"t", 1, 1})
		asStored := must(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "_dlq.g", Text: true}))(t).GetRecords()
		equal(t, "headers in the dead-letter topic", len(asStored[0].GetHeaders()), 3+5)

		must(b.RedriveDeadLetters(b.ctx, &arusv1.RedriveDeadLettersRequest{Group: "g", All: true}))(t)
		d = s.delivery()
		equal(t, "delivered as", []any{d.GetTopic(), d.GetPartition(), d.GetSourceOffset()}, []any{"t", 1, 1})
		if got := d.GetBatches()[0].GetRecords()[0]; !proto.Equal(got, record) || !proto.Equal(letter.GetRecord(), record) {
			t.Fatalf("listed as %v and delivered as %v, but produced as %v", letter.GetRecord(), got, record)
		}
		s.must(reject(d.GetEpoch(), round))
	}
	refused(t, b.join(member("other", "m", "_retry.g")).ending(), errs.InvalidName)
	refused(t, second(b.DeleteTopic(b.ctx, &arusv1.DeleteTopicRequest{Name: "_dlq.g"})), errs.InvalidName)
}

func TestChosenDeadLettersArePagedRedrivenAndPurged(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	for i := range 6 {
		b.put("t", 0, fmt.Sprint(i, strings.Repeat(" ", 400_000))) // Three do not fit a page or a batch.
	}
	s := b.join(member("g", "m", "t"))
	rejectAll(s, 6)
	s.unread = nil
	listed := func() (offsets []int64) {
		for _, letter := range b.deadLetters("g") {
			offsets = append(offsets, letter.GetOffset())
		}
		return offsets
	}
	equal(t, "listed", listed(), []int64{0, 1, 2, 3, 4, 5})

	redrive := func(offsets ...int64) (*arusv1.RedriveDeadLettersResponse, error) {
		return b.RedriveDeadLetters(b.ctx, &arusv1.RedriveDeadLettersRequest{Group: "g", Offsets: offsets})
	}
	refused(t, second(redrive()), errs.InvalidRequest)
	refused(t, second(redrive(1, 6)), errs.OffsetOutOfRange)
	equal(t, "redriven", must(redrive(4, 1, 3, 1))(t).GetCount(), 3)
	equal(t, "delivered", strings.Fields(strings.Join(s.take(3), "")), []string{"1", "3", "4"})
	refused(t, second(redrive(1)), errs.OffsetOutOfRange)
	equal(t, "purged", must(b.PurgeDeadLetters(b.ctx, &arusv1.PurgeDeadLettersRequest{Group: "g", Offsets: []int64{0}}))(t).GetCount(), 1)

	b = b.afterPowerCut()
	equal(t, "listed", listed(), []int64{2, 5})
	equal(t, "purged", must(b.PurgeDeadLetters(b.ctx, &arusv1.PurgeDeadLettersRequest{Group: "g", All: true}))(t).GetCount(), 2)
	left := must(b.DescribeTopic(b.ctx, &arusv1.DescribeTopicRequest{Name: "_dlq.g"}))(t).GetPartitions()[0]
	equal(t, "what is left of the topic", []int64{left.GetStartOffset(), left.GetEndOffset(), left.GetBytes()}, []int64{6, 6, 0})
}

func TestADeletedGroupLeavesNothingToInherit(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	b.put("t", 0, "poison")
	rejectAll(b.join(member("g", "m", "t")), 1)
	refused(t, second(b.DeleteGroup(b.ctx, &arusv1.DeleteGroupRequest{Name: "g"})), errs.GroupInUse)
	b = b.afterPowerCut() // The member is still there, but not connected.
	must(b.DeleteGroup(b.ctx, &arusv1.DeleteGroupRequest{Name: "g"}))(t)

	b = b.afterPowerCut()
	equal(t, "groups", len(must(b.ListGroups(b.ctx, new(arusv1.ListGroupsRequest)))(t).GetGroups()), 0)
	equal(t, "topics", len(must(b.ListTopics(b.ctx, new(arusv1.ListTopicsRequest)))(t).GetTopics()), 1)
	rejectAll(b.join(member("g", "m", "t")), 1)
	equal(t, "the new group's first dead letter is at", b.deadLetters("g")[0].GetOffset(), 0)
}
