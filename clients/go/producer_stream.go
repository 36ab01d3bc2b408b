package arus

import (
	"context"
	"sync"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/wire"
)

// A request takes batches until it has this many bytes or Sends.
const (
	requestBytes = 512 << 10
	requestSends = 1024
)

// refusalLimit is how long the fallback route stays with a broker that answers every batch with "unavailable". After
// that it tries another broker, since this one might be cut off from the rest of the cluster.
const refusalLimit = time.Second

// A produceStream is one Produce call. The producer's lock guards its state.
type produceStream struct {
	*link
	route  *route
	rpc    arusv1connect.BrokerServiceProduceClientStream
	hangUp context.CancelFunc

	retired      *Error    // why it takes no more batches
	refusedSince time.Time // when the broker began to refuse batches; zero after it stores one
}

// runStream sends and receives over l until the stream ends, and returns why it did. Its writer has returned by then,
// so another stream's writer may use the same batches.
func (p *Producer) runStream(r *route, l *link) *Error {
	defer l.close()
	l.expectHeartbeats()
	l.watch()
	rpc, err := l.broker().Produce(context.Background())
	if err != nil {
		return l.explain(err)
	}
	_ = rpc.SendHeaders() // Receive tells why it failed.

	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, hangUp := context.WithCancel(p.ctx)
	defer hangUp()
	context.AfterFunc(ctx, l.close)
	s := &produceStream{link: l, route: r, rpc: rpc, hangUp: hangUp}
	if r == p.fallback {
		p.mu.Lock()
		r.stream = s
		p.mu.Unlock()
		tasks.Go(func() { l.keepBrokersFresh(func(node uint64) { p.fallbackReaches(s, node) }) })
	} else {
		// Verify the address before any queue uses the stream. If the broker is draining, it refuses the stream within
		// this round trip, before any batch has been sent on it.
		tasks.Go(func() {
			if failure := l.server.verify(ctx, l.unary()); failure != nil {
				hangUp()
				return
			}
			p.admitDirect(s)
		})
	}
	tasks.Go(func() { p.write(ctx, s) })

	for {
		res, err := rpc.Receive()
		if err != nil {
			return p.streamEnded(s, err)
		}
		p.receive(s, res)
	}
}

// streamEnded retires a stream that has ended, and returns the first reason for which it was retired.
func (p *Producer) streamEnded(s *produceStream, err error) *Error {
	p.mu.Lock()
	defer p.mu.Unlock()
	failure := s.explain(err)
	if s.retired == nil && p.ctx.Err() == nil && !failure.wantsCredentials() {
		s.server.avoid()
	}
	p.retire(s, failure)
	return s.retired
}

// retire makes a stream take no more batches, and ends it once it has none in flight.
func (p *Producer) retire(s *produceStream, why *Error) {
	if s.retired == nil {
		s.retired, s.route.stream = why, nil
		p.reroute(s.route)
	}
	if len(s.route.inFlight) == 0 {
		s.hangUp()
	}
}

// awaitWork waits until a queue is ready for r. It returns false if ctx has ended.
func (p *Producer) awaitWork(ctx context.Context, r *route) bool {
	for ctx.Err() == nil {
		p.mu.Lock()
		ready := len(r.ready) > 0
		p.mu.Unlock()
		if ready {
			return true
		}
		select {
		case <-r.sendable:
		case <-ctx.Done():
		}
	}
	return false
}

// An attempt is one Send of a batch, with what the writer needs outside the lock.
type attempt struct {
	batch                *producerBatch
	send                 *arusv1.Send
	producerID, sequence uint64
}

func (p *Producer) write(ctx context.Context, s *produceStream) {
	for p.awaitWork(ctx, s.route) {
		attempts, ok := p.take(s)
		if !ok {
			return
		}
		var req arusv1.ProduceRequest
		for _, a := range attempts {
			frame := a.batch.sealed(p.cfg.Compression)
			h := frame.Header()
			h.ProducerID, h.Sequence = a.producerID, a.sequence
			frame.SetHeader(h)
			wire.SetBatches(a.send, frame)
			req.Sends = append(req.Sends, a.send)
		}
		if len(req.Sends) > 0 && s.rpc.Send(&req) != nil {
			return
		}
	}
}

