package arus

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/arusmq/arus/internal/batch"
)

// producerIDMaxIdle is how long a partition queue can be idle and keep its producer id. It is much less than the time
// after which the broker might forget the id. An idle queue has no batch with an unknown outcome, so it can safely take
// a new id.
const producerIDMaxIdle = maxDeliveryTimeout / 3

// A partitionQueue is the queue of batches for one partition. The producer's lock guards it.
//
// Batches get sequence numbers under the queue's own producer id, and are sent in order. At most batch.MaxInFlight are
// sent, counting from the oldest that is not stored, because the broker detects duplicates among only that many. An
// attempt is one send of a batch, and a round is one pass of attempts from the oldest batch on. After any failure the
// queue halts: it sends nothing until all its attempts have ended. The oldest batch's error then decides whether a new
// round begins.
//
// All of a queue's attempts in flight use the same route, since two streams could reorder its batches.
type partitionQueue struct {
	topic     *topic
	partition int32

	batches  []*producerBatch // oldest first
	open     *producerBatch   // the newest batch, while it still takes records
	lastSize int              // of the batch sealed last

	producerID uint64 // 0 until a batch needs one
	sequence   uint64 // the sequence number for the next batch
	unanswered bool   // an attempt under this id had an unknown outcome, so it might still reach the broker
	sent       int    // how many batches this round has sent
	inFlight   int    // how many attempts await an answer
	halted     bool   // an attempt failed, and the next round has not begun

	leader  uint64 // the partition's last known leader; with 0 it uses the fallback route
	route   *route // the route of its latest attempts; nil before the first
	queued  bool   // it is in that route's ready list
	refused bool   // a broker has refused a batch of this producer id

	idleSince time.Time // when it last ran out of batches

	pause  backoff
	retry  *time.Timer // begins the next round
	expiry *time.Timer // fires no later than the oldest batch's deadline
}

// fits reports whether the queue has an open batch with room for a record.
func (q *partitionQueue) fits(size int) bool {
	return q.open != nil && q.open.builder.Size()+size <= batchBytes && q.open.count < batch.MaxRecords
}

// seal makes the open batch take no more records.
func (q *partitionQueue) seal() {
	if q.open != nil {
		q.lastSize, q.open = q.open.builder.Size(), nil
	}
}

// inDoubt reports whether any of the queue's batches is stored, or might be.
func (q *partitionQueue) inDoubt() bool {
	sent := q.batches[:min(len(q.batches), batch.MaxInFlight)]
	return slices.ContainsFunc(sent, func(b *producerBatch) bool { return b.doubt || b.stored })
}

// next returns the batch that the queue is allowed to send now, or nil.
func (q *partitionQueue) next() *producerBatch {
	for q.sent < len(q.batches) && q.batches[q.sent].stored {
		q.sent++
	}
	if q.halted || q.sent >= min(len(q.batches), batch.MaxInFlight) || q.topic.stale && !q.inDoubt() {
		return nil
	}
	if b := q.batches[q.sent]; b != q.open || q.inFlight == 0 {
		return b
	}
	return nil // The open batch keeps filling while earlier ones are in flight.
}

// number gives b its sequence number, unless b has one from an earlier attempt.
func (q *partitionQueue) number(b *producerBatch) {
	for q.producerID == 0 {
		q.producerID = rand.Uint64()
	}
	if !b.numbered {
		b.sequence, b.numbered = q.sequence, true
		q.sequence++
	}
}

// renumber starts over under a new producer id. The caller must know that the oldest batch, if any, is not stored,
// which means that no later one is either.
func (q *partitionQueue) renumber() {
	q.producerID, q.sequence, q.sent, q.halted, q.refused = 0, 0, 0, false, false
	q.unanswered = false
	for _, b := range q.batches {
		b.numbered, b.doubt = false, false
	}
}

func (p *Producer) openBatch(q *partitionQueue, number uint64, deadline time.Time) {
	q.seal()
	b := &producerBatch{queue: q, number: number, deadline: deadline}
	b.builder.Reset(newBuffer(q.lastSize))
	p.retain(b)
	q.batches, q.open = append(q.batches, b), b
	if len(q.batches) == 1 {
		if time.Since(q.idleSince) > producerIDMaxIdle {
			q.renumber()
		}
		p.active[q] = struct{}{}
		p.watch(q)
	}
	p.schedule(q)
}

// schedule adds the queue to the ready list of its best route, if it has something to send. A queue that should change
// routes waits until it has nothing in flight, and its last answer schedules it again.
func (p *Producer) schedule(q *partitionQueue) {
	if q.queued || q.next() == nil {
		return
	}
	r := p.routeTo(q.leader)
	if r != q.route {
		if q.inFlight > 0 {
			return
		}
		// A stream that refused a batch holds back that producer id's later batches until the refused batch is resent
		// on that stream. The resend might never come, since another route might have stored the batch meanwhile. So
		// the queue takes a new id.
		if q.refused && !q.batches[0].numbered {
			q.renumber()
		}
	}
	q.route, q.queued = r, true
	r.ready = append(r.ready, q)
	r.sendable.raise()
}

