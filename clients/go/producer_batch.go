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

	// The overhead, in bytes, that is charged to the buffer for a batch, for a recordInfo and for an open tracing span.
	batchCost = 512
	infoCost  = 16
	spanCost  = 1024
)

// A producerBatch is a batch on its way from Send to its callbacks.
type producerBatch struct {
	queue    *partitionQueue
	number   uint64 // a flush waits for the batches up to some number
	deadline time.Time
	count    int
	infos    []recordInfo
	cost     int // the bytes that it is charged in the producer's buffer

	hasKeyed, hasKeyless bool // whether a record with a key was added, and one without

	// While the batch is in flight, only the stream's writer touches these two.
	builder batch.Builder
	frame   batch.Frame // nil until the builder has been sealed

	sequence uint64
	numbered bool   // sequence has been assigned
	sendID   uint64 // not 0 while it is in flight
	doubt    bool   // it is in doubt: an earlier attempt might have stored it
	stored   bool
	base     int64  // its offset, once stored
	err      *Error // why the last attempt failed, and in the end why the batch failed

	unroutable []int32  // the indexes of the records that the last attempt found unroutable
	pruned     *pruning // nil unless unroutable records were taken out
}

// A recordInfo is what a batch must remember about one record. Most records need none.
type recordInfo struct {
	index      int32
	pinned     bool // the caller chose the partition
	traced     bool // done ends a span
	unreported bool // done only ends the span, so Flush must report a failure
	done       Callback
}

// reported returns 1 if the caller learns the record's result from done, and otherwise 0.
func (n recordInfo) reported() int {
	if n.unreported {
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
func (b *producerBatch) sealed(compression Compression) batch.Frame {
	if b.frame == nil {
		b.frame = b.builder.Frame(batch.Header{Compression: batch.Compression(compression)})
	}
	return b.frame
}

// noteKey notes the key of the record that was just added.
func (b *producerBatch) noteKey(key []byte) {
	if key == nil {
		b.hasKeyless = true
	} else {
		b.hasKeyed = true
	}
}

// track counts the record that was just added, and keeps n if the record has a callback or is pinned. It returns the
// bytes to charge to the buffer for keeping n.
func (b *producerBatch) track(n recordInfo) int {
	b.count++
	if !n.pinned && n.done == nil {
		return 0
	}
	n.index = int32(b.count - 1)
	b.infos = append(b.infos, n)
	if n.traced {
		return infoCost + spanCost
	}
	return infoCost
}

// callBack runs the batch's callbacks, and returns the failures of the records that had none.
func (b *producerBatch) callBack() (u unreported) {
	receipt := Receipt{Topic: b.queue.topic.name, Partition: b.queue.partition}
	sent, pruned := b.count, b.pruned.removed() // after the loop, these count only records with no callback
	for _, n := range b.infos {
		if n.done == nil {
			continue
		}
		receipt.Offset = -1
		switch index, kept := b.pruned.indexOf(n.index); {
		case !kept:
			pruned -= n.reported()
			n.done(receipt, b.pruned.why)
		case b.stored:
			receipt.Offset = b.base + int64(index)
			n.done(receipt, nil)
		default:
			sent -= n.reported()
			n.done(receipt, b.err)
		}
	}
	if !b.stored {
		u.add(sent, b.err)
	}
	if pruned > 0 {
		u.add(pruned, b.pruned.why)
	}
	return u
}

// finish queues the callbacks of a batch that is stored or has failed.
func (p *Producer) finish(b *producerBatch) {
	if p.transaction != nil {
		p.transaction.noteFinished(b)
	}
	p.finished = append(p.finished, b)
	p.callbacksDue.raise()
}

// runCallbacks runs callbacks outside the lock, until the producer has stopped and none is left.
func (p *Producer) runCallbacks() {
	defer close(p.stopped)
	for range p.callbacksDue {
		p.mu.Lock()
		finished := p.finished
		p.finished = nil
		p.mu.Unlock()
		for _, b := range finished {
			failed := b.callBack()
			p.mu.Lock()
			p.unreported.add(failed.count, failed.err)
			p.release(b)
			p.mu.Unlock()
		}
	}
}

// retain charges a new batch's overhead to the buffer, and makes the flushes that cover its number wait for it.
func (p *Producer) retain(b *producerBatch) {
	p.batches++
	p.charge(b, batchCost)
	for _, f := range p.flushes {
		if b.number <= f.last {
			f.remaining++
		}
	}
}

func (p *Producer) charge(b *producerBatch, cost int) {
	b.cost += cost
	p.buffered += cost
}

// release undoes retain and every charge.
func (p *Producer) release(b *producerBatch) {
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
type unreported struct {
	count int
	err   *Error // the first error of unknown outcome, or else the first error
}

func (u *unreported) add(count int, err *Error) {
	if count > 0 && (u.err == nil || err.OutcomeUnknown && !u.err.OutcomeUnknown) {
		u.err = err
	}
	u.count += count
}

func (u *unreported) take() error {
	defer func() { *u = unreported{} }()
	switch u.count {
	case 0:
		return nil
	case 1:
		return fmt.Errorf("a record failed: %w", u.err)
	}
	return fmt.Errorf("%d records failed: %w", u.count, u.err)
}
