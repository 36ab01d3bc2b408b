package arus

import (
	"fmt"
	"sync"
	"time"

	"github.com/arusmq/arus/internal/batch"
)

const (
	// batchBytes is the size at which a batch is full.
	batchBytes = 512 << 10

	// The bytes that a batch, a recordInfo and an open span count for in the buffer, besides the records' own bytes.
	batchCost = 512
	noteCost  = 16
	spanCost  = 1024
)

// A producerBatch is a batch on its way from Send to its callbacks.
type outgoing struct {
	lane     *lane
	number   uint64 // orders it against flushes
	deadline time.Time
	count    int
	notes    []note
	cost     int // its share of the buffer

	// While the batch is in flight, only the stream's writer touches these two.
	builder batch.Builder
	frame   batch.Frame // nil until the builder has been sealed

	sequence uint64
	numbered bool   // sequence has been assigned
	sendID   uint64 // not 0 while it is in flight
	doubt    bool   // an attempt may have stored it
	stored   bool
	base     int64  // its offset, once stored
	err      *Error // why the last attempt failed, and in the end why the batch failed

	culprits []int32  // the indexes of the records that the last attempt found unroutable
	sifted   *sifting // nil unless unroutable records were taken out
}

// A recordInfo is what a batch must remember about one record. Most records need none.
type note struct {
	place   int32
	pinned  bool // the caller chose the partition
	traced  bool // done ends a span
	unheard bool // done only ends the span, so Flush must report a failure
	done    Callback
}

// reported returns 1 if the caller learns the record's result from done, and otherwise 0.
func (n note) heard() int {
	if n.unheard {
		return 0
	}
	return 1
}

// fullBuffers recycles the buffers of busy partitions, which saves growing one per batch.
var fullBuffers = sync.Pool{New: func() any { return new([batch.Overhead + batchBytes]byte) }}

// newBuffer returns a buffer for a batch that follows one of the given size.
func newBuffer(previous int) []byte {
	if previous >= batchBytes/4 {
		return fullBuffers.Get().(*[batch.Overhead + batchBytes]byte)[:0]
	}
	return make([]byte, 0, batch.Overhead+previous+previous/4)
}

func recycle(buf []byte) {
	if cap(buf) == batch.Overhead+batchBytes {
		fullBuffers.Put((*[batch.Overhead + batchBytes]byte)(buf[:cap(buf)]))
	}
}

// sealed returns the batch's frame, which it makes the first time.
func (b *outgoing) sealed(compression Compression) batch.Frame {
	if b.frame == nil {
		b.frame = b.builder.Frame(batch.Header{Compression: batch.Compression(compression)})
	}
	return b.frame
}

// track counts the record that was just added, keeps n if it is needed, and returns the cost of that in the buffer.
func (b *outgoing) note(n note) int {
	b.count++
	if !n.pinned && n.done == nil {
		return 0
	}
	n.place = int32(b.count - 1)
	b.notes = append(b.notes, n)
	if n.traced {
		return noteCost + spanCost
	}
	return noteCost
}

// callBack runs the batch's callbacks, and returns the failures of the records that had none.
func (b *outgoing) callBack() (u unheard) {
	receipt := Receipt{Topic: b.lane.topic.name, Partition: b.lane.partition}
	sent, sifted := b.count, b.sifted.removed() // after the loop, these count only records with no callback
	for _, n := range b.notes {
		if n.done == nil {
			continue
		}
		receipt.Offset = -1
		switch place, kept := b.sifted.placeOf(n.place); {
		case !kept:
			sifted -= n.heard()
			n.done(receipt, b.sifted.why)
		case b.stored:
			receipt.Offset = b.base + int64(place)
			n.done(receipt, nil)
		default:
			sent -= n.heard()
			n.done(receipt, b.err)
		}
	}
	if !b.stored {
		u.add(sent, b.err)
	}
	if sifted > 0 {
		u.add(sifted, b.sifted.why)
	}
	return u
}

// finish queues the callbacks of a batch that is stored or has failed.
func (p *Producer) finish(b *outgoing) {
	p.finished = append(p.finished, b)
	p.settled.raise()
}

// runCallbacks runs callbacks outside the lock, until the producer has stopped and none is left.
func (p *Producer) runCallbacks() {
	defer close(p.stopped)
	for range p.settled {
		p.mu.Lock()
		finished := p.finished
		p.finished = nil
		p.mu.Unlock()
		for _, b := range finished {
			failed := b.callBack()
			p.mu.Lock()
			p.unheard.add(failed.count, failed.err)
			p.release(b)
			p.mu.Unlock()
		}
	}
}

// retain counts a new batch against the buffer, and the flushes that cover it.
func (p *Producer) retain(b *outgoing) {
	p.batches++
	p.charge(b, batchCost)
	for _, f := range p.flushes {
		if b.number <= f.last {
			f.remaining++
		}
	}
}

func (p *Producer) charge(b *outgoing, cost int) {
	b.cost += cost
	p.buffered += cost
}

// release undoes retain and every charge.
func (p *Producer) release(b *outgoing) {
	p.batches--
	p.buffered -= b.cost
	p.wakeSenders()
	for _, f := range p.flushes {
		if b.number <= f.last {
			f.remaining--
			if f.remaining == 0 {
				close(f.done)
			}
		}
	}
}

// unreported sums up the failed records that had no callback, for Flush or Close to report.
type unheard struct {
	count int
	err   *Error // the first, or the first of unknown outcome
}

func (u *unheard) add(count int, err *Error) {
	if count > 0 && (u.err == nil || err.OutcomeUnknown && !u.err.OutcomeUnknown) {
		u.err = err
	}
	u.count += count
}

func (u *unheard) take() error {
	defer func() { *u = unheard{} }()
	switch u.count {
	case 0:
		return nil
	case 1:
		return fmt.Errorf("a record failed: %w", u.err)
	}
	return fmt.Errorf("%d records failed: %w", u.count, u.err)
}
