package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// queueMember configures a member of the queue group "g" for topic "t".
func queueMember(concurrency, prefetch int) arus.ConsumerConfig {
	cfg := member()
	cfg.Mode, cfg.Concurrency, cfg.Prefetch = arus.Queue, concurrency, prefetch
	return cfg
}

func createQueue(t *testing.T, client *arus.Client, backoff time.Duration) {
	t.Helper()
	_, err := client.Admin().CreateGroup(bounded(t), &arusv1.CreateGroupRequest{
		Name: "g", Mode: arusv1.GroupMode_GROUP_MODE_QUEUE, Config: &arusv1.GroupConfig{Backoff: durationpb.New(backoff)},
		Bindings: []*arusv1.Binding{{Topic: "t"}},
	})
	check(t, err)
}

// fillKeyed stores numbered records in topic "t", whose key is their number modulo keys.
func fillKeyed(t testing.TB, client *arus.Client, count, keys int) {
	t.Helper()
	ctx, p := bounded(t), newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	for n := range count {
		r := numbered(n)
		r.Key = []byte(strconv.Itoa(n % keys))
		check(t, p.Send(ctx, r, nil))
	}
	check(t, p.Close(ctx))
}

func summary(t testing.TB, client *arus.Client) *arusv1.GroupSummary {
	t.Helper()
	res, err := client.Admin().DescribeGroup(bounded(t), "g")
	check(t, err)
	return res.GetSummary()
}

func awaitSettled(t testing.TB, client *arus.Client) {
	t.Helper()
	eventually(t, "all is settled", func() bool { return summary(t, client).GetLag() == 0 })
}

func awaitInFlight(t testing.TB, client *arus.Client, count int64) {
	t.Helper()
	eventually(t, fmt.Sprintf("members hold %d records", count), func() bool { return summary(t, client).GetBacklog().GetInFlight() == count })
}

// A try is a call of a handler.
type try struct{ number, attempt int }

// tried returns a handler that notes each call in j, and then calls next if there is one.
func tried(j *collector[try], next arus.Handler) arus.Handler {
	return func(ctx context.Context, r *arus.Record) error {
		j.add(try{numberOf(r), r.Attempt})
		if next == nil {
			return nil
		}
		return next(ctx, r)
	}
}

func firstTries(from, to int) (tries []try) {
	for n := from; n < to; n++ {
		tries = append(tries, try{n, 1})
	}
	return tries
}

// byNumber sorts tries, and keeps the order of each record's.
func byNumber(tries []try) []try {
	slices.SortStableFunc(tries, func(a, b try) int { return a.number - b.number })
	return tries
}

// keyOrder checks that each key of fillKeyed succeeds once per record, in order, and in one hand at a time.
type keyOrder struct {
	t      *testing.T
	inHand []atomic.Bool
	done   []atomic.Int64
}

func newKeyOrder(t *testing.T, keys int) *keyOrder {
	return &keyOrder{t, make([]atomic.Bool, keys), make([]atomic.Int64, keys)}
}

func (k *keyOrder) around(next arus.Handler) arus.Handler {
	return func(ctx context.Context, r *arus.Record) error {
		n, keys := numberOf(r), len(k.done)
		if k.inHand[n%keys].Swap(true) {
			k.t.Errorf("record %d began while another of its key ran", n)
		}
		defer k.inHand[n%keys].Store(false)
		if done := k.done[n%keys].Load(); done != int64(n/keys) {
			k.t.Errorf("record %d began after %d of its key", n, done)
		}
		err := next(ctx, r)
		if err == nil {
			k.done[n%keys].Add(1)
		}
		return err
	}
}

func (k *keyOrder) total() (sum int) {
	for i := range k.done {
		sum += int(k.done[i].Load())
	}
	return sum
}

func TestAQueueKeepsEachKeyInOrderAcrossMembersAndRetries(t *testing.T) {
	t.Parallel()
	const count, keys = 4000, 100
	client := arustest.Start(t).Client()
	createTopic(t, client, "t", 3)
	fillKeyed(t, client, count, keys)
	createQueue(t, client, time.Millisecond)
	order := newKeyOrder(t, keys)
	for range 2 {
		newConsumer(t, client, queueMember(16, 0), order.around(func(_ context.Context, r *arus.Record) error {
			if numberOf(r)%37 == 0 && r.Attempt == 1 {
				return errors.New("not yet")
			}
			return nil
		}))
	}
	awaitSettled(t, client)
	wantEqual(t, []int{order.total()}, count)
}

