package arus

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

// A route carries batches to the brokers, over one stream after another. The fallback route goes to any of the client's
// addresses, and the broker there forwards batches for partitions that it does not lead. A direct route goes to one
// leader. It is only an optimisation, so no queue waits for it to open. The producer's lock guards routes.
type route struct {
	node     uint64         // the broker that it reaches; for the fallback, 0 until a stream has found out
	stream   *produceStream // nil unless one takes batches
	sendable signal         // raised when a queue is added to ready

	ready    []*partitionQueue         // those that may have a batch to send, in turn
	inFlight map[uint64]*producerBatch // by the id of its Send
	outage   *Error                    // why the fallback has no stream

	running bool    // a goroutine is connecting, streaming or pausing for a direct route
	pause   backoff // used only by that goroutine
}

func newRoute(node uint64) *route {
	return &route{node: node, sendable: newSignal(), inFlight: map[uint64]*producerBatch{}}
}

// routeTo returns the best route to a leader that is open now, and starts to open a direct one if there is none.
func (p *Producer) routeTo(leader uint64) *route {
	if leader == 0 || leader == p.fallback.node {
		return p.fallback
	}
	r := p.direct[leader]
	switch {
	case r != nil && r.stream != nil:
		return r
	case r != nil && r.running, p.ctx.Err() != nil:
	case p.fallback.node == 0: // It may turn out to reach that very broker.
	default:
		p.openDirect(leader)
	}
	return p.fallback
}

// openDirect runs one stream to a leader, if the client can reach it. Once that
// has ended, and a backoff has passed, the next batch for the leader opens another.
func (p *Producer) openDirect(leader uint64) {
	server := p.client.addresses.of(leader)
	if server == nil {
		return
	}
	r := p.direct[leader]
	if r == nil {
		r = newRoute(leader)
		p.direct[leader] = r
	}
	r.running = true
	p.helpers.Go(func() {
		l, failure := server.dial(p.ctx)
		opened := time.Now()
		if failure == nil {
			failure = p.runStream(r, l)
		}
		if p.ctx.Err() != nil {
			return
		}
		p.client.log.Debug("the producer has no direct stream to a leader", "broker", leader, "error", failure)
		p.mu.Lock()
		p.failInFlight(r, failure)
		p.mu.Unlock()

		r.pause.resetAfter(opened, failure)
		r.pause.wait(p.ctx)
		p.mu.Lock()
		defer p.mu.Unlock()
		r.running = false
	})
}

// run keeps the fallback open while it has something to send, and fails what is
// left when the producer stops.
func (p *Producer) run() {
	r := p.fallback
	for p.awaitWork(p.ctx, r) {
		l, failure := p.dialAny()
		opened := time.Now()
		if l != nil {
			failure = p.runStream(r, l)
		}
		if p.ctx.Err() != nil {
			break
		}
		if p.fallbackEnded(failure) {
			r.pause.waitAfter(p.ctx, opened, failure)
		} else {
			r.pause.reset() // The next record opens the next stream.
		}
	}
	p.refuseSends(context.Cause(p.ctx)) // It takes the lock, so no helper starts after it.
	p.helpers.Wait()

	p.mu.Lock()
	defer p.mu.Unlock()
	for q := range p.active {
		p.abandon(q, ErrClosed.errorf("the producer was closed before the broker confirmed the record"))
	}
	close(p.callbacksDue)
}

// dialAny connects to the first address that accepts a connection.
func (p *Producer) dialAny() (l *link, failure *Error) {
	err := p.client.try(p.ctx, 0, func(server *server) *Error {
		l, failure = server.dial(p.ctx)
		return failure
	})
	failure, _ = errors.AsType[*Error](err) // Any other means that the producer has stopped.
	return l, failure
}

// fallbackEnded handles the end of the fallback's stream, and reports whether any queue still needs that route.
func (p *Producer) fallbackEnded(failure *Error) (needed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.fallback
	r.node = 0
	p.reroute(r)
	if len(r.inFlight) == 0 && len(r.ready) == 0 {
		r.outage = nil
		return false
	}
	p.failInFlight(r, failure)
	if failure.isRefusal() && !failure.Retryable {
		p.failWaiting(failure)
		return false
	}
	if r.outage == nil {
		logReconnect(p.client.log, "the producer is reconnecting", failure)
	}
	r.outage = failure
	return true
}

// failInFlight ends the attempts that will now get no answer, so that they are retried. After a refusal their outcome
// is not in doubt, because a broker answers every batch that it took before it refuses a stream.
func (p *Producer) failInFlight(r *route, failure *Error) {
	outcome := failure.inDoubt()
	if failure.isRefusal() {
		outcome = &Error{Reason: failure.Reason, Message: failure.Message, Retryable: true}
	}
	for _, b := range r.inFlight {
		p.answer(b, 0, outcome)
	}
}

// failWaiting fails the records that wait for the fallback, after the broker has refused it permanently. The producer
// stays open, because the credentials or the rules may have changed by its next record.
func (p *Producer) failWaiting(refusal *Error) {
	for _, q := range slices.Collect(maps.Keys(p.active)) {
		if q.inFlight == 0 && cmp.Or(q.route, p.fallback) == p.fallback {
			p.abandon(q, refusal)
			p.repartitionIfReady(q.topic)
		}
	}
	p.reroute(p.fallback)
	p.fallback.outage = nil
}

// reroute makes the queues that wait for r choose a route again.
func (p *Producer) reroute(r *route) {
	waiting := r.ready
	r.ready = nil
	for _, q := range waiting {
		q.queued = false
		p.schedule(q)
	}
}

// fallbackReaches records which broker the fallback's stream goes to, and retires any direct stream to that broker.
func (p *Producer) fallbackReaches(s *produceStream, node uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fallback.stream != s {
		return
	}
	p.fallback.node = node
	if r := p.direct[node]; r != nil && r.stream != nil {
		p.retire(r.stream, superseded(node))
	}
}

// admitDirect lets queues use a direct stream, unless the fallback now reaches the same broker.
func (p *Producer) admitDirect(s *produceStream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch r := s.route; {
	case s.retired != nil:
	case r.node == p.fallback.node:
		p.retire(s, superseded(r.node))
	default:
		r.stream = s
		p.reroute(p.fallback)
	}
}

func superseded(node uint64) *Error {
	return ErrUnavailable.errorf("another stream reaches broker %d", node)
}
