package consumergroup

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// flood is more records than a window takes.
const flood = maxUnsettled + 5000

func failFor(session Session, offset int64, delay time.Duration) Fail {
	f := fail(session, offset)
	f.Delay = &delay
	return f
}

func granted(session Session, offsets ...int64) string {
	return fmt.Sprintf("%d: granted t %v", session, offsets)
}

// grantedBy returns the offsets that a command leads to being granted.
func (p *queueWorld) grantedBy(c Command) (offsets []int64) {
	p.t.Helper()
	effects, err := p.run(c)
	if err != nil {
		p.t.Fatalf("%+v: %v", c, err)
	}
	for _, effect := range effects {
		notice, _ := effect.(Notice)
		grant, _ := notice.Event.(Granted)
		offsets = append(offsets, grant.Offsets...)
	}
	return offsets
}

func (p *queueWorld) expectBacklog(want *arusv1.Backlog, full bool) {
	p.t.Helper()
	if got := p.status(); !proto.Equal(got.Backlog, want) || got.Full != full {
		p.t.Fatalf("got %v, want %v and full %t", got, want, full)
	}
}

// stuckWorld has a record that waits an hour for its retry, a flood of its key behind it, and a last record that x holds.
func stuckWorld(t *testing.T) *queueWorld {
	p := newQueueWorld(t, nil, oneLog(strings.Repeat("a", flood)+"b"))
	j := worker(1, "x", 9)
	j.ReleaseTimeout = 24 * time.Hour
	p.expect(j, "1: enlisted", granted(1, 0))
	p.expect(failFor(1, 0, time.Hour), granted(1, flood))
	return p
}

func TestAFailingKeyStopsNoOther(t *testing.T) {
	p := stuckWorld(t)
	p.expectBacklog(&arusv1.Backlog{InFlight: 1, Waiting: 1, Blocked: flood - 1}, false)
	p.expect(ack(1, 7), "NOT_ASSIGNED")
	p.expect(ack(1, flood))

	p.failOver()
	p.logs["t"] += "ab"
	p.expect(worker(2, "x", 9), "2: enlisted", granted(2, flood+2))
	if got := p.status().Blocker; got.Offset != 0 || got.Behind != flood {
		t.Fatalf("%v", got)
	}
	p.expect(ack(2, flood+2))
	p.wait(time.Hour, granted(2, 0)+" (1 failed)")
	for offset := range int64(600) {
		p.expect(ack(2, offset), granted(2, offset+1))
	}
}

func TestASlowKeyStopsNoOther(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog(strings.Repeat("a", flood)+"b"))
	p.expect(worker(1, "x", 9), "1: enlisted", granted(1, 0))
	p.wait(0)
	p.expectBacklog(&arusv1.Backlog{InFlight: 1, Blocked: maxUnsettled - 1}, true)
	p.wait(time.Second, granted(1, flood))
}

func TestAQueueReadsNoFurtherWhileItsMembersAreBusy(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog(strings.Repeat("a", flood)+"b"))
	p.expect(worker(1, "x", 1), "1: enlisted", granted(1, 0))
	p.wait(time.Second)
	p.wait(time.Second)
	p.expectBacklog(&arusv1.Backlog{InFlight: 1, Blocked: maxUnsettled - 1}, true)
}

// failAll has a member fail all that it gets, until it gets nothing, and returns how many records that was.
func (p *queueWorld) failAll(session Session, id string) (failed int64) {
	for held := p.grantedBy(worker(session, id, 10_000)); len(held) > 0; {
		each := FailEach{Refusals: map[int32]error{}}
		for _, offset := range held {
			each.Fails = append(each.Fails, failFor(session, offset, time.Hour))
		}
		failed += int64(len(held))
		held = p.grantedBy(each)
	}
	return failed
}

func TestRecordsThatWaitForARetryStopNoOther(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog(strings.Repeat("-", flood)))
	if failed := p.failAll(1, "x"); failed != flood {
		t.Fatalf("it got %d records", failed)
	}
	p.failOver()
	p.logs["t"] += "-"
	p.expect(worker(2, "x", 9), "2: enlisted", granted(2, flood))
	p.expectBacklog(&arusv1.Backlog{InFlight: 1, Waiting: flood}, false)
}

func TestAQueueSetsAsideNoMoreThanItsShareOfTheBudget(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog(strings.Repeat("a", 10*flood)+"b"))
	p.queueBytes = 1 << 20
	p.failOver()
	p.expect(worker(1, "x", 9), "1: enlisted", granted(1, 0))
	p.expect(failFor(1, 0, time.Hour))
	if got := p.status(); !got.Full || got.Lag < 2*flood || got.Lag > p.queueBytes/2/2 {
		t.Fatalf("%v", got)
	}
	// The memory returns as the records go.
	p.expect(Seek{Group: "g", Targets: []Target{{TopicID: "t", Offset: 9 * flood, Forward: true}}}, granted(1, 9*flood))
	p.expect(failFor(1, 9*flood, time.Hour), granted(1, 10*flood))
}

func TestAnOperatorReachesTheRecordsBehindAStuckKey(t *testing.T) {
	p := stuckWorld(t)
	p.expect(p.rejecting("t", flood-2), fmt.Sprintf("intent 1, sequence 0: dead-letter t/0@%d after 0: rejected by an operator", flood-2))
	p.expect(Finish{Group: "g", Intent: 1, TopicID: "dlq", Count: 1})
	if got := p.status().Blocker.Behind; got != flood-2 {
		t.Fatalf("%d records are behind it", got)
	}
	var moves []Move
	p.expect(Seek{Group: "g", Targets: []Target{{TopicID: "t", Offset: flood - 3, Forward: true}}, Moves: &moves}, granted(1, flood-3))
	if got := moves[0].Pending.Count(3, flood); got != flood-4 {
		t.Fatalf("%d records were pending", got)
	}
	p.expect(ack(1, flood-3), granted(1, flood-1))
}

func TestTurningKeyOrderOffUnpacksOneWindowAtATime(t *testing.T) {
	p := stuckWorld(t)
	held := p.grantedBy(Update{Group: "g", Config: &arusv1.GroupConfig{KeyOrder: new(false)}})
	if got := len(slices.Collect(p.m.groups["g"].partition("t", 0).window.UnpackedRecords())); got > maxUnsettled+2 {
		t.Fatalf("%d records are unpacked", got)
	}
	p.grantedBy(Prefetch{Session: 1, Count: 0})
	p.expect(ack(1, append(held, flood)...))
	acked := len(held)
	for held = p.grantedBy(Prefetch{Session: 1, Count: 10_000}); len(held) > 0; held = p.grantedBy(ack(1, held...)) {
		acked += len(held)
	}
	if acked != flood-1 {
		t.Fatalf("%d records were acked", acked)
	}
	p.expectBacklog(&arusv1.Backlog{Waiting: 1}, false)
}