// take marks up to one request's worth of batches as in flight, and returns their attempts. It takes one batch from
// each ready queue in turn. ok is false if the stream is retired.
func (p *Producer) take(s *produceStream) (attempts []attempt, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.retired != nil {
		return nil, false
	}
	r := s.route
	for size := 0; len(r.ready) > 0 && size < requestBytes && len(attempts) < requestSends; {
		q := r.ready[0]
		r.ready = r.ready[1:]
		p.expire(q)      // The expiry timer can fire late, and the broker might not detect a duplicate that is sent after its deadline.
		q.queued = false // Cleared after expire, so that expire cannot move the queue to another route.
		b := q.next()
		if b == nil {
			continue
		}
		if b == q.open {
			q.seal()
		}
		q.number(b)
		q.sent++
		q.inFlight++
		p.lastSend++
		b.sendID, r.inFlight[p.lastSend] = p.lastSend, b
		t := q.topic
		send := &arusv1.Send{Id: b.sendID, Topic: t.name, TopicId: t.id, Partition: &q.partition, Mandatory: p.cfg.Mandatory}
		if p.transaction != nil {
			send.Transaction = p.transaction.id
		}
		// A broker with no cuts might ask for repartitioning while an earlier attempt can still store b. Without a count it cannot.
		if !b.doubt || t.hasCuts {
			send.PartitionCount = t.count
		}
		attempts = append(attempts, attempt{batch: b, send: send, producerID: q.producerID, sequence: b.sequence})
		size += batch.Overhead + b.cost
		p.schedule(q)
	}
	return attempts, true
}

// receive applies a response.
func (p *Producer) receive(s *produceStream, res *arusv1.ProduceResponse) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s.route.outage = nil
	if res.GetDraining() {
		p.retire(s, s.shuttingDown())
	}
	for _, result := range res.GetResults() {
		b := s.route.inFlight[result.GetId()]
		if b == nil {
			continue // It was abandoned.
		}
		stored, failure := outcomeOf(result)
		if failure == nil {
			b.queue.leader, s.refusedSince = stored.GetLeader(), time.Time{}
		} else {
			b.unroutable = unroutableOf(result)
			p.noteRefusal(s, b, failure)
		}
		p.answer(b, stored.GetBaseOffset(), failure)
	}
	if s.retired != nil && len(s.route.inFlight) == 0 {
		s.hangUp()
	}
}

// noteRefusal records that the broker refused b. It retires the stream if the failure shows that a new stream would do
// better.
func (p *Producer) noteRefusal(s *produceStream, b *producerBatch, failure *Error) {
	b.queue.refused = true
	switch {
	case failure.Reason == errEarlierBatchFailed && b == b.queue.batches[0]:
		p.retire(s, failure) // The broker holds back this queue's batches until an earlier batch is resent, which will never happen.
	case failure.Reason != ErrUnavailable && failure.Reason != ErrOutcomeUnknown:
	case s.refusedSince.IsZero():
		s.refusedSince = time.Now()
	case s.route == p.fallback && time.Since(s.refusedSince) > refusalLimit && p.client.addresses.hasAlternative.Load():
		s.server.avoid()
		p.retire(s, failure)
	}
}

func outcomeOf(result *arusv1.SendResult) (*arusv1.Stored, *Error) {
	if outcomes := result.GetOutcomes(); len(outcomes) == 1 {
		switch o := outcomes[0].GetResult().(type) {
		case *arusv1.Outcome_Stored:
			return o.Stored, nil
		case *arusv1.Outcome_NotStored:
			return nil, fromProto(o.NotStored)
		case *arusv1.Outcome_Unknown:
			return nil, fromProto(o.Unknown).inDoubt()
		}
	}
	return nil, ErrInternal.errorf("the broker's answer to a batch has no outcome").inDoubt()
}
