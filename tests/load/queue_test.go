//go:build linux

package load

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

var queueBacklog = flag.Int("queue-backlog", 1_000_000, "the smaller backlog of BenchmarkQueueMemory; the other is ten times that")

const queueKeys, queueWorkers = 1000, 32

func keyless(*arus.Record, int) {}

func keyed(r *arus.Record, i int) { r.Key = strconv.AppendInt(r.Key[:0], int64(i%queueKeys), 10) }

// fill makes the topic, of one partition, and stores n records as label has them.
func (b *broker) fill(n int, label func(r *arus.Record, i int)) {
	ctx, p, record := b.t.Context(), b.producer(), &arus.Record{Value: make([]byte, b.recordBytes)}
	rand.Read(record.Value)
	for i := range n {
		label(record, i)
		if err := p.Send(ctx, record, nil); err != nil {
			b.t.Fatal(err)
		}
	}
	check(b.t, p.Flush(ctx))
}

func (b *broker) queueMember(concurrency int, handler arus.Handler) (*arus.Consumer, error) {
	config := arus.ConsumerConfig{Group: b.topic, Topics: []string{b.topic}, Mode: arus.Queue, Concurrency: concurrency}
	return b.NewConsumer(b.t.Context(), config, handler)
}

func (b *broker) queueStatus() *arusv1.GroupPartitionStatus {
	group, err := b.Admin().DescribeGroup(b.t.Context(), b.topic)
	check(b.t, err)
	return group.GetPartitions()[0]
}

// workOff returns the rate at which members handle all n records of the topic. The time runs
// from before they join until their last ack is confirmed and they have left.
func (b *broker) workOff(n, members, concurrency int, handle func()) float64 {
	var handled atomic.Int64
	all, ctx := errgroup.WithContext(b.t.Context())
	working, finish := context.WithCancel(ctx)
	defer finish()
	began := time.Now()
	for range members {
		all.Go(func() error {
			c, err := b.queueMember(concurrency, func(context.Context, *arus.Record) error {
				if handle(); handled.Add(1) == int64(n) {
					finish()
				}
				return nil
			})
			if err != nil {
				return err
			}
			select {
			case <-working.Done():
			case <-c.Done():
			}
			return errors.Join(c.Close(b.t.Context()), c.Err())
		})
	}
	check(b.t, all.Wait())
	rate := float64(n) / time.Since(began).Seconds()
	b.checkCommitted(b.topic, n)
	return rate
}

// BenchmarkQueueWorkers shares one partition of 1,000 keys among workers that take 10 ms a
// record. The count is the records for each worker: -benchtime 1000x.
func BenchmarkQueueWorkers(b *testing.B) {
	broker := startBroker(b)
	rate := func(members, concurrency int) float64 {
		n := b.N * members * concurrency
		broker.topic = fmt.Sprintf("%dx%d", members, concurrency)
		broker.fill(n, keyed)
		return broker.workOff(n, members, concurrency, func() { time.Sleep(10 * time.Millisecond) })
	}
	alone, handlers, members := rate(1, 1), rate(1, queueWorkers), rate(queueWorkers, 1)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(alone, "1-worker-records/s")
	b.ReportMetric(handlers, "32-handlers-records/s")
	b.ReportMetric(handlers/alone, "32-handlers-ratio")
	b.ReportMetric(members, "32-members-records/s")
	b.ReportMetric(members/alone, "32-members-ratio")
}

// BenchmarkQueueAcks has one member with handlers that do nothing. The count is the records: -benchtime 2000000x.
func BenchmarkQueueAcks(b *testing.B) {
	run := func(label func(*arus.Record, int)) func(*testing.B) {
		return func(b *testing.B) {
			broker := startBroker(b)
			broker.fill(b.N, label)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(broker.workOff(b.N, 1, queueWorkers, func() {}), "records/s")
		}
	}
	b.Run("keyless", run(keyless))
	b.Run("keys=1000", run(keyed))
}

const stuckKey = "stuck"

func failIfStuck(r *arus.Record) error {
	if string(r.Key) == stuckKey {
		return arus.RetryAfter(errors.New("stuck"), time.Hour)
	}
	return nil
}

// BenchmarkStuckKey compares the rate of 1,000 keys alone with their rate when a million records of a stuck key are spread among
// theirs. Those records must be read too, and that time is included. The count is the other keys' records: -benchtime 2000000x.
func BenchmarkStuckKey(b *testing.B) {
	const stuck = 1_000_000
	broker := startBroker(b)
	rate := func(topic string, stuck int) float64 {
		broker.topic = topic
		total, others := b.N+stuck, 0
		broker.fill(total, func(r *arus.Record, i int) {
			if (i+1)*stuck/total > i*stuck/total {
				r.Key = append(r.Key[:0], stuckKey...)
				return
			}
			keyed(r, others)
			others++
		})
		return broker.rateOfOtherKeys(b.N)
	}
	alone, beside := rate("alone", 0), rate("beside", stuck)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(alone, "alone-records/s")
	b.ReportMetric(beside, "beside-records/s")
	b.ReportMetric(beside/alone, "ratio")
}