func TestAQueueRunsAsManyHandlersAsItsConcurrency(t *testing.T) {
	t.Parallel()
	for concurrency, want := range map[int]int{0: 1, 32: 32} {
		_, client := withRecords(t, 100)
		var seen collector[try]
		proceed := make(chan struct{})
		newConsumer(t, client, queueMember(concurrency, 100), tried(&seen, func(context.Context, *arus.Record) error {
			<-proceed
			return nil
		}))
		awaitInFlight(t, client, 100)
		seen.await(t, want)
		summary(t, client) // A round trip, in which any more would begin.
		wantEqual(t, byNumber(seen.all()), firstTries(0, want)...)
		close(proceed)
		awaitSettled(t, client)
	}
}

func TestOtherKeysFlowWhileOneBacksOff(t *testing.T) {
	t.Parallel()
	client := arustest.Start(t).Client()
	fillKeyed(t, client, 6, 2)
	createQueue(t, client, time.Hour)
	var seen collector[try]
	newConsumer(t, client, member(), tried(&seen, func(_ context.Context, r *arus.Record) error {
		switch {
		case numberOf(r) != 0:
			return nil
		case r.Attempt == 1:
			return arus.RetryAfter(errors.New("soon"), 0)
		}
		return errors.New("later")
	}))
	eventually(t, "only one key is left, and waits", func() bool {
		s := summary(t, client)
		return s.GetLag() == 3 && len(seen.all()) >= 5 && s.GetBacklog().GetWaiting() == 1
	})
	wantEqual(t, byNumber(seen.all()), try{0, 1}, try{0, 2}, try{1, 1}, try{3, 1}, try{5, 1})
}

func TestAQueueRetriesRejectsDeadLettersAndRedrives(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 4)
	ctx := bounded(t)
	createQueue(t, client, time.Millisecond)
	var seen collector[try]
	var redriven collector[string]
	newConsumer(t, client, queueMember(4, 0), tried(&seen, func(_ context.Context, r *arus.Record) error {
		switch n := numberOf(r); {
		case r.Redriven:
			redriven.add(fmt.Sprintf("%s/%d@%d try %d", r.Topic, r.Partition, r.Offset, r.Attempt))
			if n == 3 && r.Attempt == 1 {
				return errors.New("once more")
			}
		case n == 1:
			return errors.New("poison")
		case n == 2 && r.Attempt == 1:
			panic("oops")
		case n == 3:
			return arus.Reject(errors.New("useless"))
		}
		return nil
	}))
	awaitSettled(t, client)
	wantEqual(t, byNumber(seen.all()), try{0, 1}, try{1, 1}, try{1, 2}, try{1, 3}, try{2, 1}, try{2, 2}, try{3, 1})
	var dead []string
	for d, err := range client.Admin().ListDeadLetters(ctx, "g") {
		check(t, err)
		dead = append(dead, fmt.Sprint(d.GetSourceOffset(), d.GetAttempts(), " ", d.GetError()))
	}
	wantEqual(t, slices.Sorted(slices.Values(dead)), "1 3 poison", "3 1 useless")

	_, err := client.Admin().RedriveDeadLetters(ctx, &arusv1.RedriveDeadLettersRequest{Group: "g", All: true})
	check(t, err)
	redriven.await(t, 3)
	awaitSettled(t, client)
	wantEqual(t, slices.Sorted(slices.Values(redriven.all())), "t/0@1 try 1", "t/0@3 try 1", "t/0@3 try 2")
}

func TestStopGivesBackItsRecordAndTheRestOfAQueue(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 10)
	enough := errors.New("enough")
	var first, second collector[try]
	c := newConsumer(t, client, queueMember(1, 10), tried(&first, func(_ context.Context, r *arus.Record) error {
		if numberOf(r) == 3 {
			return arus.Stop(enough)
		}
		return nil
	}))
	await(t, c.Done())
	wantError(t, c.Err(), enough, false)
	wantEqual(t, first.all(), firstTries(0, 4)...)

	newConsumer(t, client, member(), tried(&second, nil))
	awaitSettled(t, client)
	wantEqual(t, byNumber(second.all()), firstTries(3, 10)...)
}

