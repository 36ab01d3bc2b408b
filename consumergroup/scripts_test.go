package consumergroup

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/arusmq/arus/consumergroup/internal/ranges"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func TestOnlyPartitionsThatMoveAreDisturbed(t *testing.T) {
	w, orders := newWorld(t), topic("t", 4)
	w.expect(join(1, "a", orders), "1: assigned t/0@0=e1.1 t/1@0=e1.2 t/2@0=e1.3 t/3@0=e1.4")
	w.expect(join(2, "b", orders), "2: assigned", "1: revoking e1.3 within 1m0s", "1: revoking e1.4 within 1m0s")
	w.expect(Commit{1, e(1, 3), 5})
	w.expect(Commit{2, e(1, 3), 6}, "STALE_EPOCH")
	w.expect(Release{1, e(1, 3)}, "1: released e1.3", "2: assigned t/2@5=e1.5")
	w.expect(Commit{1, e(1, 3), 6}, "STALE_EPOCH")
	w.wait(time.Minute - 1)
	w.wait(1, "1: lost e1.4", "2: assigned t/3@0=e1.6")
	w.expect(Leave{1}, "2: assigned t/0@0=e1.7 t/1@0=e1.8")
}

func TestPartitionsGoOnlyToMembersThatTakeTheirTopic(t *testing.T) {
	w := newWorld(t)
	w.expect(join(1, "a"), "GROUP_NOT_FOUND")
	w.expect(join(1, "a", topic("x", 2)), "1: assigned x/0@0=e1.1 x/1@0=e1.2")
	w.expect(join(2, "b", topic("y", 1)), "2: assigned y/0@0=e1.3")
	w.expect(Leave{1})
	w.expect(join(3, "c"), "3: assigned x/0@0=e1.4 x/1@0=e1.5")
}

func TestPartitionsWaitForADisconnectedMember(t *testing.T) {
	w, orders := newWorld(t), topic("t", 2)
	w.expect(join(1, "a", orders), "1: assigned t/0@0=e1.1 t/1@0=e1.2")
	w.expect(Disconnect{1})
	w.wait(9 * time.Second)
	back := join(2, "a", orders)
	back.Resume = map[Epoch]int64{e(1, 1): 7}
	w.expect(back, "2: assigned t/0@7=e1.1 t/1@0=e1.3")
	w.wait(time.Hour)

	w.expect(Disconnect{2})
	w.expect(join(3, "b", orders), "3: assigned")
	w.wait(10*time.Second - 1)
	w.wait(1, "3: assigned t/0@0=e1.4 t/1@0=e1.5")
}

func TestANewCoordinatorWaitsOutTheOldOwners(t *testing.T) {
	w, orders := newWorld(t), topic("t", 1)
	w.expect(join(1, "a", orders), "1: assigned t/0@0=e1.1")
	w.expect(Commit{1, e(1, 1), 3})
	w.now = w.now.Add(time.Hour)
	w.failOver()
	w.expect(join(1, "b", orders), "1: assigned")
	w.wait(10*time.Second, "1: assigned t/0@3=e2.1")
}

func TestAStartIsResolvedOnce(t *testing.T) {
	w := newWorld(t)
	w.expect(join(1, "a", Binding{Topic: "t", TopicID: "t", Start: []int64{5}}), "1: assigned t/0@5=e1.1")
	w.expect(join(2, "a", Binding{Topic: "t", TopicID: "t", Start: []int64{9}}), "1: dismissed", "2: assigned t/0@5=e1.2")
	w.expect(FollowTopics{Lookup: func(string) (int32, bool) { return 2, false }}, "2: assigned t/1@0=e1.3")
	w.expect(FollowTopics{Lookup: func(string) (int32, bool) { return 0, false }}) // Absence is not deletion.
	w.expect(deleted("t", "", 0), "2: lost e1.2", "2: lost e1.3", `2: unbound "t"`)
}

func TestThreeFailuresMakeADeadLetterAndOnlyThenThePartitionMovesOn(t *testing.T) {
	w := newWorld(t)
	w.expect(join(1, "a", topic("t", 1)), "1: assigned t/0@0=e1.1")
	w.expect(Fail{Session: 1, Epoch: e(1, 1), Offset: 4}, "1: assigned t/0@4=e1.2(1 failed, in 1s)")
	w.expect(Fail{Session: 1, Epoch: e(1, 1), Offset: 4}, "STALE_EPOCH")
	w.expect(Fail{Session: 1, Epoch: e(1, 2), Offset: 4}, "1: assigned t/0@4=e1.3(2 failed, in 2s)")
	const intent = "intent 1, sequence 0: dead-letter t/0@4 after 3: boom"
	w.expect(Fail{Session: 1, Epoch: e(1, 3), Offset: 4, Error: "boom"}, intent)
	w.expect(Commit{1, e(1, 3), 5}, "STALE_EPOCH")

	if got := describe(w.failOver()); !slices.Equal(got, []string{intent}) {
		t.Fatalf("the new coordinator is asked to do %q", got)
	}
	w.expect(join(1, "a"), "1: assigned")
	w.expect(Finish{Group: "g", Intent: 1, TopicID: "dlq", Count: 1}, "1: assigned t/0@5=e2.1")

	var taken int64
	w.expect(TakeDeadLetters{Group: "g", Ranges: ranges.Of(0, math.MaxInt64), Exact: true, Taken: &taken}, "OFFSET_OUT_OF_RANGE")
	w.expect(TakeDeadLetters{Group: "g", Ranges: ranges.Of(0), Redrive: true, Taken: &taken}, "intent 2, sequence 0: redrive from 0")
	w.expect(Finish{Group: "g", Intent: 2, TopicID: "retry", Count: 1}, "trim dlq to 1", "1: assigned _retry.g/0@0=e2.2")
	w.expect(Fail{Session: 1, Epoch: e(2, 2), Reject: true}, "intent 3, sequence 1: dead-letter retry/0@0 after 1: ")
}