// rateOfOtherKeys returns the rate at which one member handles the n records that do not have the stuck key.
func (b *broker) rateOfOtherKeys(n int) float64 {
	var handled atomic.Int64
	finished, began := make(chan struct{}), time.Now()
	c, err := b.queueMember(queueWorkers, func(_ context.Context, r *arus.Record) error {
		err := failIfStuck(r)
		if err == nil && handled.Add(1) == int64(n) {
			close(finished)
		}
		return err
	})
	check(b.t, err)
	select {
	case <-finished:
	case <-c.Done():
	}
	check(b.t, errors.Join(c.Close(b.t.Context()), c.Err()))
	return float64(n) / time.Since(began).Seconds()
}

func oneInTenStuck(r *arus.Record, i int) {
	if keyed(r, i); i%10 == 0 {
		r.Key = append(r.Key[:0], stuckKey...)
	}
}

// BenchmarkQueueMemory watches a broker while a queue works through a backlog, all but the
// records of a stuck key. Another process stored the backlog. Run it with -benchtime 1x.
func BenchmarkQueueMemory(b *testing.B) {
	run := func(backlog int, label func(*arus.Record, int)) func(*testing.B) {
		return func(b *testing.B) {
			dir := b.TempDir()
			filling := &scope{TB: b}
			startBrokerOn(filling, dir).fill(backlog, label)
			filling.end()

			broker := startBrokerOn(b, dir)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(broker.report().LiveBytes)/1e6, "idle-live-MB")
			live, status := broker.watchQueue()
			b.ReportMetric(float64(live)/1e6, "most-live-MB")
			b.ReportMetric(peakResidentBytes(b, broker.pid)/1e6, "peak-rss-MB")
			b.ReportMetric(float64(int64(backlog)-status.GetLag()), "acked")
			b.ReportMetric(float64(status.GetBacklog().GetBlocked()), "blocked")
		}
	}
	for _, backlog := range []int{*queueBacklog, 10 * *queueBacklog} {
		b.Run(fmt.Sprint("flowing/backlog=", backlog), run(backlog, keyed))
		b.Run(fmt.Sprint("stuck/backlog=", backlog), run(backlog, oneInTenStuck))
	}
}

// A scope runs its cleanups when it is ended, or else with its test's.
type scope struct {
	testing.TB
	cleanups []func()
}

func (s *scope) Cleanup(cleanup func()) {
	once := sync.OnceFunc(cleanup)
	s.TB.Cleanup(once)
	s.cleanups = append(s.cleanups, once)
}

func (s *scope) end() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

// watchQueue runs a member until the queue has nothing more for it, and returns the largest live heap seen.
func (b *broker) watchQueue() (live uint64, status *arusv1.GroupPartitionStatus) {
	c, err := b.queueMember(queueWorkers, func(_ context.Context, r *arus.Record) error { return failIfStuck(r) })
	check(b.t, err)
	for before := int64(-1); ; before = status.GetLag() {
		time.Sleep(250 * time.Millisecond)
		check(b.t, c.Err())
		live, status = max(live, b.report().LiveBytes), b.queueStatus()
		backlog := status.GetBacklog()
		if status.GetLag() == before && backlog.GetInFlight() == 0 && (backlog.GetReady() == 0 || status.GetFull()) {
			check(b.t, c.Close(b.t.Context()))
			return live, status
		}
	}
}

func peakResidentBytes(t testing.TB, pid int) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	check(t, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib float64
	_, err = fmt.Sscan(rest, &kib)
	check(t, err)
	return kib * 1024
}

// BenchmarkFilteredScan reads with filters that choose one record in 1,000. The count is the
// records scanned: -benchtime 20000000x.
func BenchmarkFilteredScan(b *testing.B) {
	var routes [queueKeys]string
	for i := range routes {
		routes[i] = fmt.Sprintf("orders.%d.paid", i)
	}
	run := func(filter arus.Filter) func(*testing.B) {
		return func(b *testing.B) {
			broker := startBroker(b)
			broker.fill(b.N, func(r *arus.Record, i int) {
				keyed(r, i)
				r.Route, r.Headers = routes[i%queueKeys], append(r.Headers[:0], arus.Header{Name: "shop", Value: r.Key})
			})
			b.ResetTimer()
			reader, err := broker.NewReader(b.Context(), arus.ReaderConfig{Topics: []string{broker.topic}, StopAtEnd: true, Filters: []arus.Filter{filter}})
			check(b, err)
			defer reader.Close()
			chosen := 0
			for _, err := range reader.All(b.Context()) {
				check(b, err)
				chosen++
			}
			b.StopTimer()
			if want := (b.N + queueKeys - 1) / queueKeys; chosen != want {
				b.Fatalf("the filter chose %d records, not %d", chosen, want)
			}
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "records/s")
		}
	}
	b.Run("key", run(arus.Filter{Key: []byte("0")}))
	b.Run("route", run(arus.Filter{Route: "*.0.#"}))
	b.Run("header", run(arus.Filter{Headers: []arus.HeaderMatch{{Name: "shop", Value: []byte("0")}}}))
}
