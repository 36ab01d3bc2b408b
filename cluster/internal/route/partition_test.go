package route

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/replication/peerpb"
)

type result struct {
	Stored
	err error
}

func record(value string) Write {
	return Write{Frame: batch.New(batch.Header{}, batch.Record{Value: []byte(value)})}
}

func appendAsync(p *Partition, w Write) <-chan result {
	done := make(chan result, 1)
	p.Append(w, func(at Stored, err error) { done <- result{at, err} })
	return done
}

func expectStored(t *testing.T, done <-chan result, offset int64) {
	t.Helper()
	if got := <-done; got.err != nil || got.BaseOffset != offset || got.Leader != 1 {
		t.Fatalf("got %+v, want offset %d from broker 1", got, offset)
	}
}

// expectRead fails unless a Read at from returns one batch for each value, and these bounds.
func expectRead(t *testing.T, p *Partition, from int64, want Bounds, values ...string) {
	t.Helper()
	_, err := p.Bounds(t.Context()) // After this, a Read includes every acknowledged record.
	check(t, err)
	run, bounds, err := p.Read(t.Context(), nil, from, 1<<20)
	check(t, err)
	same := slices.EqualFunc(slices.Collect(batch.Frames(run)), values, func(f batch.Frame, value string) bool {
		return slices.Equal(f.Payload(), record(value).Frame.Payload())
	})
	if !same || bounds != want {
		t.Fatalf("from %d, got %q within %v, want %q within %v", from, run, bounds, values, want)
	}
}

func TestAPartitionReadsWhatWasAppendedAndNotTrimmed(t *testing.T) {
	p := newLeader(t).Partition(testLog)
	for i, value := range []string{"a", "b", "c"} {
		expectStored(t, appendAsync(p, record(value)), int64(i))
	}
	expectRead(t, p, 1, Bounds{Start: 0, End: 3}, "b", "c")
	expectRead(t, p, 3, Bounds{Start: 0, End: 3})

	check(t, p.Trim(t.Context(), 2))
	expectRead(t, p, 0, Bounds{Start: 2, End: 3})
	expectRead(t, p, 2, Bounds{Start: 2, End: 3}, "c")
}

func TestAWatcherIsToldOfAnAppend(t *testing.T) {
	p := newLeader(t).Partition(testLog)
	changed, stop := p.Changes()
	defer stop()
	done := appendAsync(p, record("a"))
	for range changed {
		run, _, err := p.Read(t.Context(), nil, 0, 1)
		check(t, err)
		if len(run) > 0 {
			break
		}
	}
	expectStored(t, done, 0)
}

func TestTheLeaderRefusesKeysThatWerePartitionedByAnOldCount(t *testing.T) {
	p := newLeader(t).Partition(testLog)
	stale, current := record("stale"), record("current")
	stale.PartitionCount, current.PartitionCount = 1, 2
	expectError(t, (<-appendAsync(p, stale)).err, errs.StalePartitionCount)
	expectStored(t, appendAsync(p, current), 0)
}

func TestQueuedBatchesKeepTheirOrderAndAreCheckedAgain(t *testing.T) {
	b := newTestBroker(t, 1)
	p := b.Partition(testLog)

	// The gate is called once by Append, which finds no replica, and again by the goroutine that forwards the queue.
	// Blocking the second call keeps the later batches queued until the broker leads.
	leads := make(chan struct{})
	release := sync.OnceFunc(func() { close(leads) })
	defer release()
	first, gateCalls := record("a"), 0
	first.Gate = func() error {
		gateCalls++
		if gateCalls > 1 {
			<-leads
		}
		return nil
	}
	errFenced := errors.New("fenced")
	fenced, stale := record("fenced"), record("stale")
	fenced.Gate = func() error { return errFenced }
	stale.PartitionCount = 1

	firstDone, fencedDone, staleDone := appendAsync(p, first), appendAsync(p, fenced), appendAsync(p, stale)
	b.openReplica()
	last := record("b")
	lastDone := appendAsync(p, last) // The broker now leads, but this batch must not overtake the queue.
	clear(last.Frame)                // The queue must have its own copy.
	release()

	expectStored(t, firstDone, 0)
	expectError(t, (<-fencedDone).err, errFenced)
	expectError(t, (<-staleDone).err, errs.StalePartitionCount)
	expectStored(t, lastDone, 1)
	expectRead(t, p, 0, Bounds{Start: 0, End: 2}, "a", "b")
}

func TestAForwardedCallStopsAtADamagedBatch(t *testing.T) {
	b := newLeader(t)
	good := func(value string) *peerpb.Write { return &peerpb.Write{Frame: record(value).Frame} }
	damaged := &peerpb.Write{Frame: []byte("not a batch")}

	res, err := b.Service().Append(t.Context(), &peerpb.AppendRequest{Log: testLog, Writes: []*peerpb.Write{good("a"), damaged, good("b")}})
	check(t, err)
	if len(res.GetResults()) != 1 {
		t.Fatalf("got the results %v, want only the first batch's", res.GetResults())
	}
	_, err = b.Service().Append(t.Context(), &peerpb.AppendRequest{Log: testLog, Writes: []*peerpb.Write{damaged, good("b")}})
	expectError(t, err, errs.Unavailable)
	expectRead(t, b.Partition(testLog), 0, Bounds{Start: 0, End: 1}, "a")
}

func TestAnOutboxBoundsEachCallAndKeepsItsOrder(t *testing.T) {
	var o outbox
	for _, size := range []int{1, 2, 3, forwardBytes + 1, 4} {
		o.queue.PushBack(queued{Write: Write{Frame: make(batch.Frame, size)}})
	}
	take := func(limit int, want ...int) []queued {
		t.Helper()
		writes := o.take(limit)
		var sizes []int
		for _, w := range writes {
			sizes = append(sizes, len(w.Frame))
		}
		if !slices.Equal(sizes, want) || o.forwarding != (len(want) > 0) {
			t.Fatalf("took the sizes %v, want %v; forwarding is %v", sizes, want, o.forwarding)
		}
		return writes
	}
	o.putBack(take(2, 1, 2))
	take(10, 1, 2, 3)
	take(10, forwardBytes+1)
	take(10, 4)
	take(10)
}