func TestASeekDuringADeadLetterIsNotUndoneByIt(t *testing.T) {
	w := newWorld(t)
	w.expect(join(1, "a", topic("t", 1)), "1: assigned t/0@0=e1.1")
	w.expect(Fail{Session: 1, Epoch: e(1, 1), Offset: 4, Reject: true}, "intent 1, sequence 0: dead-letter t/0@4 after 1: ")
	w.expect(Seek{Group: "g", Session: 9, Targets: []Target{{"t", 0, 4, false}}}, "NOT_ASSIGNED")
	w.expect(Seek{Group: "g", Targets: []Target{{"t", 0, 4, false}}}, "1: assigned t/0@4=e1.2")
	w.expect(Finish{Group: "g", Intent: 1, TopicID: "dlq", Count: 1})
	w.expect(Commit{1, e(1, 2), 4})
}

func TestNoLimitOnAttemptsAndANamedDelay(t *testing.T) {
	w := newWorld(t)
	w.expect(Create{Group: "g", Config: &arusv1.GroupConfig{MaxAttempts: new(int32(0))}})
	w.expect(Create{Group: "G"}, "GROUP_EXISTS")
	w.expect(join(1, "a", topic("t", 1)), "1: assigned t/0@0=e1.1")
	for n := range uint64(9) {
		if _, err := w.step(Fail{Session: 1, Epoch: e(1, n+1), Error: strings.Repeat("é", 600)[1:]}); err != nil {
			t.Fatal(err)
		}
	}
	w.expect(Fail{Session: 1, Epoch: e(1, 10)}, "1: assigned t/0@0=e1.11(10 failed, in 1m0s)")
	w.expect(Fail{Session: 1, Epoch: e(1, 11), Delay: new(time.Hour)}, "1: assigned t/0@0=e1.12(11 failed, in 1h0m0s)")
	w.now = w.now.Add(20 * time.Minute)
	w.failOver()
	w.expect(join(1, "a"), "1: assigned t/0@0=e2.1(11 failed, in 40m0s)")
}

func TestAGroupsNameIsTakenUntilItsTopicsAreGone(t *testing.T) {
	w := newWorld(t)
	w.expect(join(1, "a", topic("t", 1)), "1: assigned t/0@0=e1.1")
	w.expect(Delete{"g"}, "GROUP_IN_USE")
	w.expect(Disconnect{1})
	w.expect(Delete{"g"}, "intent 1, sequence 0: delete")
	w.expect(join(2, "a", topic("t", 1)), "UNAVAILABLE")
	w.expect(Finish{Group: "g", Intent: 1})
	w.failOver()
	w.expect(Create{Group: "g"})
}

func TestATopicUnboundSinceItsStartWasSkippedIsNotBoundAtZero(t *testing.T) {
	w, known := newWorld(t), Binding{Topic: "t", TopicID: "t"}
	w.expect(Create{Group: "g", Bindings: []Binding{topic("t", 1)}})
	w.expect(Update{Group: "g", Bind: []Binding{known}})
	w.expect(Update{Group: "g", Unbind: []*arusv1.Binding{{Topic: "t"}}})
	w.expect(join(1, "a", known), "UNAVAILABLE")
}

func TestAfterAReconcileNoGroupIsPastAnEndOrResumesAnOldEpoch(t *testing.T) {
	w, orders := newWorld(t), topic("t", 2)
	w.expect(join(1, "a", orders), "1: assigned t/0@0=e1.1 t/1@0=e1.2")
	w.expect(Commit{1, e(1, 1), 9})
	w.expect(Commit{1, e(1, 2), 2})
	w.expect(Reconcile{End: func(string, int32) (int64, bool) { return 5, true }, ProducerID: func() uint64 { return 7 }})
	w.failOver()
	back := join(1, "a", orders)
	back.Resume = map[Epoch]int64{e(1, 1): 9, e(1, 2): 8}
	w.expect(back, "1: assigned t/0@5=e2.1 t/1@2=e2.2")
}
