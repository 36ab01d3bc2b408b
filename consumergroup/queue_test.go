package consumergroup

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

func oneLog(keys string) map[string]string { return map[string]string{"t": keys} }

func (p *queueWorld) wait(d time.Duration, want ...string) {
	p.t.Helper()
	p.now = p.now.Add(d)
	p.expect(Tick{}, want...)
}

func TestAKeyIsOutOnceAndTheOthersPassIt(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("aab-a-"))
	p.expect(worker(1, "x", 2), "1: enlisted", "1: granted t [0 2]")
	p.expect(worker(2, "y", 9), "2: enlisted", "2: granted t [3 5]")
	p.expect(ack(2, 3, 0), "NOT_ASSIGNED")
	p.expect(ack(2, 6), "NOT_ASSIGNED")
	p.expect(ack(2, 3, 5, 5))
	p.expect(ack(2, 3))
	p.expect(ack(1, 0), "2: granted t [1]")
	p.expect(Ack{2, e(1, 9), []int64{1}}, "STALE_EPOCH")
	p.expect(Commit{2, first, 1}, "MODE_MISMATCH")
	p.expect(Return{Records: Records{2, first, []int64{1, 1, 2}}}, "2: granted t [1]")
	p.expect(Leave{2}, "1: granted t [1]")
}

func TestKeyOrderCanBeTurnedOffAndOn(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("aaaaa"))
	p.expect(worker(1, "x", 3), "1: enlisted", "1: granted t [0]")
	p.expect(Update{Group: "g", Config: &arusv1.GroupConfig{KeyOrder: new(false)}}, "1: granted t [1 2]")
	p.expect(Update{Group: "g", Config: &arusv1.GroupConfig{KeyOrder: new(true)}})
	p.expect(ack(1, 1, 2))
	p.expect(ack(1, 0), "1: granted t [3]")
}

func TestABackoffHoldsItsKeyAloneAndOutlivesTheCoordinator(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("abab"))
	p.expect(worker(1, "x", 9), "1: enlisted", "1: granted t [0 1]")
	p.expect(fail(1, 0))
	p.expect(ack(1, 1), "1: granted t [3]")
	p.expect(ack(1, 3))
	p.failOver()
	p.logs["t"] += "ab"
	p.expect(worker(2, "x", 9), "2: enlisted", "2: granted t [5]")
	want := &arusv1.Blocker{Behind: 2, Failures: 1, LastError: "no", RetryIn: durationpb.New(time.Second)}
	if got := p.status(); !proto.Equal(got.Blocker, want) || !proto.Equal(got.Backlog, &arusv1.Backlog{InFlight: 1, Waiting: 1, Blocked: 2}) {
		t.Fatalf("%v", got)
	}
	p.wait(time.Second - time.Millisecond)
	p.wait(time.Millisecond, "2: granted t [0] (1 failed)")
	p.expect(fail(2, 0))
	p.wait(2*time.Second, "2: granted t [0] (2 failed)")
	p.expect(fail(2, 0), "intent 1, sequence 0: dead-letter t/0@0 after 3: no")
	p.wait(time.Second)
	p.expect(Finish{Group: "g", Intent: 1, TopicID: "dlq", Count: 1}, "2: granted t [2]")
}

func TestANewCoordinatorHandsOutNothingUntilTheOldMembersAreAccountedFor(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("abcdab"))
	p.expect(worker(1, "x", 2), "1: enlisted", "1: granted t [0 1]")
	p.expect(worker(2, "y", 1), "2: enlisted", "2: granted t [2]")
	p.failOver()
	p.expect(holds(worker(1, "z", 9), first, 2), "1: enlisted")
	p.expect(holds(worker(2, "x", 1), first, 0, 4, 9), "2: enlisted with [0]")
	p.expect(ack(2, 0))
	p.wait(10*time.Second, "2: granted t [1]", "1: granted t [2 3 4]")
}

func TestAFailureThatIsSentAgainCountsOnce(t *testing.T) {
	p, failure := newQueueWorld(t, nil, oneLog("a")), fail(1, 0)
	failure.Attempt = 1
	p.expect(worker(1, "x", 1), "1: enlisted", "1: granted t [0]")
	p.expect(failure)
	p.failOver()
	p.expect(holds(worker(1, "x", 1), first, 0), "1: enlisted with [0]")
	p.expect(failure)
	p.wait(time.Second, "1: granted t [0] (1 failed)")
}

