package arus

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

// A route carries batches to the brokers over a stream, and opens a new stream when the last one ends. The fallback
// route goes to any of the client's addresses, and the broker there forwards batches for partitions that it does not
// lead. A direct route goes to one leader. Direct routes are only an optimisation, so a queue uses the fallback until
// one is open. The producer's lock guards routes.
type route struct {
	node     uint64         // the broker that it reaches; for the fallback, 0 until a stream has found out
	stream   *produceStream // nil while no stream accepts batches
	sendable signal         // raised when a queue is added to ready

	ready    []*partitionQueue         // the queues that might have a batch to send, served in turn
	inFlight map[uint64]*producerBatch // by the id of the Send message
	outage   *Error                    // why the fallback has no stream

	running bool    // a goroutine is connecting, streaming or pausing for a direct route
	pause   backoff // used only by that goroutine
}

func newRoute(node uint64) *route {
	return &route{node: node, sendable: newSignal(), inFlight: map[uint64]*producerBatch{}}
}

// routeTo returns the direct route to a leader if that route is open, and otherwise the fallback. If a direct route
// would help, it starts opening one.
func (p *Producer) routeTo(leader uint64) *route {
	if leader == 0 || leader == p.fallback.node {
		return p.fallback
	}
	r := p.direct[leader]
	switch {
	case r != nil && r.stream != nil:
		return r
	case r != nil && r.running, p.ctx.Err() != nil:
	case p.fallback.node == 0: // The fallback's broker is not known yet, and might be this leader.
	default:
		p.openDirect(leader)
	}
	return p.fallback
}

// openDirect runs one stream to a leader in the background, if the client has a verified address for it. Once that
// stream has ended and a backoff has passed, the next batch for the leader opens another.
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

// run keeps a stream open on the fallback route while there is something to send. When the producer stops, run fails
// the batches that are left.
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
	p.refuseSends(context.Cause(p.ctx)) // This takes the lock, so no goroutine is added to p.helpers afterwards.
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
	failure, _ = errors.AsType[*Error](err) // An error of any other type means that the producer has stopped.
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

// failInFlight fails the attempts on a route whose stream has ended, so that they are retried. Their outcome is
// unknown, unless the broker refused the stream. A broker answers every batch that it accepted before it refuses a
// stream, so the unanswered batches are then known not to be stored.
func (p *Producer) failInFlight(r *route, failure *Error) {
	outcome := failure.inDoubt()
	if failure.isRefusal() {
		outcome = &Error{Reason: failure.Reason, Message: failure.Message, Retryable: true}
	}
	for _, b := range r.inFlight {
		p.answer(b, 0, outcome)
	}
}

// failWaiting fails the records that wait for the fallback route, after the broker has refused its stream permanently.
// The producer stays open, because the credentials or the access rules might change before its next record.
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
