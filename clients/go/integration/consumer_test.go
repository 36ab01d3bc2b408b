package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// withRecords starts a broker whose topic "t" has one partition, with records 0 to count-1.
func withRecords(t *testing.T, count int) (*arustest.Broker, *arus.Client) {
	broker := arustest.Start(t)
	fill(t, broker.Client(), 0, 0, count)
	return broker, broker.Client()
}

func createGroup(t *testing.T, client *arus.Client, backoff time.Duration) {
	t.Helper()
	_, err := client.Admin().CreateGroup(bounded(t), &arusv1.CreateGroupRequest{Name: "g", Config: &arusv1.GroupConfig{Backoff: durationpb.New(backoff)}})
	check(t, err)
}

func TestALongHandlerHoldsBackNeitherCommitsNorHeartbeats(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 10)
	var seen collector[int]
	var revoked collector[bool]
	gate, cfg := newGate(), member()
	cfg.SessionTimeout = time.Second
	cfg.OnRevoked = func(_ arus.TopicPartition, lost bool) { revoked.add(lost) }
	c := newConsumer(t, client, cfg, gate.at(7, &seen))
	awaitCommit(t, client, 0, 7)
	time.Sleep(2 * cfg.SessionTimeout) // Time itself is under test.
	gate.open()
	wantEqual(t, seen.await(t, 10), span(0, 10)...)
	check(t, c.Close(bounded(t)))
	wantEqual(t, revoked.all(), false)
	if p := progress(t, client, 0); p.GetCommittedOffset() != 10 || p.GetOwner() != "" {
		t.Errorf("after Close, the partition is %v", p)
	}
}

func TestRetryRejectDeadLetterAndRedrive(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 5)
	ctx := bounded(t)
	createGroup(t, client, time.Millisecond)
	var seen collector[string]
	newConsumer(t, client, member(), func(_ context.Context, r *arus.Record) error {
		seen.add(fmt.Sprintf("%s/%d@%d try %d %v", r.Topic, r.Partition, r.Offset, r.Attempt, r.Redriven))
		switch n := numberOf(r); {
		case r.Redriven && r.Attempt > 1:
		case n == 1:
			return errors.New("poison \xff")
		case n == 2 && r.Attempt == 1:
			panic("oops")
		case n == 3:
			return fmt.Errorf("wrapped: %w", arus.Reject(errors.New("useless")))
		}
		return nil
	})
	awaitCommit(t, client, 0, 5)
	wantEqual(t, seen.all(), "t/0@0 try 1 false", "t/0@1 try 1 false", "t/0@1 try 2 false", "t/0@1 try 3 false",
		"t/0@2 try 1 false", "t/0@2 try 2 false", "t/0@3 try 1 false", "t/0@4 try 1 false")

	var dead []string
	var offsets []int64
	for d, err := range client.Admin().ListDeadLetters(ctx, "g") {
		check(t, err)
		dead, offsets = append(dead, fmt.Sprint(d.GetSourceOffset(), d.GetAttempts(), " ", d.GetError())), append(offsets, d.GetOffset())
	}
	wantEqual(t, dead, "1 3 poison \uFFFD", "3 1 wrapped: useless")

	purged, err := client.Admin().PurgeDeadLetters(ctx, &arusv1.PurgeDeadLettersRequest{Group: "g", Offsets: offsets[1:]})
	check(t, err)
	redriven, err := client.Admin().RedriveDeadLetters(ctx, &arusv1.RedriveDeadLettersRequest{Group: "g", All: true})
	check(t, err)
	wantEqual(t, []int64{purged, redriven}, 1, 1)
	wantEqual(t, seen.await(t, 10)[8:], "t/0@1 try 1 true", "t/0@1 try 2 true")
	eventually(t, "the group has no lag", func() bool {
		res, err := client.Admin().DescribeGroup(ctx, "g")
		check(t, err)
		return res.GetSummary().GetLag() == 0
	})
}

func TestRetryAfterReplacesTheBackoff(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 1)
	createGroup(t, client, time.Hour)
	newConsumer(t, client, member(), func(_ context.Context, r *arus.Record) error {
		if r.Attempt == 1 {
			return arus.RetryAfter(errors.New("soon"), 0)
		}
		return nil
	})
	awaitCommit(t, client, 0, 1)
}