func TestOnlyTheRecordThatKillsItsMemberUsesAttempts(t *testing.T) {
	p := newQueueWorld(t, &arusv1.GroupConfig{MaxAttempts: new(int32(2)), Backoff: durationpb.New(0)}, oneLog("---"))
	p.expect(worker(1, "x", 9), "1: enlisted", "1: granted t [0 1 2]")
	p.expect(ClientLost{Session: 1})
	p.expect(Disconnect{1})
	p.logs["t"] += "-"
	p.expect(worker(2, "y", 9), "2: enlisted", "2: granted t [3]")
	p.wait(10 * time.Second)
	p.logs["t"] += "-" // It waits too, so that the member runs empty.
	p.expect(ack(2, 3), "2: granted t [0]")
	p.expect(ack(2, 0), "2: granted t [1]")
	p.expect(worker(3, "y", 9), "2: dismissed", "3: enlisted", "3: granted t [1] (1 failed)")
	p.failOver()
	p.expect(worker(4, "y", 9), "4: enlisted", "4: granted t [1] (1 failed)")
	p.expect(worker(5, "y", 9), "4: dismissed",
		`intent 1, sequence 0: dead-letter t/0@1 after 2: member "y" was lost while it held only this record`, "5: enlisted", "5: granted t [2 4]")
}

func TestABrokersFaultBlamesNoRecord(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("-"))
	p.expect(worker(1, "x", 9), "1: enlisted", "1: granted t [0]")
	p.expect(Disconnect{1})
	p.expect(worker(2, "y", 9), "2: enlisted")
	p.wait(10*time.Second, "2: granted t [0]")
	p.expect(ClientLost{Session: 2})
	p.expect(Disconnect{2})
	p.expect(holds(worker(3, "y", 9), first), "3: enlisted", "3: granted t [0]") // Only the connection had broken.
	p.expect(Retire{3})
	p.expect(Prefetch{3, 5})
	p.expect(Return{Records: Records{3, first, []int64{0}}}, "3: retired")
}

func TestALeaseThatRunsOutEvictsItsMember(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("--"))
	p.expect(worker(1, "x", 9), "1: enlisted", "1: granted t [0 1]")
	p.expect(worker(2, "y", 9), "2: enlisted")
	p.wait(time.Minute - 1)
	p.expect(Extend{1, first, []int64{0, 1, 7}})
	p.wait(time.Minute - 1)
	p.expect(Extend{1, first, []int64{0}})
	p.wait(1, "1: dismissed", "2: granted t [0]")
	p.expect(ack(1, 0), "SESSION_NOT_FOUND")
}

func TestASeekWaitsForTheRecordsThatAreOut(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("ab"))
	p.expect(worker(1, "x", 9), "1: enlisted", "1: granted t [0 1]")
	for range 2 {
		p.expect(Seek{Group: "g", Targets: []Target{{"t", 0, 0, false}}})
	}
	p.expect(fail(1, 1))
	p.expect(ack(1, 0), "1: granted t [0 1]")
	p.expect(ack(1, 0), "STALE_EPOCH")
	p.expect(Ack{1, e(1, 3), []int64{0}})
}

func TestMembersGetOnlyTheirTopicsAndAnUnreadablePartitionIsPaused(t *testing.T) {
	p := newQueueWorld(t, nil, map[string]string{"t": "--", "u": "--"})
	only := worker(1, "x", 1)
	only.Topics = []Binding{topic("u", 1)}
	p.expect(only, "1: enlisted", "1: granted u [0]")
	p.expect(worker(2, "y", 1), "2: enlisted", "2: granted u [1]")
	p.expect(Ack{1, e(1, 2), []int64{0}})
	p.expect(Ack{2, e(1, 2), []int64{1}}, "2: granted t [0]")
	p.expect(Return{Records{2, first, []int64{0}}, true})
	p.wait(time.Second, "2: granted t [0]")
}

func TestPrefetchFollowsAMembersPaceAndItsBytes(t *testing.T) {
	p, paced := newQueueWorld(t, nil, oneLog(strings.Repeat("-", 30))), join(1, "x")
	paced.Concurrency, paced.WindowBytes = 4, 650
	p.expect(paced, "1: enlisted", "1: granted t [0 1 2 3]")
	p.expect(ack(1, 0, 1, 2, 3), "1: granted t [4 5 6 7 8 9]")
	p.expect(ack(1, 4, 5, 6, 7, 8, 9), "1: granted t [10 11 12 13 14 15 16]")
	p.wait(time.Second)
	p.wait(time.Second)
	p.expect(ack(1, 10, 11))
	p.expect(ack(1, 12), "1: granted t [17]")
}

func TestReadingPausesAtTheCapAndAnAckStaysSmall(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("b"+strings.Repeat("a", maxUnsettled+10)+"c"))
	p.expect(worker(1, "x", 9), "1: enlisted", "1: granted t [0 1]")
	if got := p.status(); !got.Full || got.Lag != maxUnsettled || got.Blocker.Offset != 1 || got.Blocker.Behind != maxUnsettled-2 {
		t.Fatalf("%v", got)
	}
	result, _ := p.m.Step(p.now, ack(1, 0))
	if size := len(fmt.Sprint(result.Changes)); size > 1000 {
		t.Fatalf("an ack wrote %d bytes", size)
	}
}

