package server_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
)

var (
	brief     = durationpb.New(100 * time.Millisecond)
	heartbeat = &arusv1.Command_Heartbeat{Heartbeat: new(arusv1.Heartbeat)}
)

func pause(topic string, partition int32) *arusv1.Command {
	return &arusv1.Command{Kind: &arusv1.Command_Pause{Pause: &arusv1.Pause{Topic: topic, Partition: partition}}}
}

func seek(topic string, offset int64) *arusv1.Command {
	return &arusv1.Command{Kind: &arusv1.Command_Seek{Seek: &arusv1.Seek{Topic: topic, To: at(offset)}}}
}

func TestACommitMustBeCurrentForwardAndDelivered(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	b.put("t", 0, "a", "b", "c")
	s := b.join(member("g", "m", "t"))
	epoch := s.assigned()[0].GetEpoch()
	s.take(3)
	refused(t, s.do(commit(epoch, 4)), errs.OffsetOutOfRange)
	refused(t, s.do(reject(epoch, 3)), errs.OffsetOutOfRange)
	refused(t, s.do(commit(epoch+1, 1)), errs.StaleEpoch)
	s.must(commit(epoch, 2))
	refused(t, s.do(commit(epoch, 1)), errs.CommitBehind)

	s.must(seek("t", 1))
	again := s.assigned()[0]
	equal(t, "after the seek", s.take(2), []string{"b", "c"})
	refused(t, s.do(commit(epoch, 3)), errs.StaleEpoch)
	s.must(commit(again.GetEpoch(), 3))
	equal(t, "committed", b.afterPowerCut().group("g").GetPartitions()[0].GetCommittedOffset(), 3)
}

func TestAMemberResumesAcrossARestartWithNoRedelivery(t *testing.T) {
	b := start(t)
	b.topic("t", 2)
	b.put("t", 0, "a", "b")
	s := b.join(member("g", "m", "t"))
	before := s.assigned()
	s.take(2)

	b = b.afterPowerCut()
	equal(t, "a newcomer's share while the member may still return", len(b.join(member("g", "other", "t")).assigned()), 0)
	join := member("g", "m", "t")
	join.Resume = []*arusv1.Cursor{{Epoch: before[0].GetEpoch(), Offset: 2}}
	s = b.join(join)
	after := s.assigned()
	equal(t, "the resumed epoch", after[0].GetEpoch(), before[0].GetEpoch())
	if after[1].GetEpoch() <= before[1].GetEpoch() {
		t.Fatalf("epoch %d came after %d", after[1].GetEpoch(), before[1].GetEpoch())
	}
	b.put("t", 0, "c")
	equal(t, "delivered", s.take(1), []string{"c"})
	s.must(commit(before[0].GetEpoch(), 3))
}

func TestAStubsPartitionMovesOnceItHasCommitted(t *testing.T) {
	b := start(t)
	b.topic("t", 2)
	b.put("t", 1, "in hand")
	first := b.join(member("g", "first", "t"))
	moving := first.assigned()[1].GetEpoch()
	first.take(1)

	newcomer := b.join(member("g", "newcomer", "t"))
	equal(t, "at first", len(newcomer.assigned()), 0)
	equal(t, "revoked", next(first, (*arusv1.Event).GetRevoking).GetEpoch(), moving)
	b.put("t", 1, "for the newcomer")
	equal(t, "owner before the commit", b.group("g").GetPartitions()[1].GetOwner(), "first")

	first.must(commit(moving, 1))
	equal(t, "unassigned with", next(first, (*arusv1.Event).GetUnassigned).GetError(), nil)
	equal(t, "delivered", newcomer.take(1), []string{"for the newcomer"})

	if err := first.stream.CloseSend(); err != nil {
		t.Fatal(err)
	}
	if err := first.ending(); !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	equal(t, "members after a half-close", len(b.group("g").GetMembers()), 1)
}

func TestEviction(t *testing.T) {
	b := start(t)
	b.topic("t", 1)

	silent := member("silent", "m", "t")
	silent.Heartbeats, silent.SessionTimeout = true, brief
	refused(t, b.join(silent).ending(), errs.MemberEvicted)

	stuck, paused := member("stuck", "m", "t"), member("paused", "m", "t")
	stuck.ProgressTimeout, paused.ProgressTimeout = durationpb.New(time.Second), brief
	pausing := b.join(paused)
	pausing.assigned()
	pausing.must(pause("t", 0))
	b.put("t", 0, "never committed")
	refused(t, b.join(stuck).ending(), errs.MemberEvicted)
	equal(t, "members of the stuck group", len(b.group("stuck").GetMembers()), 0)
	pausing.must(&arusv1.Command{Kind: heartbeat})
}

