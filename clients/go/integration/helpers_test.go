package integration

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func TestMain(m *testing.M) {
	if broker := os.Getenv(workerVariable); broker != "" {
		runWorker(broker, os.Args[1:])
	}
	goleak.VerifyTestMain(m)
}

// waitLimit bounds every wait, so that a bug fails a test instead of hanging it.
const waitLimit = 30 * time.Second

func bounded(t testing.TB) context.Context { return within(t, waitLimit) }

func within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), d)
	t.Cleanup(cancel)
	return ctx
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError checks err's reason, and whether it admits an unknown outcome.
func wantError(t testing.TB, err, reason error, unknown bool) {
	t.Helper()
	if !errors.Is(err, reason) || errors.Is(err, arus.ErrOutcomeUnknown) != unknown {
		t.Fatalf("got the error %q; want %v, with an unknown outcome: %v", fmt.Sprint(err), reason, unknown)
	}
}

func wantEqual[T comparable](t testing.TB, got []T, want ...T) {
	t.Helper()
	if slices.Equal(got, want) {
		return
	}
	i := 0
	for i < min(len(got), len(want)) && got[i] == want[i] {
		i++
	}
	t.Fatalf("got %d items and want %d; from item %d, got %v and want %v",
		len(got), len(want), i, got[i:min(i+8, len(got))], want[i:min(i+8, len(want))])
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitLimit); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func await[T any](t testing.TB, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(waitLimit):
		t.Fatal("gave up waiting")
	}
	return v
}

// A collector collects what callbacks saw.
type collector[T any] struct {
	mu    sync.Mutex
	items []T
}

func (j *collector[T]) add(item T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.items = append(j.items, item)
}

func (j *collector[T]) all() []T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.items)
}

// await returns the items once there are at least n.
func (j *collector[T]) await(t testing.TB, n int) []T {
	t.Helper()
	eventually(t, fmt.Sprintf("there are %d items", n), func() bool { return len(j.all()) >= n })
	return j.all()
}

func newClient(t testing.TB, servers ...string) *arus.Client {
	t.Helper()
	return configuredClient(t, arus.Config{Servers: servers})
}

func configuredClient(t testing.TB, cfg arus.Config) *arus.Client {
	t.Helper()
	cfg.Logger = slog.New(slog.DiscardHandler)
	client, err := arus.NewClient(cfg)
	check(t, err)
	t.Cleanup(func() { check(t, client.Close()) })
	return client
}

func createTopic(t testing.TB, client *arus.Client, name string, partitions int32) {
	t.Helper()
	_, err := client.Admin().CreateTopic(bounded(t), name, &arusv1.TopicConfig{Partitions: &partitions})
	check(t, err)
}

// updateTopic changes topic "t".
func updateTopic(t testing.TB, client *arus.Client, config *arusv1.TopicConfig) {
	t.Helper()
	_, err := client.Admin().UpdateTopic(bounded(t), "t", config)
	check(t, err)
}

func newProducer(t testing.TB, client *arus.Client, cfg arus.ProducerConfig) *arus.Producer {
	t.Helper()
	p, err := client.NewProducer(bounded(t), cfg)
	check(t, err)
	t.Cleanup(func() { _ = p.Close(within(t, 0)) })
	return p
}

func newConsumer(t testing.TB, client *arus.Client, cfg arus.ConsumerConfig, handler arus.Handler) *arus.Consumer {
	t.Helper()
	c, err := client.NewConsumer(bounded(t), cfg, handler)
	check(t, err)
	t.Cleanup(func() { _ = c.Close(within(t, 0)) })
	return c
}

func newReader(t testing.TB, client *arus.Client, cfg arus.ReaderConfig) *arus.Reader {
	t.Helper()
	r, err := client.NewReader(bounded(t), cfg)
	check(t, err)
	t.Cleanup(func() { check(t, r.Close()) })
	return r
}

// numbered returns a record whose value is n, padded to 100 bytes.
func numbered(n int) *arus.Record {
	digits := strconv.Itoa(n)
	return &arus.Record{Value: []byte(strings.Repeat("0", 100-len(digits)) + digits)}
}

func numberOf(r *arus.Record) int {
	n, err := strconv.Atoi(string(r.Value[max(len(r.Value)-9, 0):]))
	if err != nil {
		return -1
	}
	return n
}

func numbersOf(records []*arus.Record) (numbers []int) {
	for _, r := range records {
		numbers = append(numbers, numberOf(r))
	}
	return numbers
}

// span returns the numbers from one up to, but not including, another.
func span(from, to int) (numbers []int) {
	for n := from; n < to; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

// fill stores numbered records in a partition of topic "t".
func fill(t testing.TB, client *arus.Client, partition int32, from, to int) {
	t.Helper()
	ctx, p := bounded(t), newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	for n := from; n < to; n++ {
		check(t, p.SendTo(ctx, partition, numbered(n), nil))
	}
	check(t, p.Close(ctx))
}

func drain(t testing.TB, r *arus.Reader) (records []*arus.Record) {
	t.Helper()
	for record, err := range r.All(bounded(t)) {
		check(t, err)
		records = append(records, record)
	}
	return records
}

func readAll(t testing.TB, client *arus.Client, topic string) []*arus.Record {
	t.Helper()
	return drain(t, newReader(t, client, arus.ReaderConfig{Topics: []string{topic}, StopAtEnd: true}))
}

// progress returns the status of group "g" in a partition of topic "t".
func progress(t testing.TB, client *arus.Client, partition int32) *arusv1.GroupPartitionStatus {
	t.Helper()
	res, err := client.Admin().DescribeGroup(bounded(t), "g")
	check(t, err)
	for _, p := range res.GetPartitions() {
		if p.GetTopic() == "t" && p.GetPartition() == partition {
			return p
		}
	}
	t.Fatalf("the group has no partition %d", partition)
	return nil
}

func awaitCommit(t testing.TB, client *arus.Client, partition int32, offset int64) {
	t.Helper()
	eventually(t, fmt.Sprintf("offset %d is committed", offset), func() bool {
		return progress(t, client, partition).GetCommittedOffset() == offset
	})
}

// member configures a member of group "g" for topic "t".
func member() arus.ConsumerConfig { return arus.ConsumerConfig{Group: "g", Topics: []string{"t"}} }

// collect returns a handler that adds each record's number to j.
func collect(j *collector[int]) arus.Handler {
	return func(_ context.Context, r *arus.Record) error {
		j.add(numberOf(r))
		return nil
	}
}

// A gate holds a handler at one record.
type gate struct{ reached, opened chan struct{} }

func newGate() *gate { return &gate{reached: make(chan struct{}, 16), opened: make(chan struct{})} }

func (g *gate) open() { close(g.opened) }

// at returns a handler that collects numbers in j, and waits at the gate with record n in hand.
func (g *gate) at(n int, j *collector[int]) arus.Handler {
	return func(ctx context.Context, r *arus.Record) error {
		if numberOf(r) == n {
			g.reached <- struct{}{}
			select {
			case <-g.opened:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		j.add(numberOf(r))
		return nil
	}
}

// An entry is what a callback was told of a numbered record.
type entry struct {
	number  int
	receipt arus.Receipt
	err     error
}

func next(t *testing.T, r *arus.Reader, count int) (numbers []int) {
	t.Helper()
	ctx := bounded(t)
	for range count {
		record, err := r.Next(ctx)
		check(t, err)
		numbers = append(numbers, numberOf(record))
	}
	return numbers
}