func TestCloseReleasesPrefetchedRecordsAtOnceAndFinishesTheOneInHand(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 50)
	var finished collector[int]
	var others collector[try]
	gate, ctx, closed := newGate(), bounded(t), make(chan error, 1)
	c := newConsumer(t, client, queueMember(1, 50), gate.at(0, &finished))
	await(t, gate.reached)
	awaitInFlight(t, client, 50)
	go func() { closed <- c.Close(ctx) }()
	awaitInFlight(t, client, 1)
	newConsumer(t, client, member(), tried(&others, nil))
	others.await(t, 49)
	gate.open()
	check(t, await(t, closed))
	awaitSettled(t, client)
	wantEqual(t, finished.all(), 0)
	wantEqual(t, byNumber(others.all()), firstTries(1, 50)...)
}

func TestAQueueHandlerThatCloseCancelsUsesNoAttempt(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 1)
	gate := newGate()
	c := newConsumer(t, client, queueMember(1, 0), gate.at(0, nil))
	await(t, gate.reached)
	wantError(t, c.Close(within(t, 0)), context.DeadlineExceeded, false)
	var seen collector[try]
	newConsumer(t, client, member(), tried(&seen, nil))
	wantEqual(t, seen.await(t, 1), try{0, 1})
}

func TestAHandlerOutlivesItsLeaseAndHoardsNothing(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 10)
	var seen collector[try]
	gate, cfg := newGate(), queueMember(1, 10)
	cfg.ProgressTimeout = time.Second
	newConsumer(t, client, cfg, tried(&seen, gate.at(0, new(collector[int]))))
	await(t, gate.reached)
	awaitInFlight(t, client, 10)
	newConsumer(t, client, queueMember(1, 10), tried(&seen, nil))
	seen.await(t, 10)
	time.Sleep(2 * cfg.ProgressTimeout) // Time itself is under test.
	gate.open()
	awaitSettled(t, client)
	wantEqual(t, byNumber(seen.all()), firstTries(0, 10)...)
}

func TestAConsumerTakesAGroupAsItIsUnlessItNamesAMode(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 1)
	ctx, cfg := bounded(t), member()
	createQueue(t, client, 0)
	cfg.OnAssigned = func(arus.TopicPartition) { t.Error("a queue's member was given a partition") }
	c := newConsumer(t, client, cfg, collect(new(collector[int])))
	awaitSettled(t, client)
	wantEqual(t, []arus.Mode{c.Mode()}, arus.Queue)
	for _, err := range []error{c.Pause("t", 0), c.Resume("t", 0), c.Seek(ctx, "t", 0, arus.Earliest())} {
		wantError(t, err, arus.ErrModeMismatch, false)
	}

	cfg.Mode = arus.Stream
	_, err := client.NewConsumer(ctx, cfg, collect(nil))
	wantError(t, err, arus.ErrModeMismatch, false)
	wantEqual(t, []arus.Mode{newConsumer(t, client, arus.ConsumerConfig{Group: "new", Topics: cfg.Topics}, collect(new(collector[int]))).Mode()}, arus.Stream)

	for _, bad := range []arus.ConsumerConfig{queueMember(-1, 0), queueMember(10_001, 0), queueMember(1, -1), queueMember(1, 10_001), {Group: "g", Mode: 3}} {
		_, err := client.NewConsumer(ctx, bad, collect(nil))
		wantError(t, err, arus.ErrInvalidRequest, false)
	}
}

func TestAQueueGoesOnAfterItsGroupSeeks(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 3)
	var seen collector[int]
	gate := newGate()
	c := newConsumer(t, client, queueMember(1, 1), gate.at(1, &seen))
	await(t, gate.reached)
	_, err := client.Admin().SeekGroup(bounded(t), &arusv1.SeekGroupRequest{Name: "g", To: arus.Earliest().Proto()})
	check(t, err)
	gate.open()
	awaitSettled(t, client)
	check(t, c.Close(bounded(t)))
	wantEqual(t, seen.all(), 0, 1, 0, 1, 2)
}

func BenchmarkQueue(b *testing.B) {
	for name, keys := range map[string]int{"keyless": 0, "1000 keys": 1000} {
		b.Run(name, func(b *testing.B) {
			client := arustest.Start(b).Client()
			if keys == 0 {
				fill(b, client, 0, 0, b.N)
			} else {
				fillKeyed(b, client, b.N, keys)
			}
			var left sync.WaitGroup
			left.Add(b.N)
			b.ResetTimer()
			c := newConsumer(b, client, queueMember(32, 0), func(context.Context, *arus.Record) error {
				left.Done()
				return nil
			})
			left.Wait()
			check(b, c.Close(bounded(b)))
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "acks/s")
		})
	}
}
