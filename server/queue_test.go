package server_test

import (
	"errors"
	"io"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

func TestAQueueHandsOutOneRecordOfAKeyAtATime(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("a1", "a2", "b1", "a3", "free", "loose")
	s := b.join(&arusv1.Join{Group: "q"})
	opened := next(s, (*arusv1.Event).GetOpened)
	equal(t, "mode and lease", []any{opened.GetMode(), opened.GetProgressTimeout().AsDuration()}, []any{queueMode, 5 * time.Minute})
	equal(t, "assignments", len(s.assigned()), 0)
	got := s.expect("a1", "b1", "free", "loose")
	b.awaitBacklog("q", "in-flight=4 blocked=2")
	group := b.group("q")
	status, blocker := group.GetMembers()[0], group.GetPartitions()[0].GetBlocker()
	equal(t, "in flight and prefetch", []int32{status.GetInFlight(), status.GetPrefetch()}, []int32{4, 100})
	equal(t, "the blocker", []any{string(blocker.GetKey()), blocker.GetBehind(), blocker.GetMember()}, []any{"a", 2, opened.GetMemberId()})

	s.must(ack(got[3], got[1], got[2]))
	partition := b.group("q").GetPartitions()[0]
	equal(t, "committed offset and lag", []int64{partition.GetCommittedOffset(), partition.GetLag()}, []int64{0, 3})
	s.must(ack(got[0]))
	s.must(ack(s.expectOne("a2")))
	s.must(ack(s.expectOne("a3")))
	partition = b.group("q").GetPartitions()[0]
	equal(t, "committed offset, lag and blocker", []any{partition.GetCommittedOffset(), partition.GetLag(), partition.GetBlocker()}, []any{6, 0, nil})
}

func TestAnEmptyKeyIsAKeyToAQueue(t *testing.T) {
	t.Parallel()
	s := start(t).withQueue("1", "2", "none", "nothing").join(worker("m", 10))
	s.must(ack(s.expect("1", "none", "nothing")[0]))
	s.expect("2")
}

func TestAQueueRefusesBadJoins(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue()
	b.bound("stream", streamMode, whole("t"))
	tooMany := &arusv1.Holding{Records: []*arusv1.Offsets{{Offsets: make([]int64, 5000)}, {Offsets: make([]int64, 5001)}}}
	for _, c := range []struct {
		join *arusv1.Join
		want errs.Reason
	}{
		{&arusv1.Join{Group: "q", Mode: streamMode}, errs.ModeMismatch},
		{&arusv1.Join{Group: "stream", Mode: queueMode}, errs.ModeMismatch},
		{&arusv1.Join{Group: "new", Topics: []string{"t"}, Mode: 99}, errs.InvalidRequest},
		{&arusv1.Join{Group: "q", Prefetch: -1}, errs.InvalidRequest},
		{&arusv1.Join{Group: "q", Prefetch: 10_001}, errs.InvalidRequest},
		{&arusv1.Join{Group: "q", Concurrency: -1}, errs.InvalidRequest},
		{&arusv1.Join{Group: "q", Concurrency: 10_001}, errs.InvalidRequest},
		{&arusv1.Join{Group: "q", MemberId: "m", Holding: tooMany}, errs.InvalidRequest},
		{&arusv1.Join{Group: "q", Topics: []string{"typo"}}, errs.TopicNotFound},
	} {
		t.Logf("%.100v", c.join)
		refused(t, second(b.join(c.join).stream.Receive()), c.want)
	}
	equal(t, "members", len(b.group("q").GetMembers()), 0)

	unordered := &arusv1.GroupConfig{KeyOrder: new(false)}
	refused(t, second(b.CreateGroup(b.ctx, &arusv1.CreateGroupRequest{Name: "new", Config: unordered})), errs.InvalidRequest)
	refused(t, second(b.UpdateGroup(b.ctx, &arusv1.UpdateGroupRequest{Name: "stream", Config: unordered})), errs.InvalidRequest)
}

func TestEachModeRefusesTheOthersCommands(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("job")
	s := b.join(worker("m", 1))
	j := s.expectOne("job")
	for _, command := range []*arusv1.Command{commit(j.delivery.GetEpoch(), 1), pause("t", 0), seek("t", 0)} {
		refused(t, s.do(command), errs.ModeMismatch)
	}
	s.must(ack(j))

	stream, reader := b.join(member("stream", "m", "t")), b.open(reading(&arusv1.Source{Topic: "t"}))
	j = stream.expectOne("job")
	for _, command := range []*arusv1.Command{ack(j), extend(j), prefetch(1)} {
		refused(t, stream.do(command), errs.ModeMismatch)
		refused(t, reader.do(command), errs.InvalidRequest)
	}
	equal(t, "the stream group's lag", b.group("stream").GetSummary().GetLag(), 1)
}

func TestAMemberSettlesOnlyWhatItHolds(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("a1", "a2", "theirs")
	s := b.join(worker("m", 1))
	mine := s.expectOne("a1")
	other := b.join(worker("other", 1))
	theirs, epoch := other.expectOne("theirs"), mine.delivery.GetEpoch()

	for _, offset := range []int64{theirs.offset, 1, 3, 1 << 62} { // Another's, one that is blocked, and two that are not stored.
		foreign := job{delivery: mine.delivery, offset: offset}
		refused(t, s.do(ack(mine, foreign)), errs.NotAssigned)
		refused(t, s.do(fail(foreign, nil)), errs.NotAssigned)
		refused(t, s.do(discard(foreign)), errs.NotAssigned)
		s.must(extend(foreign))
		s.must(release(foreign))
	}
	refused(t, s.do(ackOffsets(&arusv1.Offsets{Epoch: epoch + 1000, Offsets: []int64{0}})), errs.StaleEpoch)
	refused(t, s.do(reject(epoch+1000, 0)), errs.StaleEpoch)
	refused(t, s.do(ackOffsets(&arusv1.Offsets{Epoch: epoch, Offsets: make([]int64, 10_001)})), errs.InvalidRequest)
	refused(t, s.do(fail(mine, durationpb.New(-time.Second))), errs.InvalidRequest)
	refused(t, s.do(prefetch(-1)), errs.InvalidRequest)
	refused(t, s.do(prefetch(10_001)), errs.InvalidRequest)
	b.awaitBacklog("q", "in-flight=2 blocked=1")

	other.must(prefetch(0))
	other.must(ack(theirs))
	s.must(ack(mine, theirs, mine)) // What is settled already is no obstacle.
	s.must(ack(mine))
	s.expect("a2")
	b.awaitBacklog("q", "in-flight=1")
}

func TestPrefetchAndTheWindowBoundWhatAMemberHolds(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("a", "b", "c", "d", "e", "f", "g")
	s := b.join(worker("m", 2))
	got := s.expect("a", "b")
	b.awaitBacklog("q", "ready=5 in-flight=2")
	s.must(ack(got[1]))
	s.expect("c")
	s.must(prefetch(3))
	s.expect("d")
	s.must(prefetch(0))
	s.must(ack(got[0]))

	narrow := b.open(&arusv1.Open{Role: &arusv1.Open_Join{Join: worker("narrow", 100)}, WindowBytes: 1})
	e := narrow.expectOne("e")
	b.awaitBacklog("q", "ready=2 in-flight=3")
	narrow.must(ack(e))
	narrow.expect("f")
}

func TestConcurrencyAloneKeepsEveryHandlerBusy(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue(make([]string, 3000)...)
	b.join(&arusv1.Join{Group: "q", Concurrency: 200}).receive(200)
	if held := b.group("q").GetMembers()[0].GetInFlight(); held < 200 || held > 200+2048 {
		t.Fatalf("a member with 200 handlers holds %d records", held)
	}
}

func TestAFailedRecordHoldsItsKeyUntilItIsADeadLetter(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("a1", "a2", "a3")
	s := b.join(worker("m", 10))
	for _, name := range []string{"a1", "a1!", "a1!!"} {
		s.must(fail(s.expectOne(name), nil))
	}
	s.must(discard(s.expectOne("a2")))
	s.must(ack(s.expectOne("a3")))
	equal(t, "dead letters", b.awaitDeadLetters("q", 2), []string{"a1@0*3", "a2@1*1"})
	b.awaitLag("q", 0)
}

func TestAFailThatIsSentAgainIsCountedOnce(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("job")
	s := b.join(worker("m", 1))
	first := s.expectOne("job")
	s.must(fail(first, nil))
	again := s.expectOne("job!")
	s.must(fail(first, nil))
	s.must(release(again))
	s.expect("job!")
}

func TestABackoffHoldsOnlyItsKey(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("a1", "a2", "b1", "b2")
	s := b.join(worker("m", 10))
	got := s.expect("a1", "b1")
	s.must(fail(got[0], anHour))
	const delay = 200 * time.Millisecond
	due := time.Now().Add(delay - time.Millisecond) // The broker keeps milliseconds.
	s.must(fail(got[1], durationpb.New(delay)))
	again := s.expectOne("b1!")
	if early := time.Until(due); early > 0 {
		t.Fatalf("the record came %v early", early)
	}
	s.must(ack(again))
	s.must(ack(s.expectOne("b2")))

	b.awaitBacklog("q", "waiting=1 blocked=1")
	blocker := b.group("q").GetPartitions()[0].GetBlocker()
	equal(t, "the blocker",
		[]any{string(blocker.GetKey()), blocker.GetBehind(), blocker.GetFailures(), blocker.GetLastError(), blocker.GetRetryIn().AsDuration().Round(time.Hour)},
		[]any{"a", 1, 1, "busy", time.Hour})
}

func TestReleasedRecordsUseNoAttemptAndKeepTheirPlace(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("a1", "a2", "b1")
	b.configure("q", &arusv1.GroupConfig{MaxAttempts: new(int32(1))})
	s := b.join(worker("m", 10))
	for range 3 {
		s.must(release(s.expect("a1", "b1")...))
	}
	s.expect("a1", "b1")
	s.must(leave())

	s = b.join(worker("successor", 10))
	s.expect("a1", "b1")
	if err := s.stream.CloseSend(); err != nil {
		t.Fatal(err)
	}
	equal(t, "the stream ended cleanly", errors.Is(s.ending(), io.EOF), true)
	b.join(worker("last", 10)).expect("a1", "b1")
}

func TestWithoutKeyOrderAKeysRecordsGoOutTogether(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("a1", "a2", "a3")
	s := b.join(worker("m", 10))
	first := s.expectOne("a1")
	b.configure("q", &arusv1.GroupConfig{KeyOrder: new(false)})
	rest := s.expect("a2", "a3")
	s.must(fail(first, anHour))
	s.must(ack(rest...))
	b.enqueue("t", 0, "a4", "a5")
	s.must(ack(s.expect("a4", "a5")...))

	b.configure("q", &arusv1.GroupConfig{KeyOrder: new(true)})
	b.enqueue("t", 0, "a6", "b1", "b2", "free")
	s.expect("b1", "free")
}

func TestASeekMovesALiveQueueOnceItsRecordsAreBack(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("a1", "b1", "c1", "a2")
	s := b.join(worker("m", 10))
	before := s.expect("a1", "b1", "c1")
	s.must(ack(before[1]))
	s.must(fail(before[2], anHour))

	b.seekGroup("q", at(0))
	s.gotNothing("while the key a is in hand")
	s.must(discard(before[0]))
	after := s.expect("a1", "b1", "c1")
	refused(t, s.do(ack(before[0])), errs.StaleEpoch)
	refused(t, s.do(ack(before[2])), errs.StaleEpoch)
	s.must(ack(after[:2]...))
	after = append(after[2:], s.expectOne("a2"))

	equal(t, "moved from", b.seekGroup("q", theEnd)[0].GetFromOffset(), 2)
	summary := b.group("q").GetSummary()
	equal(t, "lag and dead letters", []int64{summary.GetLag(), summary.GetDeadLetters()}, []int64{0, 0})
	b.enqueue("t", 0, "a3", "c2", "free")
	s.expect("free") // The keys a and c are still in hand.
	s.must(release(after...))
	s.expect("a3", "c2")
	b.afterPowerCut().join(returning("m", 10)).expect("a3", "c2", "free")
}

func TestAQueueWorksThroughSubscribeAndControl(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	coordinator, others := byCoordination(brokers)
	coordinator.withQueue("a1", "a2")
	home, relay := others[0], others[1]
	stream := must(home.Subscribe(home.ctx, &arusv1.SubscribeRequest{Open: &arusv1.Open{Role: &arusv1.Open_Join{Join: worker("", 10)}}}))(t)
	id := must(stream.Receive())(t).GetEvent().GetOpened().GetSessionId()
	expect := func(name string) job {
		got := jobsOf(nextOf(t, stream, (*arusv1.Event).GetDelivery))
		equal(t, "delivered", namesOf(got), []string{name})
		return got[0]
	}
	control := func(commands ...*arusv1.Command) (outcomes []error) {
		for _, reply := range must(relay.Control(relay.ctx, &arusv1.ControlRequest{SessionId: id, Commands: commands}))(t).GetReplies() {
			outcomes = append(outcomes, errs.FromProto(reply.GetError()))
		}
		return outcomes
	}
	j := expect("a1")
	equal(t, "errors", control(extend(j), fail(j, nil)), []error{nil, nil})
	outcomes := control(commit(j.delivery.GetEpoch(), 1), ack(expect("a1!")))
	refused(t, outcomes[0], errs.ModeMismatch)
	equal(t, "the ack's error", outcomes[1], nil)
	equal(t, "errors", control(ack(expect("a2")), leave()), []error{nil, nil})
	summary := relay.group("q").GetSummary()
	equal(t, "lag and members", []any{summary.GetLag(), summary.GetMembers()}, []any{0, 0})
}

func TestAQueueGetsItsRedrivenRecordsWithFreshAttempts(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("fine", "a1", "a2")
	s := b.join(worker("m", 10))
	got := s.expect("fine", "a1")
	s.must(ack(got[0]))
	s.must(fail(got[1], nil))
	s.must(discard(s.expectOne("a1!")))
	s.must(discard(s.expectOne("a2")))
	equal(t, "dead letters", b.awaitDeadLetters("q", 2), []string{"a1@1*2", "a2@2*1"})

	must(b.RedriveDeadLetters(b.ctx, &arusv1.RedriveDeadLettersRequest{Group: "q", All: true}))(t)
	j := s.expectOne("a1")
	equal(t, "delivered as", []any{j.delivery.GetTopic(), j.delivery.GetSourceOffset(), j.offset, len(j.GetHeaders())}, []any{"t", 1, 0, 0})
	b.awaitBacklog("q", "in-flight=1 blocked=1")
	s.must(fail(j, nil))
	s.must(ack(s.expectOne("a1!")))
	s.must(discard(s.expectOne("a2")))
	equal(t, "dead letters", b.awaitDeadLetters("q", 1), []string{"a2@2*1"})
	b.awaitLag("q", 0)
}