func TestAMemberThatNeverReadsIsEvictedAllTheSame(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	for range 24 { // More than the transport will buffer.
		b.put("t", 0, strings.Repeat("x", 1<<20))
	}
	deaf := member("g", "deaf", "t")
	deaf.ProgressTimeout = durationpb.New(time.Second)
	b.join(deaf).assigned()
	equal(t, "the next member's first record has bytes", len(b.join(member("g", "next", "t")).take(1)[0]), 1<<20)
}

func TestASecondStreamReplacesAMember(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	first := b.join(member("g", "m", "t"))
	first.assigned()
	equal(t, "partitions", len(b.join(member("g", "m", "t")).assigned()), 1)
	refused(t, first.ending(), errs.MemberReplaced)
}

func TestWindowsAndPauseHoldBackOnlyTheirPartition(t *testing.T) {
	b := start(t)
	b.topic("t", 3)
	open := reading(&arusv1.Source{Topic: "t"})
	open.PartitionWindowBytes = 1
	s := b.open(open)
	s.assigned()
	s.must(pause("t", 1))
	b.put("t", 0, "fills the window")
	first := s.delivery()
	b.put("t", 0, "over the window")
	b.put("t", 1, "paused")
	b.put("t", 2, "flows")
	equal(t, "next", s.take(1), []string{"flows"})

	s.must(&arusv1.Command{Kind: &arusv1.Command_Credit{Credit: &arusv1.Credit{Epoch: first.GetEpoch(), Bytes: first.GetBytes()}}})
	equal(t, "after credit", s.take(1), []string{"over the window"})
	s.must(&arusv1.Command{Kind: &arusv1.Command_Resume{Resume: &arusv1.Resume{Topic: "t", Partition: 1}}})
	equal(t, "after resuming", s.take(1), []string{"paused"})
	refused(t, s.do(pause("t", 3)), errs.NotAssigned)
	refused(t, s.do(commit(first.GetEpoch(), 1)), errs.InvalidRequest)
}

func TestSubscribeAndControlAreTheSameSession(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	b.put("t", 0, "a")
	stream := must(b.Subscribe(b.ctx, &arusv1.SubscribeRequest{Open: &arusv1.Open{Role: &arusv1.Open_Join{Join: member("g", "", "t")}}}))(t)
	receive := func() *arusv1.Event { return must(stream.Receive())(t).GetEvent() }
	id, epoch := receive().GetOpened().GetSessionId(), receive().GetAssigned().GetAssignments()[0].GetEpoch()
	equal(t, "delivered", valuesOf(receive().GetDelivery().GetBatches()), []string{"a"})
	if receive().GetHeartbeat() == nil {
		t.Fatal("an idle stream got no heartbeat")
	}
	control := &arusv1.ControlRequest{SessionId: id, Commands: []*arusv1.Command{
		commit(epoch, 1), commit(epoch+1, 1), {Kind: &arusv1.Command_Leave{Leave: new(arusv1.Leave)}},
	}}
	replies := must(b.Control(b.ctx, control))(t).GetReplies()
	equal(t, "errors", []error{errs.FromProto(replies[0].GetError()), errs.FromProto(replies[2].GetError())}, []error{nil, nil})
	refused(t, errs.FromProto(replies[1].GetError()), errs.StaleEpoch)
	equal(t, "the stream ended cleanly", errors.Is(second(stream.Receive()), io.EOF), true)
	refused(t, second(b.Control(b.ctx, control)), errs.SessionNotFound)
	equal(t, "lag", b.group("g").GetSummary().GetLag(), 0)
}