func TestStopUsesNoAttemptAndCommitsOnlyWhatCameBefore(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 10)
	for i, reason := range []error{nil, errors.New("stdout is closed")} {
		stopAt := 3 + 3*i
		c := newConsumer(t, client, member(), func(_ context.Context, r *arus.Record) error {
			if numberOf(r) == stopAt {
				return arus.Stop(reason)
			}
			return nil
		})
		await(t, c.Done())
		p := progress(t, client, 0)
		if !errors.Is(c.Err(), reason) || p.GetCommittedOffset() != int64(stopAt) || p.GetFailures() != 0 || p.GetOwner() != "" {
			t.Errorf("got %v, and the partition is %v", c.Err(), p)
		}
		check(t, c.Close(bounded(t)))
	}
}

func TestASlowPartitionDoesNotStarveTheOthers(t *testing.T) {
	t.Parallel()
	client := arustest.Start(t).Client()
	createTopic(t, client, "t", 2)
	const count = 60 // Each partition has more than the whole buffer.
	ctx, p := bounded(t), newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	for n := range 2 * count {
		r := numbered(n)
		r.Key = make([]byte, 100<<10)
		check(t, p.SendTo(ctx, int32(n/count), r, nil))
	}
	check(t, p.Close(ctx))
	gate, cfg := newGate(), member()
	cfg.BufferBytes = 4 << 20
	newConsumer(t, client, cfg, gate.at(0, new(collector[int])))
	awaitCommit(t, client, 1, count)
	gate.open()
	awaitCommit(t, client, 0, count)
}

func TestConcurrency(t *testing.T) {
	t.Parallel()
	client := arustest.Start(t).Client()
	createTopic(t, client, "t", 6)
	for p := range int32(6) {
		fill(t, client, p, 0, 20)
	}
	var running atomic.Int32
	var seen collector[int32]
	both, cfg := make(chan struct{}), member()
	cfg.Concurrency = 2
	newConsumer(t, client, cfg, func(context.Context, *arus.Record) error {
		seen.add(running.Add(1))
		defer running.Add(-1)
		<-both
		return nil
	})
	seen.await(t, 2)
	close(both)
	wantEqual(t, []int32{slices.Max(seen.await(t, 120))}, 2)
}

func TestARebalanceNeitherRepeatsNorSkips(t *testing.T) {
	t.Parallel()
	client, ctx := arustest.Start(t).Client(), bounded(t)
	const partitions, count = 4, 3000
	createTopic(t, client, "t", partitions)
	for p := range int32(partitions) {
		fill(t, client, p, 0, count)
	}
	var seen [partitions]collector[int]
	var events collector[string]
	var hurry atomic.Bool
	join := func(id string) *arus.Consumer {
		cfg := member()
		cfg.MemberID = id
		cfg.OnAssigned = func(arus.TopicPartition) { events.add(id + " gains") }
		cfg.OnRevoked = func(_ arus.TopicPartition, lost bool) { events.add(fmt.Sprint(id, " gives up; lost: ", lost)) }
		return newConsumer(t, client, cfg, func(_ context.Context, r *arus.Record) error {
			if seen[r.Partition].add(numberOf(r)); !hurry.Load() {
				time.Sleep(5 * time.Millisecond) // The partitions move while they have work.
			}
			return nil
		})
	}
	a := join("a")
	events.await(t, 4)
	join("b")
	events.await(t, 8)
	check(t, a.Close(ctx))
	events.await(t, 12)
	hurry.Store(true)
	for p := range int32(partitions) {
		awaitCommit(t, client, p, count)
		wantEqual(t, seen[p].all(), span(0, count)...)
	}
	got := events.all()
	slices.Sort(got)
	wantEqual(t, slices.Compact(got), "a gains", "a gives up; lost: false", "b gains")
	wantEqual(t, []int{len(events.all())}, 12)
}

