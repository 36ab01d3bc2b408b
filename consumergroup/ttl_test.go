package consumergroup

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func withTTL(ttl time.Duration) *arusv1.GroupConfig {
	return &arusv1.GroupConfig{Ttl: durationpb.New(ttl)}
}

func TestARecordExpiresWhileItWaitsForARetryOrBehindItsKey(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog(""))
	p.appendExpiring("aa", 5*time.Second)
	p.appendExpiring("a", 0)
	p.expect(worker(1, "x", 10), "1: enlisted", "1: granted t [0]")
	p.expect(Fail{Session: 1, Epoch: first, Offset: 0, Error: "busy", Delay: new(6 * time.Second)})
	p.wait(5*time.Second - time.Millisecond)
	p.wait(time.Millisecond, "intent 1, sequence 0: dead-letter t/0@0 after 1: expired after its time to live of 5s; last error: busy")
	p.expect(Finish{Group: "g", Intent: 1, Count: 1}, "intent 2, sequence 1: dead-letter t/0@1 after 0: expired after its time to live of 5s")
	p.expect(Finish{Group: "g", Intent: 2, Offset: 1, Count: 1}, "1: granted t [2]")
}

func TestAHeldRecordExpiresOnlyIfItComesBack(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog(""))
	p.appendExpiring("--", time.Second)
	p.expect(worker(1, "x", 10), "1: enlisted", "1: granted t [0 1]")
	p.wait(2 * time.Second)
	p.answer(p.failOver())
	p.wait(time.Second) // The new coordinator does not know yet who holds them.
	p.expect(holds(worker(2, "x", 10), first, 0, 1), "2: enlisted with [0 1]")
	p.expect(ack(2, 0))
	p.expect(Return{Records: Records{2, first, []int64{1}}}, "intent 1, sequence 0: dead-letter t/0@1 after 0: expired after its time to live of 1s")
}

func TestTheShorterTimeToLiveAppliesAndAQueuesCanChange(t *testing.T) {
	p := newQueueWorld(t, withTTL(time.Hour), oneLog(""))
	p.appendExpiring("-", time.Second)
	p.appendExpiring("-", 2*time.Hour)
	p.expect(p.sweep())
	p.wait(time.Second, "intent 1, sequence 0: dead-letter t/0@0 after 0: expired after its time to live of 1s")
	p.expect(Finish{Group: "g", Intent: 1, Count: 1})
	p.expect(Update{Group: "g", Config: withTTL(0)})
	p.wait(time.Hour)
	p.expect(Update{Group: "g", Config: withTTL(time.Minute)}, "intent 2, sequence 1: dead-letter t/0@1 after 0: expired after its time to live of 1m0s")
}

func TestABadTimeToLiveIsRefused(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog(""))
	for _, ttl := range []time.Duration{-time.Second, time.Microsecond, 11 * 365 * 24 * time.Hour} {
		p.expect(Update{Group: "g", Config: withTTL(ttl)}, "INVALID_REQUEST")
	}
	p.expect(Create{Group: "stream", Config: withTTL(time.Second)}, "INVALID_REQUEST")
}

func TestAQueueWithNoMemberKeepsNoRecordThatCannotExpire(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog(""))
	p.appendExpiring("---", 0)
	p.expect(p.sweep())
	if effects, _ := p.step(p.sweep()); p.status().Unseen != 0 || len(effects) > 0 {
		t.Fatalf("the queue has read up to %d, and goes on with %v", p.status().Unseen, effects)
	}
	p.appendExpiring("-", time.Second)
	p.appendExpiring("-", 0)
	p.expect(p.sweep())
	p.wait(time.Second, "intent 1, sequence 0: dead-letter t/0@3 after 0: expired after its time to live of 1s")
	p.expect(worker(1, "x", 10), "1: enlisted", "1: granted t [0 1 2]", "1: granted t [4]")
}

