package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/server"
)

// inBothModes runs a test for a stream group and for a queue group.
func inBothModes(t *testing.T, test func(*testing.T, arus.Mode)) {
	t.Parallel()
	for name, mode := range map[string]arus.Mode{"stream": arus.Stream, "queue": arus.Queue} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, mode)
		})
	}
}

// createPipeline creates the topics "t" and "out", and the group "g", which tries a record twice.
func createPipeline(t testing.TB, client *arus.Client, mode arus.Mode, partitions int32) {
	t.Helper()
	createTopic(t, client, "t", partitions)
	createTopic(t, client, "out", partitions)
	createTwoTryGroup(t, client, mode)
}

func createTwoTryGroup(t testing.TB, client *arus.Client, mode arus.Mode) {
	t.Helper()
	_, err := client.Admin().CreateGroup(bounded(t), &arusv1.CreateGroupRequest{
		Name: "g", Mode: arusv1.GroupMode(mode), Bindings: []*arusv1.Binding{{Topic: "t"}},
		Config: &arusv1.GroupConfig{Backoff: durationpb.New(time.Millisecond), MaxAttempts: new(int32(2))},
	})
	check(t, err)
}

func toOut() arus.TransactionalProducerConfig {
	return arus.TransactionalProducerConfig{ProducerConfig: arus.ProducerConfig{Topic: "out"}}
}

func forward(ctx context.Context, r *arus.Record, out *arus.Output) error {
	return out.Send(ctx, &arus.Record{Key: r.Key, Value: r.Value})
}

func newExactlyOnce(t testing.TB, client *arus.Client, cfg arus.ConsumerConfig, output arus.TransactionalProducerConfig, handler arus.ExactlyOnceHandler,
) *arus.Consumer {
	t.Helper()
	c, err := client.NewExactlyOnceConsumer(bounded(t), cfg, output, handler)
	check(t, err)
	t.Cleanup(func() { _ = c.Close(within(t, 0)) })
	return c
}

// outputsOf returns the numbers in topic "out", sorted, once no transaction is open. It checks that each key's are in order.
func outputsOf(t testing.TB, client *arus.Client) []int {
	t.Helper()
	eventually(t, "no transaction is open", func() bool { return len(producerNames(t, client, nil)) == 0 })
	records, last := readAll(t, client, "out"), map[string]int{}
	for _, r := range records {
		if before, seen := last[string(r.Key)]; seen && r.Key != nil && before > numberOf(r) {
			t.Fatalf("the key %q has record %d after %d", r.Key, numberOf(r), before)
		}
		last[string(r.Key)] = numberOf(r)
	}
	return slices.Sorted(slices.Values(numbersOf(records)))
}

func without(numbers []int, unwanted ...int) []int {
	return slices.DeleteFunc(numbers, func(n int) bool { return slices.Contains(unwanted, n) })
}

// wantDeadLetters checks which records are dead letters, and that each one's error has some words.
func wantDeadLetters(t *testing.T, client *arus.Client, want map[int]string) {
	t.Helper()
	var got []int
	for letter, err := range client.Admin().ListDeadLetters(bounded(t), "g") {
		check(t, err)
		n := numberOf(&arus.Record{Value: letter.GetRecord().GetValue()})
		if words, wanted := want[n]; !wanted || !strings.Contains(letter.GetError(), words) {
			t.Errorf("record %d is a dead letter with the error %q; want %q", n, letter.GetError(), words)
		}
		got = append(got, n)
	}
	if len(got) != len(want) {
		t.Errorf("the dead letters are %v; want %v", got, want)
	}
}

func TestAFailedHandlerTakesOnlyItsOwnSendsWithIt(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode arus.Mode) {
		client := arustest.Start(t, func(c *server.Config) { c.AutoCreateTopics = false }).Client()
		createPipeline(t, client, mode, 2)
		fillKeyed(t, client, 300, 100)
		var kept atomic.Pointer[arus.Output]
		c := newExactlyOnce(t, client, member(), toOut(), func(ctx context.Context, r *arus.Record, out *arus.Output) error {
			if numberOf(r)%10 == 9 {
				return nil // It has no output.
			}
			kept.Store(out)
			err := forward(ctx, r, out)
			clear(r.Value[:50]) // Send has made a copy.
			switch n := numberOf(r); {
			case n == 20 && r.Attempt == 1, n == 30:
				return errors.New("out of tea")
			case n == 40:
				panic("spilt")
			case n == 50:
				_ = out.Send(ctx, &arus.Record{Topic: "missing"})
			case n == 60:
				return out.Send(ctx, &arus.Record{Value: make([]byte, 2<<20)})
			}
			return err
		})
		awaitSettled(t, client)
		wantError(t, kept.Load().Send(bounded(t), numbered(0)), arus.ErrTransactionEnded, false)
		check(t, c.Close(bounded(t)))

		want := slices.DeleteFunc(without(span(0, 300), 30, 40, 50, 60), func(n int) bool { return n%10 == 9 })
		wantEqual(t, outputsOf(t, client), want...)
		wantEqual(t, readAll(t, client, "out")[0].Value[:50], numbered(0).Value[:50]...)
		wantDeadLetters(t, client, map[int]string{30: "out of tea", 40: "spilt", 50: "missing", 60: "over the limit"})
		wantEqual(t, producerNames(t, client, &arusv1.ListTransactionsRequest{WithIdle: true}))
	})
}

