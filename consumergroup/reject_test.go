package consumergroup

import (
	"testing"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
)

// rejecting plans a Reject in a topic's first partition, and answers its scan from keys, which is as a queueWorld's log.
func (w *world) rejecting(topic, keys string, offset int64) Reject {
	c := Reject{Group: "g", TopicID: topic, Offset: offset, Result: new(Rejected)}
	var err error
	c.Scan, err = w.m.PlanReject(c)
	if err != nil {
		w.t.Fatalf("%v", err)
	}
	if c.Scan == nil {
		return c
	}
	for c.Scanned.Next = c.Scan.From; c.Scanned.Next <= offset && len(c.Scanned.Items) < c.Scan.Limit; c.Scanned.Next++ {
		item := Item{Offset: c.Scanned.Next, Size: 100}
		if key := keys[item.Offset]; key != '-' {
			item.Key = uint64(key)
		}
		c.Scanned.Items = append(c.Scanned.Items, item)
	}
	return c
}

func (p *queueWorld) rejecting(topic string, offset int64) Reject {
	c := p.world.rejecting(topic, p.logs[topic], offset)
	for i, item := range c.Scanned.Items {
		c.Scanned.Items[i].Lifetime = p.lifetimes[item.Offset]
	}
	return c
}

var firstLetterStored = Finish{Group: "g", Intent: 1, TopicID: "dlq", Count: 1}

func TestTheKeyOfARejectedRecordWaitsUntilItsHolderHasJoinedAgain(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("aab"))
	p.expect(worker(1, "x", 9), "1: enlisted", "1: granted t [0 2]")
	p.expect(p.rejecting("t", 0), "intent 1, sequence 0: dead-letter t/0@0 after 0: rejected by an operator", "1: dismissed")
	p.expect(p.rejecting("t", 0), "OFFSET_OUT_OF_RANGE")
	p.expect(firstLetterStored)
	p.expect(Disconnect{1})
	p.expect(holds(worker(2, "x", 9), first, 0, 2), "2: enlisted with [2]", "2: granted t [1]")
}

func TestARejectedRecordMakesOneDeadLetterWhateverItsHolderSays(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("aa"))
	p.expect(worker(1, "x", 9), "1: enlisted", "1: granted t [0]")
	p.expect(p.rejecting("t", 0), "intent 1, sequence 0: dead-letter t/0@0 after 0: rejected by an operator", "1: dismissed")
	p.expect(Fail{Session: 1, Epoch: first, Offset: 0, Reject: true})
	p.expect(firstLetterStored, "1: granted t [1]")
}

func TestARejectedRedrivenRecordIsKeptForItsDeadLetterThoughItsHolderAcksIt(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("a"))
	p.expect(worker(1, "x", 9), "1: enlisted", "1: granted t [0]")
	p.must(Fail{Session: 1, Epoch: first, Offset: 0, Reject: true})
	p.must(firstLetterStored)
	p.must(TakeDeadLetters{Group: "g", Ranges: []*stored.Range{{End: 1}}, Redrive: true, Taken: new(int64)})
	p.logs["retry"] = "a"
	p.expect(Finish{Group: "g", Intent: 2, TopicID: "retry", Count: 1}, "trim dlq to 1", "1: granted _retry.g [0]")

	p.must(p.rejecting("retry", 0))
	p.expect(Ack{1, e(1, 2), []int64{0, 0}})
	p.expect(Finish{Group: "g", Intent: 3, TopicID: "dlq", Offset: 1, Count: 1}, "trim retry to 1")
}

func TestARecordThatRetentionIsAboutToRemoveIsNotRejected(t *testing.T) {
	w := newWorld(t)
	w.expect(join(1, "x", topic("t", 1)), "1: assigned t/0@0=e1.1")
	planned := w.rejecting("t", "--", 0)
	w.expire("t", 0, 1, 1)
	w.expect(planned, "OFFSET_OUT_OF_RANGE")

	p := newQueueWorld(t, &arusv1.GroupConfig{Retains: new(false)}, oneLog("ab"))
	planned = p.rejecting("t", 0)
	p.expire("t", 0, 1, 1)
	p.expect(planned, "OFFSET_OUT_OF_RANGE")
	p.expect(p.rejecting("t", 1), "intent 1, sequence 0: dead-letter t/0@1 after 0: rejected by an operator")
}

func TestAQueueRejectsOnlyWhatItHasRoomToRead(t *testing.T) {
	keys := string(make([]byte, maxUnsettled+1))
	p := newQueueWorld(t, nil, oneLog(keys))
	p.expect(p.rejecting("t", maxUnsettled), "OFFSET_OUT_OF_RANGE")
	p.expect(p.rejecting("t", maxUnsettled-1), "intent 1, sequence 0: dead-letter t/0@65535 after 0: rejected by an operator")
}

func TestARejectionThatWasPlannedBeforeASeekBackIsRefused(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("abc"))
	p.expect(skipTo(2))
	planned := p.rejecting("t", 2)
	p.expect(seekTo("g", 0))
	p.expect(planned, "UNAVAILABLE")
}

func TestAStreamMemberGetsItsPartitionBackAfterARejection(t *testing.T) {
	w := newWorld(t)
	w.expect(join(1, "x", topic("t", 1)), "1: assigned t/0@0=e1.1")
	w.expect(join(2, "a"), "2: assigned")
	w.expect(w.rejecting("t", "--", 1), "OFFSET_OUT_OF_RANGE")
	w.expect(w.rejecting("t", "--", 0), "intent 1, sequence 0: dead-letter t/0@0 after 0: rejected by an operator", "1: lost e1.1")
	w.expect(Commit{1, first, 1}, "STALE_EPOCH")
	w.expect(firstLetterStored, "1: assigned t/0@1=e1.2")
}

func TestADisconnectedStreamMemberKeepsItsPartitionThroughARejection(t *testing.T) {
	w := newWorld(t)
	w.expect(join(1, "x", topic("t", 1)), "1: assigned t/0@0=e1.1")
	w.expect(join(2, "y"), "2: assigned")
	w.expect(Disconnect{1})
	w.expect(w.rejecting("t", "-", 0), "intent 1, sequence 0: dead-letter t/0@0 after 0: rejected by an operator")
	w.expect(firstLetterStored)
	w.wait(10*time.Second, "2: assigned t/0@1=e1.3")
}