func TestALongBacklogExpiresInBatchesWithBoundedMemory(t *testing.T) {
	t.Run("with no key", func(t *testing.T) { expireBacklog(t, "-") })
	t.Run("of one key", func(t *testing.T) { expireBacklog(t, "a") })
}

func expireBacklog(t *testing.T, key string) {
	const records = maxUnsettled + 5_000
	p := newQueueWorld(t, withTTL(time.Second), oneLog(""))
	p.appendExpiring(strings.Repeat(key, records), 0)
	p.now = p.now.Add(time.Second)
	effects, _ := p.run(p.sweep())
	stored, batches := 0, 0
	for stored < records {
		at := slices.IndexFunc(effects, func(e Effect) bool { _, is := e.(Perform); return is })
		if at < 0 || p.status().Lag > maxUnsettled {
			t.Fatalf("after %d dead letters, the queue has %d records in memory and does %v", stored, p.status().Lag, effects)
		}
		work := effects[at].(Perform)
		_, _ = p.step(SizeBatch{Group: "g", Intent: work.Intent.Id, Size: len(work.DeadLetters)})
		effects, _ = p.run(Finish{Group: "g", Intent: work.Intent.Id, Offset: int64(stored), Count: len(work.DeadLetters)})
		stored, batches = stored+len(work.DeadLetters), batches+1
	}
	if status := p.status(); status.CommittedOffset != records || stored != records || batches > records/500 {
		t.Fatalf("%d dead letters in %d batches left %v", stored, batches, status)
	}
}

func skip(epoch Epoch, start int64, offsets ...int64) SkipExpired {
	c := SkipExpired{Session: 1, Epoch: epoch, Start: start}
	for _, offset := range offsets {
		c.Records = append(c.Records, ExpiredRecord{Offset: offset, TTL: time.Second, Start: offset})
	}
	return c
}

func TestAStreamGroupDeadLettersAnExpiredRecordOnceHoweverOftenItIsRead(t *testing.T) {
	w := newWorld(t)
	w.expect(join(1, "x", topic("t", 1)), "1: assigned t/0@0=e1.1")
	w.expect(skip(e(1, 1), 0, 1), "intent 1, sequence 0: dead-letter t/0@1 after 0: expired after its time to live of 1s")
	w.expect(Finish{Group: "g", Intent: 1, Count: 1})
	w.expect(Fail{Session: 1, Epoch: e(1, 1), Error: "busy"}, "1: assigned t/0@0=e1.2(1 failed, in 1s)")
	w.expect(skip(e(1, 1), 0, 2), "STALE_EPOCH")
	w.failOver()
	w.expect(join(1, "x"), "1: assigned t/0@0=e2.1(1 failed, in 1s)")
	w.expect(skip(e(2, 1), 0, 0, 1), "intent 2, sequence 1: dead-letter t/0@0 after 1: expired after its time to live of 1s; last error: busy")
	w.expect(Finish{Group: "g", Intent: 2, Offset: 1, Count: 1})
	w.expect(Commit{1, e(2, 1), 2})
	if left := w.m.groups["g"].topics["t"][0].Expired; len(left) > 0 {
		t.Fatalf("the group still remembers %v", left)
	}
}

func TestAStreamGroupRemembersOnlySoManyExpiredRecordsThatAreNotCommitted(t *testing.T) {
	w := newWorld(t)
	w.expect(join(1, "x", topic("t", 1)), "1: assigned t/0@0=e1.1")
	var odd []int64
	for i := range int64(maxExpiredRanges) {
		odd = append(odd, 2*i+1)
	}
	const end = 2 * maxExpiredRanges
	w.expect(skip(first, 0, odd...), "intent 1, sequence 0: dead-letter t/0@1 after 0: expired after its time to live of 1s")
	w.expect(skip(first, end, end+1), "UNAVAILABLE")
	w.expect(Commit{1, first, 3})
	w.expect(skip(first, end, end+1))
	w.expect(skip(first, 3, 3, 4)) // The next epoch must be able to begin.
}