// answer records the result of b's attempt. If failure is nil, b is stored at the offset base.
func (p *Producer) answer(b *producerBatch, base int64, failure *Error) {
	q := b.queue
	delete(q.route.inFlight, b.sendID)
	q.inFlight--
	b.sendID, b.stored, b.base, b.err = 0, failure == nil, base, failure
	if b.stored {
		recycle(b.frame)
		b.frame, q.pause = nil, backoff{}
	} else {
		b.doubt, q.halted = b.doubt || failure.OutcomeUnknown, true
		q.unanswered = q.unanswered || failure.OutcomeUnknown
		q.leader = 0 // The leader might be down, or cut off from the other brokers.
	}
	for len(q.batches) > 0 && q.batches[0].stored {
		p.finishOldest(q)
	}
	if q.halted && q.inFlight == 0 {
		p.recover(q)
	}
	p.schedule(q)
	p.repartitionIfReady(q.topic)
}

func (p *Producer) finishOldest(q *partitionQueue) {
	p.finish(q.batches[0])
	q.batches[0] = nil
	q.batches, q.sent = q.batches[1:], max(q.sent-1, 0)
	if len(q.batches) == 0 {
		q.idleSince = time.Now()
		delete(p.active, q)
		q.expiry.Stop()
	}
}

// recover decides what a halted queue does next, from its oldest batch's failure. The later batches failed only because
// that one did.
func (p *Producer) recover(q *partitionQueue) {
	b := q.batches[0]
	switch reason := b.err.Reason; {
	case b.err.Retryable || b.err.OutcomeUnknown:
		p.warnIfFull(q.topic, b.err)
		p.retryLater(q)
	case reason == errStalePartitionCount, reason == ErrRecordTooLarge && b.count > 1 && !b.doubt:
		q.renumber()
		p.markStale(q.topic)
	case reason == ErrTopicNotFound:
		p.forget(q.topic, b.err)
	case reason == ErrUnroutable:
		p.dropUnroutable(q)
	case b.doubt:
		p.abandon(q, b.err)
	case reason == errBatchMalformed && b.hasKeyless:
		p.dropKeyless(q)
	case (reason == errUnknownProducer || reason == errSequenceGap) && b.sequence > 0:
		q.renumber() // The broker has forgotten the producer.
	default:
		p.finishOldest(q)
		q.renumber()
	}
}

// dropKeyless handles a queue whose oldest batch was refused because its topic has become compacted. If the batch has
// records with keys too, repartitioning separates them from the others.
func (p *Producer) dropKeyless(q *partitionQueue) {
	if b := q.batches[0]; b.hasKeyed {
		p.markStale(q.topic)
	} else {
		b.err = q.topic.refuseKeyless()
		p.finishOldest(q)
	}
	q.renumber()
}

// retryLater begins a new round, with the same sequences, after a backoff.
func (p *Producer) retryLater(q *partitionQueue) {
	var timer *time.Timer
	timer = time.AfterFunc(q.pause.next(), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if q.retry == timer {
			q.retry, q.sent, q.halted = nil, 0, false
			p.schedule(q)
		}
	})
	q.retry = timer
}

// watch sets the queue's timer to its oldest batch's deadline.
func (p *Producer) watch(q *partitionQueue) {
	wait := time.Until(q.batches[0].deadline)
	if q.expiry != nil {
		q.expiry.Reset(wait)
		return
	}
	q.expiry = time.AfterFunc(wait, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.expire(q)
		if len(q.batches) > 0 {
			p.watch(q)
		}
	})
}

// expire fails all the queue's batches if the oldest has run out of time.
func (p *Producer) expire(q *partitionQueue) {
	if len(q.batches) == 0 || time.Now().Before(q.batches[0].deadline) {
		return
	}
	cause := cmp.Or(p.outageOf(q), q.batches[0].err, ErrUnavailable.errorf("the broker has not answered"))
	late := ErrDeliveryTimeout.errorf("partition %d of the topic %q confirmed nothing for %v: %s",
		q.partition, q.topic.name, p.cfg.DeliveryTimeout, cause.Message)
	if cause.wantsRoom() || cause.Reason == ErrOverloaded {
		late.cause = cause.Reason // A program that sheds load needs to know that the broker had no room.
	}
	p.abandon(q, late)
	p.repartitionIfReady(q.topic)
}

// outageOf returns why the queue's route has no stream, or nil if it has one.
func (p *Producer) outageOf(q *partitionQueue) *Error { return cmp.Or(q.route, p.fallback).outage }

// abandon fails all the queue's batches with why. The later batches fail too, because storing them without the oldest
// would break their order.
func (p *Producer) abandon(q *partitionQueue, why *Error) {
	doubtful := why.inDoubt()
	for _, b := range q.batches {
		if b.sendID != 0 {
			delete(q.route.inFlight, b.sendID)
		}
		b.err = why
		if b.doubt || b.sendID != 0 {
			b.err = doubtful
		}
		p.finish(b)
	}
	p.empty(q)
}

// empty forgets the queue's batches. Its next batch takes a new producer id.
func (p *Producer) empty(q *partitionQueue) {
	if q.expiry != nil {
		q.expiry.Stop()
	}
	q.batches, q.open, q.inFlight, q.retry = nil, nil, 0, nil
	q.pause.reset()
	q.renumber()
	delete(p.active, q)
}
