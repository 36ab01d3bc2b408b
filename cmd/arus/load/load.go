// Package load is the driver behind `arus bench` and the comparison with other brokers. It sends records through any
// producer, times them, and checks that they all come back. Of this module it calls only the Go client.
package load

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// At full speed, one record in sampleEvery is timed.
const sampleEvery = 1024

// A Producer is a broker's client, for one goroutine.
type Producer interface {
	// Send is allowed to keep key and value until the record is acknowledged. It then calls done, unless done is nil.
	Send(ctx context.Context, key, value []byte, done func(error)) error
	// Flush waits for every record that was sent, and reports the failures of those that were sent with a nil done.
	Flush(ctx context.Context) error
}

// A Plan says what to send.
type Plan struct {
	Size     int // of a value, at least MinSize
	Keys     int // how many different keys; with 0, records have no key
	Duration time.Duration
	Rate     int  // records a second, over all producers; 0 is as fast as they go
	Wait     bool // each producer waits for an acknowledgement before it sends again
	// Compressible values are JSON. Others are random bytes.
	Compressible bool
}

// A Run carries out a plan once. Its counts may be read meanwhile.
type Run struct {
	// Acks and Deliveries are measured from when a record was due to be sent. So if a broker blocks its producers, the
	// time that later records spend waiting to be sent counts as latency too.
	Acks, Deliveries Latencies

	plan    Plan
	records *records
	epoch   time.Time
	sent    tally
	// received has a tally for each partition, so that the handlers of different partitions do not contend for one
	// counter.
	received [64]tally
	failure  atomic.Pointer[error]
}

// A tally counts records. It also sums their stamps (the first 8 bytes of each value), so that a duplicate cannot hide
// a lost record.
type tally struct {
	count, sum atomic.Int64
	_          [48]byte // the rest of a cache line
}

func (t *tally) add(count, sum int64) {
	t.count.Add(count)
	t.sum.Add(sum)
}

// New returns a run that has not begun.
func New(plan Plan) *Run {
	return &Run{plan: plan, records: newRecords(plan), epoch: time.Now()}
}

// Produce sends for the plan's duration or until stop is closed, and then waits for
// every acknowledgement. It returns how long all that took.
func (r *Run) Produce(ctx context.Context, stop <-chan struct{}, producers ...Producer) (time.Duration, error) {
	began := time.Now()
	g, ctx := errgroup.WithContext(ctx)
	for i, p := range producers {
		s := &sender{Run: r, producer: p, began: began, stop: stop, next: i, stride: len(producers)}
		g.Go(func() error { return s.run(ctx) })
	}
	err := g.Wait()
	return time.Since(began), errors.Join(err, r.failed())
}

func (r *Run) failed() error {
	if err := r.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Receive counts a record that a consumer got.
func (r *Run) Receive(partition int32, value []byte) {
	var stamp int64
	if len(value) == r.plan.Size {
		stamp = int64(binary.LittleEndian.Uint64(value))
	}
	if stamp > 0 {
		r.Deliveries.add(time.Since(r.epoch) - time.Duration(stamp))
	}
	r.received[uint(partition)%uint(len(r.received))].add(1, stamp)
}

// Sent returns how many records the producers have taken.
func (r *Run) Sent() int64 { return r.sent.count.Load() }

// Received returns how many records Receive has counted.
func (r *Run) Received() (count int64) {
	for i := range r.received {
		count += r.received[i].count.Load()
	}
	return count
}

// stallTimeout is how long AwaitAll waits for the next record before it gives up.
const stallTimeout = time.Minute

// AwaitAll returns once as many records are received as were sent. Call it after Produce.
func (r *Run) AwaitAll(ctx context.Context) error {
	count, moved := r.Received(), time.Now()
	for ticks := time.Tick(time.Millisecond); count < r.Sent(); {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ticks:
		}
		if now := r.Received(); now > count {
			count, moved = now, time.Now()
		} else if time.Since(moved) > stallTimeout {
			return fmt.Errorf("%d of %d records came back, and no more for %v", count, r.Sent(), stallTimeout)
		}
	}
	return nil
}

// Verify fails unless the records received are those sent. Call it once the consumers have stopped.
func (r *Run) Verify() error {
	var sum int64
	for i := range r.received {
		sum += r.received[i].sum.Load()
	}
	switch {
	case r.Received() != r.Sent():
		return fmt.Errorf("%d records were sent and %d came back", r.Sent(), r.Received())
	case sum != r.sent.sum.Load():
		return fmt.Errorf("%d records came back, but not those that were sent", r.Sent())
	}
	return nil
}