func TestRetentionLeavesAnExactGap(t *testing.T) {
	b := start(t)
	b.topicWith("t", &arusv1.TopicConfig{SegmentBytes: new(int64(4096)), RetentionBytes: new(int64(8192))})
	must(b.CreateGroup(b.ctx, &arusv1.CreateGroupRequest{Name: "g", Bindings: []*arusv1.Binding{{Topic: "t"}}}))(t)
	for range 10 {
		b.put("t", 0, strings.Repeat("x", 3000))
	}
	var status *arusv1.PartitionStatus
	b.eventually("old segments were dropped", func() bool {
		status = must(b.DescribeTopic(b.ctx, &arusv1.DescribeTopicRequest{Name: "t"}))(t).GetPartitions()[0]
		return status.GetBytes() < 13_000
	})
	start := must(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t"}))(t).GetStartOffset()
	equal(t, "lag", b.group("g").GetSummary().GetLag(), 10-start)
	for _, s := range []*session{b.join(member("g", "m")), b.open(reading(&arusv1.Source{Topic: "t", Start: at(0)}))} {
		gap := next(s, (*arusv1.Event).GetGap)
		equal(t, "gap", []int64{gap.GetStartOffset(), gap.GetEndOffset()}, []int64{0, start})
		equal(t, "first offset", s.delivery().GetBatches()[0].GetBaseOffset(), start)
	}
}

func TestConsumersFollowTheCatalog(t *testing.T) {
	b := start(t)
	old := b.topic("t", 1)
	b.put("t", 0, "before the start")
	latest := &arusv1.Position{At: &arusv1.Position_Edge{Edge: arusv1.Edge_EDGE_LATEST}}
	join := member("g", "m", "t")
	join.Start = latest
	m, r := b.join(join), b.open(reading(&arusv1.Source{Topic: "t", Start: latest}))
	m.assigned()
	r.assigned()

	must(b.UpdateTopic(b.ctx, &arusv1.UpdateTopicRequest{Name: "t", Config: &arusv1.TopicConfig{Partitions: new(int32(2))}}))(t)
	b.put("t", 1, "in the new partition")
	equal(t, "the member got", m.take(1), []string{"in the new partition"})
	equal(t, "the reader got", r.take(1), []string{"in the new partition"})

	must(b.DeleteTopic(b.ctx, &arusv1.DeleteTopicRequest{Name: "t"}))(t)
	refused(t, r.ending(), errs.TopicNotFound)
	refused(t, errs.FromProto(next(m, (*arusv1.Event).GetUnassigned).GetError()), errs.TopicNotFound)

	b.topic("t", 1)
	b.put("t", 0, "made again")
	refused(t, b.open(reading(&arusv1.Source{Topic: "t", TopicId: old.GetId()})).ending(), errs.TopicNotFound)
	equal(t, "the group inherits nothing", b.join(member("g", "m", "t")).take(1), []string{"made again"})
}

func TestADrainWaitsForCommitsAndNoLonger(t *testing.T) {
	b := must(startOn(t, simdisk.New(1), Config{DrainTimeout: time.Hour}))(t)
	b.topic("t", 1)
	b.put("t", 0, "in hand")
	m, r, producer := b.join(member("g", "m", "t")), b.open(reading(&arusv1.Source{Topic: "t"})), must(b.Produce(b.ctx))(t)
	epoch := m.assigned()[0].GetEpoch()
	m.take(1)
	r.take(1)
	sendAll(t, producer, to("t", 0, batchOf("also in hand")))
	m.take(1)

	stopped := make(chan error)
	go func() { stopped <- b.server.Shutdown(context.Background()) }()
	next(m, (*arusv1.Event).GetDraining)
	refused(t, r.ending(), errs.Draining)
	for !must(producer.Receive())(t).GetDraining() {
		t.Log("a heartbeat came first")
	}
	refused(t, second(producer.Receive()), errs.Draining)
	refused(t, second(b.publish("t", 0, batchOf("too late"))), errs.Draining)
	refused(t, b.join(member("g", "late", "t")).ending(), errs.Draining)
	m.must(commit(epoch, 2))
	refused(t, m.ending(), errs.Draining)
	equal(t, "the shutdown's error", <-stopped, nil)

	after := must(startOn(t, b.disk, Config{}))(t).group("g").GetPartitions()[0]
	equal(t, "after the restart", []any{after.GetOwner(), after.GetCommittedOffset()}, []any{"m", 2})
}

func TestAJoinThatWasGivenUpOnEndsNoLaterOne(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.put("t", 0, "a")
	earlier, later := member("g", "m", "t"), member("g", "m", "t")
	earlier.AttemptTimeUs, later.AttemptTimeUs = 1_000_000, 2_000_000
	s := b.join(later)
	epoch := s.delivery().GetEpoch()
	refused(t, b.join(earlier).ending(), errs.Unavailable)
	s.must(commit(epoch, 1))
}
