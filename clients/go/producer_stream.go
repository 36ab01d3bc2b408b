package arus

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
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

// run keeps a stream open while there is something to send, and fails what is
// left when the producer stops.
func (p *Producer) run() {
	var pause backoff
	for p.awaitWork(p.ctx) {
		opened := time.Now()
		failure := p.runStream()
		if p.ctx.Err() != nil {
			break
		}
		p.streamEnded(failure)
		pause.resetAfter(opened)
		pause.wait(p.ctx)
	}
	p.refuseSends(context.Cause(p.ctx))
	p.helpers.Wait()

	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.active {
		p.abandon(l, ErrClosed.errorf("the producer was closed before the broker confirmed the record"))
	}
	close(p.settled)
}

// awaitWork waits until a lane is ready, and reports whether ctx still lives.
func (p *Producer) awaitWork(ctx context.Context) bool {
	for ctx.Err() == nil {
		p.mu.Lock()
		ready := len(p.ready) > 0
		p.mu.Unlock()
		if ready {
			return true
		}
		select {
		case <-p.sendable:
		case <-ctx.Done():
		}
	}
	return false
}

// streamEnded ends the attempts that will now get no answer.
func (p *Producer) streamEnded(failure *Error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.active) == 0 {
		for _, l := range p.ready {
			l.queued = false
		}
		p.ready, p.outage = nil, nil // The next record opens the next stream.
		return
	}
	if p.outage == nil {
		p.client.log.Warn("the producer is reconnecting", "error", failure)
	}
	p.outage = failure
	unknown := failure.inDoubt()
	for _, b := range p.inFlight {
		p.answer(b, 0, unknown)
	}
}

// A produceStream is one Produce call.
type produceStream struct {
	*link
	rpc      arusv1connect.BrokerServiceProduceClientStream
	draining atomic.Bool // the broker takes no more
}

// runStream connects, and sends and receives until the stream ends. Its writer
// has returned by then, so the next stream may touch the same batches.
func (p *Producer) runStream() *Error {
	s := &produceStream{}
	err := p.client.try(p.ctx, 0, func(server *server) (failure *Error) {
		s.link, failure = server.dial(p.ctx)
		return failure
	})
	if err != nil {
		failure, _ := errors.AsType[*Error](err) // Any other means that the producer has stopped.
		return failure
	}
	defer s.server.avoid()
	if s.rpc, err = s.broker().Produce(context.Background()); err != nil {
		s.close()
		return s.explain(err)
	}
	_ = s.rpc.SendHeaders() // Receive tells why it failed.

	var writer sync.WaitGroup
	defer writer.Wait()
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	context.AfterFunc(ctx, s.close)
	writer.Go(func() { p.write(ctx, s) })
	for {
		res, err := s.rpc.Receive()
		if err != nil {
			return s.explain(err)
		}
		if failure := p.receive(s, res); failure != nil {
			return failure
		}
	}
}

// An attempt is one Send of a batch, with what the writer needs outside the lock.
type attempt struct {
	batch                *outgoing
	send                 *arusv1.Send
	producerID, sequence uint64
}

func (p *Producer) write(ctx context.Context, s *produceStream) {
	for p.awaitWork(ctx) && !s.draining.Load() {
		var req arusv1.ProduceRequest
		for _, a := range p.take() {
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

// take puts a request's worth of batches in flight, one from each ready lane in turn.
func (p *Producer) take() (attempts []attempt) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for size := 0; len(p.ready) > 0 && size < requestBytes && len(attempts) < requestSends; {
		l := p.ready[0]
		p.ready, l.queued = p.ready[1:], false
		p.expire(l) // A timer can be late, and a late repeat might not be known as one.
		b := l.next()
		if b == nil {
			continue
		}
		if b == l.open {
			l.seal()
		}
		l.number(b)
		l.sent++
		l.inFlight++
		p.lastSend++
		b.sendID, p.inFlight[p.lastSend] = p.lastSend, b
		t := l.topic
		send := &arusv1.Send{Id: b.sendID, Topic: t.name, TopicId: t.id, Partition: &l.partition, PartitionCount: t.count}
		attempts = append(attempts, attempt{batch: b, send: send, producerID: l.producerID, sequence: b.sequence})
		size += batch.Overhead + b.cost
		p.schedule(l)
	}
	return attempts
}

// receive applies a response, and returns why the stream should end, if it should.
func (p *Producer) receive(s *produceStream, res *arusv1.ProduceResponse) (end *Error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.outage = nil
	for _, result := range res.GetResults() {
		b := p.inFlight[result.GetId()]
		if b == nil {
			continue // It was abandoned.
		}
		base, failure := outcomeOf(result)
		if failure != nil && failure.Reason == errEarlierBatchFailed && b == b.lane.batches[0] {
			end = failure // The stream waits for a batch that will never be sent again.
		}
		p.answer(b, base, failure)
	}
	if res.GetDraining() {
		s.draining.Store(true)
	}
	if s.draining.Load() && len(p.inFlight) == 0 {
		return s.shuttingDown()
	}
	return end
}

func outcomeOf(result *arusv1.SendResult) (base int64, failure *Error) {
	if outcomes := result.GetOutcomes(); len(outcomes) == 1 {
		switch o := outcomes[0].GetResult().(type) {
		case *arusv1.Outcome_Stored:
			return o.Stored.GetBaseOffset(), nil
		case *arusv1.Outcome_NotStored:
			return 0, fromProto(o.NotStored)
		case *arusv1.Outcome_Unknown:
			return 0, fromProto(o.Unknown).inDoubt()
		}
	}
	return 0, ErrInternal.errorf("the broker's answer to a batch has no outcome").inDoubt()
}
