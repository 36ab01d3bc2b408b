package telemetry

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// A Meter counts a broker's traffic, and is called once for each batch. Until it is given to Start, it keeps only the
// broker's totals. It is safe for concurrent use.
type Meter struct {
	total  traffic
	detail *detail
}

type traffic struct{ in, out flow }

type flow struct{ records, bytes atomic.Int64 }

func (f *flow) add(records, bytes int) {
	f.records.Add(int64(records))
	f.bytes.Add(int64(bytes))
}

// Stored counts a batch that was stored for a producer, and records its latency. taken is when the broker accepted the
// batch.
func (m *Meter) Stored(topic string, records, bytes int, taken time.Time) {
	m.total.in.add(records, bytes)
	if d := m.detail; d != nil {
		d.topic(topic).in.add(records, bytes)
		d.produceTime.Record(context.Background(), time.Since(taken).Seconds())
	}
}

// Delivered counts records that were sent to a consumer.
func (m *Meter) Delivered(topic string, records, bytes int) {
	m.total.out.add(records, bytes)
	if d := m.detail; d != nil {
		d.topic(topic).out.add(records, bytes)
	}
}

// Synced notes how long a log took to make durable.
func (m *Meter) Synced(took time.Duration) {
	if d := m.detail; d != nil {
		d.syncTime.Record(context.Background(), took.Seconds())
	}
}

// Replied notes how long a request took to get its reply.
func (m *Meter) Replied(took time.Duration) {
	if d := m.detail; d != nil {
		d.requestTime.Record(context.Background(), took.Seconds())
	}
}

// BatchFailed counts a batch that was not stored, or may not have been.
func (m *Meter) BatchFailed(err error) {
	if d := m.detail; d != nil {
		count(d.failedBatches, errs.From(err).Reason, 1)
	}
}

// CallFailed counts a call that the broker refused, or ended with an error.
func (m *Meter) CallFailed(reason errs.Reason) {
	if d := m.detail; d != nil {
		count(d.failedCalls, reason, 1)
	}
}

// Traffic returns the totals since the broker started.
func (m *Meter) Traffic() *arusv1.Traffic {
	t := &m.total
	return &arusv1.Traffic{RecordsIn: t.in.records.Load(), BytesIn: t.in.bytes.Load(), RecordsOut: t.out.records.Load(), BytesOut: t.out.bytes.Load()}
}

func count(failures metric.Int64Counter, reason errs.Reason, n int64) {
	failures.Add(context.Background(), n, metric.WithAttributes(semconv.ErrorTypeKey.String(reason.Error())))
}

// detail is what a Meter keeps for metrics alone.
type detail struct {
	produceTime, syncTime      metric.Float64Histogram
	requestTime                metric.Float64Histogram
	failedBatches, failedCalls metric.Int64Counter

	// Traffic by topic is counted here, because the SDK's own counters would keep a deleted topic's series forever.
	mu     sync.RWMutex
	topics map[string]*traffic // at most maxSubjects
	others traffic
}

func newDetail(from metric.Meter) (*detail, error) {
	seconds := metric.WithUnit("s")
	buckets := metric.WithExplicitBucketBoundaries(.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10)
	d := &detail{topics: map[string]*traffic{}}
	var failures [5]error
	d.produceTime, failures[0] = from.Float64Histogram("arus.produce.duration", seconds, buckets,
		metric.WithDescription("Time from taking a batch until a majority has synced it."))
	d.syncTime, failures[1] = from.Float64Histogram("arus.fsync.duration", seconds, buckets,
		metric.WithDescription("Time to make one log's writes durable."))
	d.failedBatches, failures[2] = from.Int64Counter("arus.produce.failures", metric.WithUnit("{batch}"),
		metric.WithDescription("Batches that were refused, or whose outcome is unknown."))
	d.failedCalls, failures[3] = from.Int64Counter("arus.call.failures", metric.WithUnit("{call}"),
		metric.WithDescription("Calls that were refused, or that the broker ended with an error."))
	d.requestTime, failures[4] = from.Float64Histogram("arus.request.duration", seconds, buckets,
		metric.WithDescription("Time from taking a request until its reply has come."))
	if err := errors.Join(failures[:]...); err != nil {
		return nil, err
	}
	// Start each series at 0. A series that first appeared at 1 would show no increase.
	for reason := range arusv1.Reason_name {
		if reason != 0 {
			count(d.failedBatches, errs.Reason(reason), 0)
			count(d.failedCalls, errs.Reason(reason), 0)
		}
	}
	return d, nil
}

func (d *detail) topic(name string) *traffic {
	d.mu.RLock()
	t := d.topics[name]
	d.mu.RUnlock()
	if t != nil {
		return t
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.topics[name] == nil {
		if len(d.topics) >= maxSubjects {
			return &d.others
		}
		d.topics[name] = new(traffic)
	}
	return d.topics[name]
}

// report adds the topics' traffic to f, and forgets the topics that are gone.
func (d *detail) report(f *figures, exists func(topic string) bool) {
	add := func(of subject, t *traffic) {
		f.add(producedRecords, of, "", float64(t.in.records.Load()))
		f.add(producedBytes, of, "", float64(t.in.bytes.Load()))
		f.add(deliveredRecords, of, "", float64(t.out.records.Load()))
		f.add(deliveredBytes, of, "", float64(t.out.bytes.Load()))
	}
	d.mu.Lock()
	maps.DeleteFunc(d.topics, func(name string, _ *traffic) bool { return !exists(name) })
	topics := maps.Clone(d.topics)
	d.mu.Unlock()
	for name, t := range topics {
		add(subject{topic: name}, t)
	}
	if d.others.in.bytes.Load()+d.others.out.bytes.Load() > 0 {
		add(overflow, &d.others)
	}
}