func TestAGapWaitsForAMemberToTell(t *testing.T) {
	w := newWorld(t)
	w.expect(Create{Group: "g", Mode: arusv1.GroupMode_GROUP_MODE_QUEUE, Bindings: []Binding{topic("t", 1)}})
	w.expect(join(1, "x"), "1: enlisted", "scan 1 of t/0 from 0")
	w.expect(ScanFailed{1, errs.Unavailable.New("down")}, "1: stalled")
	w.expect(Leave{1})
	w.expect(Scanned{ID: 1, Next: 5, Gap: true})
	w.expect(join(2, "x"), "2: enlisted", "scan 2 of t/0 from 0")
	w.expect(Scanned{ID: 2, Next: 5, Gap: true}, "2: gap from 0 to 5", "scan 3 of t/0 from 5")
}

func TestReconcileForgetsWhatTheLogHasLost(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("abcd"))
	p.expect(worker(1, "x", 9), "1: enlisted", "1: granted t [0 1 2 3]")
	p.expect(ack(1, 1, 2))
	p.expect(fail(1, 3))
	p.logs["t"] = "ab"
	if _, err := p.step(Reconcile{End: func(string, int32) (int64, bool) { return 2, true }, ProducerID: func() uint64 { return 8 }}); err != nil {
		t.Fatal(err)
	}
	p.failOver()
	p.logs["t"] += "ef"
	p.expect(holds(worker(1, "x", 9), first, 0), "1: enlisted", "1: granted t [0]", "1: granted t [2 3]")
}

func TestAStuckHandlerStarvesNeitherASuspectNorTheQueue(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("--"))
	p.expect(worker(1, "dead", 2), "1: enlisted", "1: granted t [0 1]")
	p.expect(ClientLost{Session: 1})
	p.expect(Disconnect{1})
	patient := func(session Session, id string) Join {
		j := worker(session, id, 2)
		j.ReleaseTimeout = time.Hour
		return j
	}
	for i, id := range []string{"stuck", "stuck-too"} {
		p.logs["t"] += "-"
		p.expect(patient(Session(2+i), id), fmt.Sprint(2+i, ": enlisted"), fmt.Sprintf("%d: granted t [%d]", 2+i, 2+i))
	}
	p.expect(Prefetch{2, 0})
	p.expect(Prefetch{3, 0})
	p.logs["t"] += "--"
	p.expect(patient(4, "busy"), "4: enlisted", "4: granted t [4 5]")
	p.wait(10 * time.Second)
	p.expect(Prefetch{2, 2})
	p.expect(Prefetch{3, 2})
	p.logs["t"] += "--"
	p.expect(ack(4, 4), "4: granted t [6]")
	p.wait(2 * time.Second)
	p.expect(ack(4, 5))
	p.expect(ack(4, 6), "4: granted t [0]")
	p.wait(5*time.Minute, "2: granted t [7]")
}

func TestAMemberThatMissedTheReplyToItsFailureYieldsToTheNextHolder(t *testing.T) {
	for _, staleFirst := range []bool{true, false} {
		p := newQueueWorld(t, nil, oneLog("a"))
		p.expect(worker(1, "x", 1), "1: enlisted", "1: granted t [0]")
		p.expect(worker(2, "y", 1), "2: enlisted")
		p.expect(fail(1, 0))
		p.wait(time.Second, "2: granted t [0] (1 failed)")
		p.failOver()
		if staleFirst {
			p.expect(holds(worker(1, "x", 1), first, 0), "1: enlisted with [0]")
		}
		p.expect(holds(worker(2, "y", 1), first, 0), "2: enlisted with [0]")
		if !staleFirst {
			p.expect(holds(worker(1, "x", 1), first, 0), "1: enlisted")
		}
		p.expect(fail(1, 0), "NOT_ASSIGNED")
	}
}

func TestATopicThatIsBoundAgainWaitsForTheRecordsThatAreOut(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("a"))
	p.expect(worker(1, "x", 9), "1: enlisted", "1: granted t [0]")
	p.expect(Update{Group: "g", Unbind: []*arusv1.Binding{{Topic: "t"}}}, `1: unbound ""`)
	p.expect(Update{Group: "g", Bind: []Binding{topic("t", 1)}})
	p.expect(ack(1, 0), "1: granted t [0]")
}

func TestANewCoordinatorWaitsForOldMembersEvenAfterASeek(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("a"))
	p.expect(worker(1, "x", 9), "1: enlisted", "1: granted t [0]")
	p.expect(Seek{Group: "g", Targets: []Target{{"t", 0, 1, false}}})
	p.failOver()
	p.logs["t"] += "a"
	p.expect(worker(1, "y", 9), "1: enlisted")
	p.wait(10*time.Second, "1: granted t [1]")
}