// The consumer has looked the topics up before they change, so only the broker can refuse these sends.
func TestASendThatTheBrokerRefusesFailsOnlyItsRecord(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode arus.Mode) {
		g := startGuard(t, "t, out, small, secret")
		ctx, admin := bounded(t), g.ops.Admin()
		createPipeline(t, g.ops, mode, 1)
		extra := map[int]*arus.Record{20: {Topic: "small", Value: make([]byte, 3000)}, 21: {Topic: "small"}, 40: {Topic: "secret"}}
		c := newExactlyOnce(t, g.client(t, arus.StaticToken(appToken)), member(), toOut(), func(ctx context.Context, r *arus.Record, out *arus.Output) error {
			for n, record := range extra {
				if numberOf(r) == 0 || numberOf(r) == n {
					_ = out.Send(ctx, record)
				}
			}
			return forward(ctx, r, out)
		})
		fill(t, g.ops, 0, 0, 1)
		awaitSettled(t, g.ops)
		_, err := admin.UpdateTopic(ctx, "small", &arusv1.TopicConfig{MaxRecordBytes: new(int32(2000))})
		check(t, err)
		writeRules(t, g.dir, "t, out, small")
		eventually(t, "the grant is gone", func() bool {
			_, err := g.client(t, arus.StaticToken(appToken)).Admin().Metadata(ctx, "secret")
			return errors.Is(err, arus.ErrForbidden)
		})

		fill(t, g.ops, 0, 1, 60)
		awaitSettled(t, g.ops)
		check(t, c.Close(ctx))
		wantEqual(t, outputsOf(t, g.ops), without(span(0, 60), 20, 40)...)
		wantDeadLetters(t, g.ops, map[int]string{20: "limit", 40: "secret"})
	})
}

func TestAnOutputThatFillsTheBufferHoldsTheHandlersBack(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode arus.Mode) {
		client := arustest.Start(t).Client()
		createPipeline(t, client, mode, 1)
		fill(t, client, 0, 0, 20)
		output := toOut()
		output.BufferBytes = 1
		newExactlyOnce(t, client, member(), output, func(ctx context.Context, r *arus.Record, out *arus.Output) error {
			if n := numberOf(r); n == 10 {
				_ = forward(ctx, r, out) // With the next one, that is more than a handler may send.
			} else if committed := len(readAll(t, client, "out")); n < 10 && committed != n {
				t.Errorf("record %d is handled with %d outputs committed", n, committed)
			}
			return forward(ctx, r, out)
		})
		awaitSettled(t, client)
		wantEqual(t, outputsOf(t, client), without(span(0, 20), 10)...)
		wantDeadLetters(t, client, map[int]string{10: "BufferBytes"})
	})
}

func TestRecordsAreNotDeadLetteredWhileTheirOutputsTopicIsFull(t *testing.T) {
	t.Parallel()
	ctx, client := bounded(t), arustest.Start(t).Client()
	createPipeline(t, client, arus.Stream, 1)
	_, err := client.Admin().UpdateTopic(ctx, "out", &arusv1.TopicConfig{
		Retention: &arusv1.Retention{Rule: &arusv1.Retention_UntilAcked{UntilAcked: true}}, RetentionBytes: new(int64(64 << 10)),
	})
	check(t, err)
	_, err = newProducer(t, client, arus.ProducerConfig{Topic: "out"}).SendSync(ctx, &arus.Record{Value: make([]byte, 128<<10)})
	check(t, err)
	fill(t, client, 0, 0, 2)

	var evictions collector[bool]
	cfg := member()
	cfg.ProgressTimeout, cfg.OnRevoked = 100*time.Millisecond, func(_ arus.TopicPartition, lost bool) { evictions.add(lost) }
	newExactlyOnce(t, client, cfg, toOut(), forward)
	evictions.await(t, 6)
	wantDeadLetters(t, client, nil)
	wantEqual(t, []int64{progress(t, client, 0).GetCommittedOffset()}, 0)
}