func TestABrokenStreamResumesWithNoRedelivery(t *testing.T) {
	t.Parallel()
	const count = 25_000
	for name, breakStream := range map[string]func(*arustest.Broker, *proxy){
		"cut":     func(_ *arustest.Broker, p *proxy) { p.cut() },
		"restart": func(b *arustest.Broker, _ *proxy) { b.Restart() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker, client := withRecords(t, count)
			proxy := startProxy(t, broker.Addr())
			var seen collector[int]
			var revoked collector[bool]
			gate, cfg := newGate(), member()
			cfg.OnRevoked = func(_ arus.TopicPartition, lost bool) { revoked.add(lost) }
			newConsumer(t, newClient(t, proxy.addr()), cfg, gate.at(100, &seen))
			await(t, gate.reached)
			breakStream(broker, proxy)
			gate.open()
			awaitCommit(t, client, 0, count)
			wantEqual(t, seen.all(), span(0, count)...)
			wantEqual(t, revoked.all())
		})
	}
}

func TestAFailureWhoseReplyIsLostUsesOneAttempt(t *testing.T) {
	t.Parallel()
	broker, client := withRecords(t, 1)
	proxy := startProxy(t, broker.Addr())
	createGroup(t, client, 0)
	var attempts collector[int]
	newConsumer(t, newClient(t, proxy.addr()), member(), func(_ context.Context, r *arus.Record) error {
		if attempts.add(r.Attempt); r.Attempt == 1 {
			proxy.mute()
			return errors.New("once")
		}
		return nil
	})
	eventually(t, "the failure counts", func() bool { return progress(t, client, 0).GetFailures() == 1 })
	proxy.cut()
	awaitCommit(t, client, 0, 1)
	wantEqual(t, attempts.all(), 1, 2)
}

func TestAnEvictedMemberLosesItsPartitionAndJoinsAgain(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 3)
	var events collector[string]
	var stuck atomic.Bool
	cfg := member()
	cfg.ProgressTimeout = time.Second
	cfg.OnAssigned = func(arus.TopicPartition) { events.add("assigned") }
	cfg.OnRevoked = func(_ arus.TopicPartition, lost bool) { events.add(fmt.Sprint("lost ", lost)) }
	newConsumer(t, client, cfg, func(ctx context.Context, r *arus.Record) error {
		events.add(fmt.Sprint(r.Offset, " try ", r.Attempt))
		if r.Offset == 1 && stuck.CompareAndSwap(false, true) {
			<-ctx.Done()
			return ctx.Err()
		}
		return nil
	})
	awaitCommit(t, client, 0, 3)
	wantEqual(t, events.all(), "assigned", "0 try 1", "1 try 1", "lost true", "assigned", "1 try 1", "2 try 1")
}

func TestAReplacedMemberEnds(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 1)
	first, cfg := newConsumer(t, client, member(), collect(new(collector[int]))), member()
	cfg.MemberID = first.MemberID()
	newConsumer(t, client, cfg, collect(new(collector[int])))
	await(t, first.Done())
	wantError(t, first.Err(), arus.ErrMemberReplaced, false)
}

func TestAPauseOutlivesTheStream(t *testing.T) {
	t.Parallel()
	broker := arustest.Start(t)
	client, proxy := broker.Client(), startProxy(t, broker.Addr())
	createTopic(t, client, "t", 2)
	fill(t, client, 0, 0, 5)
	var seen collector[int]
	gate := newGate()
	c := newConsumer(t, newClient(t, proxy.addr()), member(), gate.at(1, &seen))
	await(t, gate.reached)
	check(t, c.Pause("t", 0))
	wantError(t, c.Pause("t", 2), arus.ErrNotAssigned, false)
	gate.open()
	awaitCommit(t, client, 0, 2)

	proxy.cut()
	fill(t, client, 0, 5, 7)
	fill(t, client, 1, 100, 101)
	awaitCommit(t, client, 1, 1)
	wantEqual(t, seen.all(), 0, 1, 100)
	check(t, c.Resume("t", 0))
	wantEqual(t, seen.await(t, 8), 0, 1, 100, 2, 3, 4, 5, 6)
}

