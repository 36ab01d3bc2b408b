package arus

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/arusmq/arus/internal/batch"
)

// producerIDMaxIdle is how long a partition queue may be idle and keep its producer id. It is much less than the time
// after which the broker may forget the id. An idle queue has no batch in doubt, so it can safely take a new id.
const producerIDRest = maxDeliveryTimeout / 3

// A partitionQueue is the queue of batches for one partition. The producer's lock guards it.
//
// Batches are numbered under the queue's own producer id and sent in order. At most batch.MaxInFlight are sent,
// counting from the oldest that is not stored, because the broker detects duplicates among only that many. After any
// failure the queue sends nothing until all its attempts have ended, and then the oldest batch's error decides what
// happens.
//
// All its attempts in flight are on one route, since two streams could overtake each other.
type lane struct {
	topic     *topic
	partition int32

	batches  []*outgoing // oldest first
	open     *outgoing   // the last of them, while it takes records
	lastSize int         // of the batch sealed last

	producerID uint64 // 0 until a batch needs one
	sequence   uint64 // the next to be taken
	unanswered bool   // an attempt under this id ended unknown, so a copy may yet arrive
	sent       int    // how many of batches this round has sent
	inFlight   int    // how many of those are unanswered
	halted     bool   // one failed, and the next round has not begun

	leader  uint64 // the partition's last known leader; with 0 it uses the fallback route
	route   *route // of its latest attempts; nil before the first
	queued  bool   // it is in that route's ready list
	refused bool   // a broker has refused a batch of this producer id

	idleSince time.Time // when it last ran out of batches

	pause  backoff
	retry  *time.Timer // begins the next round
	expiry *time.Timer // fires no later than the oldest batch's deadline
}

// fits reports whether the lane has an open batch with room for a record.
func (l *lane) fits(size int) bool {
	return l.open != nil && l.open.builder.Size()+size <= batchBytes && l.open.count < batch.MaxRecords
}

// seal makes the open batch take no more records.
func (l *lane) seal() {
	if l.open != nil {
		l.lastSize, l.open = l.open.builder.Size(), nil
	}
}

// inDoubt reports whether any of the queue's batches is or may be stored.
func (l *lane) inDoubt() bool {
	sent := l.batches[:min(len(l.batches), batch.MaxInFlight)]
	return slices.ContainsFunc(sent, func(b *outgoing) bool { return b.doubt || b.stored })
}

// next returns the batch that the queue may send now, if any.
func (l *lane) next() *outgoing {
	for l.sent < len(l.batches) && l.batches[l.sent].stored {
		l.sent++
	}
	if l.halted || l.sent >= min(len(l.batches), batch.MaxInFlight) || l.topic.stale && !l.inDoubt() {
		return nil
	}
	if b := l.batches[l.sent]; b != l.open || l.inFlight == 0 {
		return b
	}
	return nil // The open batch keeps filling while earlier ones are in flight.
}

// number gives b its sequence, unless an earlier attempt did.
func (l *lane) number(b *outgoing) {
	for l.producerID == 0 {
		l.producerID = rand.Uint64()
	}
	if !b.numbered {
		b.sequence, b.numbered = l.sequence, true
		l.sequence++
	}
}

// renumber starts over under a new producer id. The caller must know that the oldest batch, if any, is not stored,
// which means that no later one is either.
func (l *lane) renumber() {
	l.producerID, l.sequence, l.sent, l.halted, l.refused = 0, 0, 0, false, false
	l.unanswered = false
	for _, b := range l.batches {
		b.numbered, b.doubt = false, false
	}
}

func (p *Producer) openBatch(l *lane, number uint64, deadline time.Time) {
	l.seal()
	b := &outgoing{lane: l, number: number, deadline: deadline}
	b.builder.Reset(newBuffer(l.lastSize))
	p.retain(b)
	l.batches, l.open = append(l.batches, b), b
	if len(l.batches) == 1 {
		if time.Since(l.idleSince) > producerIDRest {
			l.renumber()
		}
		p.active[l] = struct{}{}
		p.watch(l)
	}
	p.schedule(l)
}

// schedule adds the queue to the ready list of its best route, if it has something to send. A queue that should change
// routes waits until it has nothing in flight, and its last answer schedules it again.
func (p *Producer) schedule(l *lane) {
	if l.queued || l.next() == nil {
		return
	}
	r := p.routeTo(l.leader)
	if r != l.route {
		if l.inFlight > 0 {
			return
		}
		// A stream that refused a batch holds back that producer id's later batches until the refused one is resent on
		// it. That may never happen, since another route may have stored it meanwhile. So the queue takes a new id.
		if l.refused && !l.batches[0].numbered {
			l.renumber()
		}
	}
	l.route, l.queued = r, true
	r.ready = append(r.ready, l)
	r.sendable.raise()
}