func TestCloseCommitsTheOutputOfEveryHandlerThatRan(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode arus.Mode) {
		client := arustest.Start(t).Client()
		createPipeline(t, client, mode, 2)
		fillKeyed(t, client, 2000, 2000)
		var handled collector[int]
		c := newExactlyOnce(t, client, member(), toOut(), func(ctx context.Context, r *arus.Record, out *arus.Output) error {
			if numberOf(r) >= 1000 {
				return errors.Join(forward(ctx, r, out), arus.Stop(nil))
			}
			handled.add(numberOf(r))
			return forward(ctx, r, out)
		})
		await(t, c.Done())
		check(t, c.Close(bounded(t)))
		wantEqual(t, outputsOf(t, client), slices.Sorted(slices.Values(handled.all()))...)
		wantEqual(t, []int64{summary(t, client).GetLag()}, int64(2000-len(handled.all())))
	})
}

func TestASeekKeepsTheOutputsOfEarlierRecords(t *testing.T) {
	t.Parallel()
	client := arustest.Start(t).Client()
	createPipeline(t, client, arus.Stream, 1)
	var consumer *arus.Consumer
	joined := make(chan struct{})
	consumer = newExactlyOnce(t, client, member(), toOut(), func(ctx context.Context, r *arus.Record, out *arus.Output) error {
		<-joined
		if numberOf(r) == 50 {
			return errors.Join(consumer.Seek(ctx, "t", 0, arus.AtOffset(90)), forward(ctx, r, out))
		}
		return forward(ctx, r, out)
	})
	close(joined)
	fill(t, client, 0, 0, 100)
	awaitSettled(t, client)
	wantEqual(t, outputsOf(t, client), slices.Concat(span(0, 50), span(90, 100))...)
}

// No event tells a queue's member of either change, so its commit is refused.
func TestTheOutputOfARecordThatAnOperatorSettlesIsDropped(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode arus.Mode) {
		ctx, client := bounded(t), arustest.Start(t).Client()
		createPipeline(t, client, mode, 1)
		fill(t, client, 0, 0, 10)
		var held collector[int]
		first := newGate()
		newExactlyOnce(t, client, member(), toOut(), func(ctx context.Context, r *arus.Record, out *arus.Output) error {
			_ = first.at(0, &held)(context.WithoutCancel(ctx), r)
			return forward(ctx, r, out)
		})
		await(t, first.reached)
		_, err := client.Admin().RejectRecord(ctx, &arusv1.RejectRecordRequest{Group: "g", Topic: "t", Offset: new(int64(0))})
		check(t, err)
		first.open()
		awaitSettled(t, client)
		wantEqual(t, outputsOf(t, client), span(1, 10)...)
	})
}

func TestAConsumerWhoseProducerIsFencedEnds(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode arus.Mode) {
		client := arustest.Start(t).Client()
		createPipeline(t, client, mode, 1)
		output := toOut()
		output.Name = "worker"
		old := newExactlyOnce(t, client, member(), output, forward)
		newTransactional(t, client, output)
		fill(t, client, 0, 0, 10)
		await(t, old.Done())
		wantError(t, old.Err(), arus.ErrProducerFenced, false)

		newExactlyOnce(t, client, member(), output, forward)
		awaitSettled(t, client)
		wantEqual(t, outputsOf(t, client), span(0, 10)...)
		wantDeadLetters(t, client, nil)
	})
}

// BenchmarkAWorker compares an exactly-once worker with two that are at least once. One waits for each send before its record is
// committed. The other does not, and so can lose records in a crash.
func BenchmarkAWorker(b *testing.B) {
	for _, mode := range []arus.Mode{arus.Stream, arus.Queue} {
		for _, kind := range []string{"exactly-once", "waiting", "lossy"} {
			b.Run(fmt.Sprintf("queue=%v/%s", mode == arus.Queue, kind), func(b *testing.B) { benchmarkWorker(b, mode, kind) })
		}
	}
}

func benchmarkWorker(b *testing.B, mode arus.Mode, kind string) {
	client, cfg := arustest.Start(b).Client(), member()
	createPipeline(b, client, mode, 4)
	fillKeyed(b, client, b.N, b.N)
	if mode == arus.Queue {
		cfg.Concurrency = 256
	}
	p := newProducer(b, client, arus.ProducerConfig{Topic: "out"})
	b.ResetTimer()
	if kind == "exactly-once" {
		newExactlyOnce(b, client, cfg, toOut(), forward)
	} else {
		newConsumer(b, client, cfg, func(ctx context.Context, r *arus.Record) error {
			if kind == "lossy" {
				return p.Send(ctx, &arus.Record{Key: r.Key, Value: r.Value}, nil)
			}
			_, err := p.SendSync(ctx, &arus.Record{Key: r.Key, Value: r.Value})
			return err
		})
	}
	for summary(b, client).GetLag() > 0 {
		time.Sleep(5 * time.Millisecond)
	}
	check(b, p.Flush(bounded(b)))
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "records/s")
}
