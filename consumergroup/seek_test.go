package consumergroup

import (
	"testing"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func skipTo(offset int64) Seek {
	return Seek{Group: "g", Targets: []Target{{TopicID: "t", Offset: offset, Forward: true}}}
}

func TestASeekForwardLeavesLaterRecordsAsTheyAre(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("abaca"))
	p.expect(worker(1, "x", 9), "1: enlisted", "1: granted t [0 1 3]")
	p.expect(ack(1, 1))
	p.expect(fail(1, 0))
	p.expect(fail(1, 3))
	p.expect(skipTo(1), "1: granted t [2]")
	p.failOver()
	p.expect(holds(worker(1, "x", 9), first, 2), "1: enlisted with [2]")
	p.wait(time.Second, "1: granted t [3] (1 failed)")
}

func TestASeekForwardNeverGoesBack(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("abc"))
	p.expect(worker(1, "x", 9), "1: enlisted", "1: granted t [0 1 2]")
	p.expect(ack(1, 0, 1, 2))
	p.expect(skipTo(1))

	w := newWorld(t)
	w.expect(join(1, "x", topic("t", 1)), "1: assigned t/0@0=e1.1")
	w.expect(skipTo(5), "1: assigned t/0@5=e1.2")
	w.expect(skipTo(3))
}

func TestTheKeyOfASkippedRecordWaitsForItsHolder(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("aa"))
	p.expect(worker(1, "x", 9), "1: enlisted", "1: granted t [0]")
	p.expect(skipTo(1))
	if status := p.status(); status.CommittedOffset != 1 || status.Lag != 1 || status.Blocker.GetMember() != "x" {
		t.Fatalf("the partition shows %v", status)
	}
	for _, ordered := range []bool{false, true} { // The second rebuilds the key queue.
		p.expect(Prefetch{1, 1})
		p.expect(Update{Group: "g", Config: &arusv1.GroupConfig{KeyOrder: &ordered}})
	}
	p.expect(Prefetch{1, 9})
	p.expect(Fail{Session: 1, Epoch: first, Offset: 0, Reject: true}, "1: granted t [1]") // It makes no dead letter.
}