func TestSeek(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 10)
	var seen collector[int]
	ctx, gate := bounded(t), newGate()
	c := newConsumer(t, client, member(), gate.at(1, &seen))
	await(t, gate.reached)
	wantError(t, c.Seek(ctx, "t", 0, arus.AtOffset(11)), arus.ErrOffsetOutOfRange, false)
	wantError(t, c.Seek(ctx, "u", 0, arus.Earliest()), arus.ErrNotAssigned, false)
	check(t, c.Seek(ctx, "t", 0, arus.AtOffset(8)))
	gate.open() // The new epoch has waited for the record in hand.
	awaitCommit(t, client, 0, 10)
	check(t, c.Seek(ctx, "t", 0, arus.AtOffset(7)))
	wantEqual(t, seen.await(t, 7), 0, 1, 8, 9, 7, 8, 9)
}

func TestCloseFinishesTheRecordInHand(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 10)
	var seen collector[int]
	ctx, gate, closed := bounded(t), newGate(), make(chan error)
	c := newConsumer(t, client, member(), gate.at(4, &seen))
	await(t, gate.reached)
	check(t, c.Pause("t", 0)) // So that the outcome does not depend on when Close begins.
	go func() { closed <- c.Close(ctx) }()
	awaitCommit(t, client, 0, 4)
	gate.open()
	check(t, await(t, closed))
	wantEqual(t, []int64{progress(t, client, 0).GetCommittedOffset()}, 5)
}

func TestCloseAtItsDeadlineUsesNoAttempt(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 10)
	gate := newGate()
	c := newConsumer(t, client, member(), gate.at(4, new(collector[int])))
	awaitCommit(t, client, 0, 4)
	wantError(t, c.Close(within(t, 20*time.Millisecond)), context.DeadlineExceeded, false)
	if p := progress(t, client, 0); p.GetCommittedOffset() != 4 || p.GetFailures() != 0 {
		t.Errorf("the partition is %v", p)
	}
}

func TestCloseDoesNotWaitForAHandlerThatIgnoresItsContext(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 1)
	gate := newGate()
	defer gate.open()
	c := newConsumer(t, client, member(), func(ctx context.Context, r *arus.Record) error {
		return gate.at(0, new(collector[int]))(context.WithoutCancel(ctx), r)
	})
	await(t, gate.reached)
	wantError(t, c.Close(within(t, 0)), context.DeadlineExceeded, false)
	await(t, c.Done())
}

func TestCloseReportsCommitsThatNoBrokerConfirmed(t *testing.T) {
	t.Parallel()
	broker, _ := withRecords(t, 1)
	proxy := startProxy(t, broker.Addr())
	var seen collector[int]
	gate, cfg := newGate(), member()
	cfg.SessionTimeout = time.Second
	c := newConsumer(t, newClient(t, proxy.addr()), cfg, gate.at(0, &seen))
	await(t, gate.reached)
	proxy.refusing.Store(true)
	proxy.cut()
	gate.open()
	wantError(t, c.Close(bounded(t)), arus.ErrUnavailable, false)
}

func TestAGapIsReportedAndCommitted(t *testing.T) {
	t.Parallel()
	client, ctx := arustest.Start(t).Client(), bounded(t)
	_, err := client.Admin().CreateTopic(ctx, "t", &arusv1.TopicConfig{SegmentBytes: new(int64(4096))})
	check(t, err)
	_, err = client.Admin().CreateGroup(ctx, &arusv1.CreateGroupRequest{Name: "g", Bindings: []*arusv1.Binding{{Topic: "t"}}})
	check(t, err)
	fill(t, client, 0, 0, 100)
	updateTopic(t, client, &arusv1.TopicConfig{Retention: &arusv1.Retention{Rule: &arusv1.Retention_Age{Age: durationpb.New(time.Second)}}})
	eventually(t, "retention has emptied the topic", func() bool {
		res, err := client.Admin().DescribeTopic(ctx, "t")
		check(t, err)
		return res.GetPartitions()[0].GetStartOffset() == 100
	})

	var gaps collector[arus.Gap]
	cfg := member()
	cfg.OnGap = gaps.add
	newConsumer(t, client, cfg, collect(nil))
	awaitCommit(t, client, 0, 100)
	wantEqual(t, gaps.all(), arus.Gap{Topic: "t", EndOffset: 100})
}