// answer ends b's attempt: it is stored at base, or else failure says why not.
func (p *Producer) answer(b *outgoing, base int64, failure *Error) {
	l := b.lane
	delete(l.route.inFlight, b.sendID)
	l.inFlight--
	b.sendID, b.stored, b.base, b.err = 0, failure == nil, base, failure
	if b.stored {
		recycle(b.frame)
		b.frame, l.pause = nil, backoff{}
	} else {
		b.doubt, l.halted = b.doubt || failure.OutcomeUnknown, true
		l.unanswered = l.unanswered || failure.OutcomeUnknown
		l.leader = 0 // It may be gone, or cut off from the others.
	}
	for len(l.batches) > 0 && l.batches[0].stored {
		p.finishOldest(l)
	}
	if l.halted && l.inFlight == 0 {
		p.recover(l)
	}
	p.schedule(l)
	p.replaceIfSettled(l.topic)
}

func (p *Producer) finishOldest(l *lane) {
	p.finish(l.batches[0])
	l.batches[0] = nil
	l.batches, l.sent = l.batches[1:], max(l.sent-1, 0)
	if len(l.batches) == 0 {
		l.idleSince = time.Now()
		delete(p.active, l)
		l.expiry.Stop()
	}
}

// recover decides what a halted queue does next, from its oldest batch's failure. The later batches failed only because
// that one did.
func (p *Producer) recover(l *lane) {
	b := l.batches[0]
	switch reason := b.err.Reason; {
	case b.err.Retryable || b.err.OutcomeUnknown:
		p.warnIfFull(l.topic, b.err)
		p.retryLater(l)
	case reason == errStalePartitionCount, reason == ErrRecordTooLarge && b.count > 1 && !b.doubt:
		l.renumber()
		p.markStale(l.topic)
	case reason == ErrTopicNotFound:
		p.forget(l.topic, b.err)
	case reason == ErrUnroutable:
		p.dropUnroutable(l)
	case b.doubt:
		p.abandon(l, b.err)
	case (reason == errUnknownProducer || reason == errSequenceGap) && b.sequence > 0:
		l.renumber() // The broker has forgotten the producer.
	default:
		p.finishOldest(l)
		l.renumber()
	}
}

// retryLater begins a new round, with the same sequences, after a backoff.
func (p *Producer) retryLater(l *lane) {
	var timer *time.Timer
	timer = time.AfterFunc(l.pause.next(), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if l.retry == timer {
			l.retry, l.sent, l.halted = nil, 0, false
			p.schedule(l)
		}
	})
	l.retry = timer
}

// watch sets the queue's timer to its oldest batch's deadline.
func (p *Producer) watch(l *lane) {
	wait := time.Until(l.batches[0].deadline)
	if l.expiry != nil {
		l.expiry.Reset(wait)
		return
	}
	l.expiry = time.AfterFunc(wait, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.expire(l)
		if len(l.batches) > 0 {
			p.watch(l)
		}
	})
}

// expire fails all the queue's batches if the oldest has run out of time.
func (p *Producer) expire(l *lane) {
	if len(l.batches) == 0 || time.Now().Before(l.batches[0].deadline) {
		return
	}
	cause := cmp.Or(p.outageOf(l), l.batches[0].err, ErrUnavailable.errorf("the broker has not answered"))
	late := ErrDeliveryTimeout.errorf("partition %d of the topic %q confirmed nothing for %v: %s",
		l.partition, l.topic.name, p.cfg.DeliveryTimeout, cause.Message)
	if cause.wantsRoom() || cause.Reason == ErrOverloaded {
		late.cause = cause.Reason // A program that sheds load wants to know.
	}
	p.abandon(l, late)
	p.replaceIfSettled(l.topic)
}

// outageOf returns why the queue's route has no stream, or nil if it has one.
func (p *Producer) outageOf(l *lane) *Error { return cmp.Or(l.route, p.fallback).outage }

// abandon fails all the queue's batches, since none may overtake the oldest.
func (p *Producer) abandon(l *lane, why *Error) {
	doubtful := why.inDoubt()
	for _, b := range l.batches {
		if b.sendID != 0 {
			delete(l.route.inFlight, b.sendID)
		}
		b.err = why
		if b.doubt || b.sendID != 0 {
			b.err = doubtful
		}
		p.finish(b)
	}
	p.empty(l)
}

// empty forgets the queue's batches. Its next batch takes a new producer id.
func (p *Producer) empty(l *lane) {
	if l.expiry != nil {
		l.expiry.Stop()
	}
	l.batches, l.open, l.inFlight, l.retry = nil, nil, 0, nil
	l.pause.reset()
	l.renumber()
	delete(p.active, l)
}
