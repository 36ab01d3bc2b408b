package arus

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"go.opentelemetry.io/otel/trace"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// An outputOwner is what a committer needs of a member. Its methods are called with the consumer's lock held.
type outputOwner interface {
	// holds reports whether the member can still commit an output's record.
	holds(*Output) bool
	// addProgress adds the offsets or acks of some outputs' records to a commit.
	addProgress(*arusv1.CommitTransactionRequest, []*Output)
	// failOutput fails the record of an output that can never be stored.
	failOutput(*Output, *arusv1.Fail)
	// giveBack has the broker deliver the records of some outputs again, unless they are settled. The member has a stream.
	giveBack([]*Output)
	// refusalLimit is how many of an output's commits may be aborted before its record is given back.
	refusalLimit() int
	// committed is told of the outputs of a transaction that has committed.
	committed([]*Output)
	// forget is told of each output that leaves the committer.
	forget(*Output)
	// resume starts the handlers that waited for the committer to have room.
	resume()
}

// A committer commits an exactly-once consumer's outputs, one transaction after another. A transaction takes the outputs
// that wait, in the order in which their handlers finished. If it is aborted, they wait for the next one, so their
// handlers need not run again.
//
// The broker commits a transaction only if the member holds all of its records and has settled none. So the committer
// only has to make sure that no record is settled without its output. The consumer's lock guards it.
//
// The methods that members call can be called on nil, which is the committer of a consumer that has no outputs.
type committer struct {
	*Consumer
	producer *TransactionalProducer
	due      signal
	stopped  chan struct{}

	queue    []*Output     // oldest first; it includes those of the transaction that is under way
	buffered int           // their cost
	shrunk   chan struct{} // closed when some leave the queue

	// Used only by run.
	limit int // the most outputs for a transaction; an abort halves it, in case the last one was too large to finish
	pause backoff
}

func newCommitter(c *Consumer, producer *TransactionalProducer) *committer {
	return &committer{
		Consumer: c, producer: producer, due: newSignal(), stopped: make(chan struct{}), shrunk: make(chan struct{}), limit: math.MaxInt32,
	}
}

// newOutput returns the output for a call of the handler. It needs no lock.
func (c *committer) newOutput(id recordID, r *Record) *Output {
	if c == nil {
		return nil
	}
	return &Output{producer: c.producer.producer, id: id, input: Receipt{r.Topic, r.Partition, r.Offset}, attempt: r.Attempt}
}

func (c *committer) outputs() []*Output {
	if c == nil {
		return nil
	}
	return c.queue
}

// full reports whether handlers must wait for outputs to be committed.
func (c *committer) full() bool { return c != nil && c.buffered >= c.producer.producer.cfg.BufferBytes }

func (c *committer) wake() {
	if c != nil {
		c.due.raise()
	}
}

// awaitStop waits until the committer of a consumer that has ended has closed its producer. The lock must not be held.
func (c *committer) awaitStop() {
	if c != nil {
		<-c.stopped
	}
}

func (c *committer) add(o *Output) {
	c.queue = append(c.queue, o)
	c.buffered += o.cost
	if len(c.queue) == 1 {
		c.due.raise()
	}
}

func (c *committer) run() {
	defer close(c.stopped)
	for outputs := c.take(); outputs != nil; outputs = c.take() {
		if err := c.transact(outputs); err != nil && c.ctx.Err() == nil {
			c.stopConsumer(err)
		}
	}
	_ = c.producer.Close(c.ctx) // If the broker cannot be told of the abort, the transaction times out.
}

// take waits for outputs and for a stream, and returns the outputs of the next transaction. They cost at most half of
// the buffer, so that handlers can fill the other half meanwhile. It returns nil once the consumer has ended.
func (c *committer) take() []*Output {
	for c.ctx.Err() == nil {
		c.mu.Lock()
		c.sweep()
		count, room := 0, c.producer.producer.cfg.BufferBytes/2
		for c.conn != nil && count < min(len(c.queue), c.limit) && (count == 0 || room > 0) {
			room -= c.queue[count].cost
			count++
		}
		outputs := c.queue[:count:count] // Only this goroutine changes that part of the queue.
		c.mu.Unlock()
		if count > 0 {
			return outputs
		}
		select {
		case <-c.due:
		case <-c.ctx.Done():
		}
	}
	return nil
}

// sweep removes the outputs that are committed or can no longer be, and lets whatever waited for that go on.
func (c *committer) sweep() {
	before := len(c.queue)
	c.queue = slices.DeleteFunc(c.queue, func(o *Output) bool {
		if c.member.holds(o) {
			return false
		}
		c.buffered -= o.cost
		c.member.forget(o)
		return true
	})
	if len(c.queue) < before {
		close(c.shrunk)
		c.shrunk = make(chan struct{})
		c.member.resume()
		c.advance()
	}
}

// stopConsumer gives up all records and leaves the group, because no transaction can commit any more.
func (c *committer) stopConsumer(cause error) {
	c.log.Error("the consumer is stopping, because it cannot commit", "error", cause)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failure = cause
	c.member.loseAll()
	c.beginClosing()
}

// transact runs one transaction until its outcome is known. An error means that no later one can commit either.
func (c *committer) transact(outputs []*Output) error {
	tx, err := c.producer.Begin(c.ctx)
	if isTransient(err) {
		c.pause.wait(c.ctx)
		return nil
	}
	if err != nil {
		return err
	}
	failures, err := c.store(tx, outputs)
	if err != nil {
		if err := tx.Abort(c.ctx); err != nil { // If the producer itself is refused, the failures are not the records' fault.
			return err
		}
		if !c.blame(outputs, failures) {
			c.retryLater(outputs, err)
		}
		return nil
	}
	return c.commit(tx, outputs)
}

// store sends the outputs' records, and waits until they are stored. With an error, it returns each output's first
// failure, or nil if it cannot tell whose records were at fault.
func (c *committer) store(tx *Transaction, outputs []*Output) (failures []error, err error) {
	refused := make([]error, len(outputs)) // written by this goroutine
	failed := make([]error, len(outputs))  // written by callbacks
	inDoubt := false
	for i, o := range outputs {
		done := func(_ Receipt, err error) {
			if err != nil {
				failed[i] = cmp.Or(failed[i], err)
				inDoubt = inDoubt || errors.Is(err, ErrOutcomeUnknown)
			}
		}
		for j := 0; j < len(o.records) && refused[i] == nil; j++ {
			r, ctx := &o.records[j], c.ctx
			if r.span != nil {
				ctx = trace.ContextWithSpan(ctx, r.span)
			}
			refused[i] = tx.send(ctx, r.to, &r.Record, done)
		}
	}
	if err = tx.Flush(c.ctx); err == nil || c.ctx.Err() != nil {
		return nil, err
	}
	if inDoubt { // The batches behind one that is in doubt fail with its error, whatever their own records are.
		return nil, err
	}
	for i := range failed {
		if isUnstorable(refused[i]) {
			failed[i] = refused[i]
		}
	}
	return failed, err
}

// blame fails the records whose outputs can never be stored, and reports whether there were any.
func (c *committer) blame(outputs []*Output, failures []error) (found bool) {
	for i, err := range failures {
		tooManyPartitions := len(outputs) == 1 && errors.Is(err, ErrLimitExceeded)
		if !isUnstorable(err) && !tooManyPartitions {
			continue
		}
		o := outputs[i]
		fail := newFail(o.id.epoch, o.id.offset, err)
		c.mu.Lock()
		held := c.member.holds(o)
		if held {
			c.member.failOutput(o, fail)
		}
		c.mu.Unlock()
		if held {
			c.logFailure(&Record{Topic: o.input.Topic, Partition: o.input.Partition, Offset: o.input.Offset, Attempt: o.attempt}, fail)
		}
		found = true
	}
	return found
}

// progress returns the request that commits the outputs' records, and the stream whose session it names. It returns nil
// if the member has lost any of them.
func (c *committer) progress(outputs []*Output) (*arusv1.CommitTransactionRequest, *memberConn) {
	if c.lockConnected(c.ctx) != nil {
		return nil, nil
	}
	defer c.mu.Unlock()
	for _, o := range outputs {
		if !c.member.holds(o) {
			return nil, nil
		}
	}
	req := &arusv1.CommitTransactionRequest{SessionId: c.conn.opened.GetSessionId()}
	c.member.addProgress(req, outputs)
	return req, c.conn
}

// commit commits a transaction whose records are stored, and acts on the outcome.
func (c *committer) commit(tx *Transaction, outputs []*Output) error {
	req, m := c.progress(outputs)
	if req == nil {
		return tx.Abort(c.ctx)
	}
	err := c.commitInSession(tx, req, m)
	switch {
	case err == nil:
		c.mu.Lock()
		defer c.mu.Unlock()
		c.member.committed(outputs)
		c.limit = min(c.limit, math.MaxInt32/2) * 2
		c.pause.reset()
		return nil
	case errors.Is(err, ErrOutcomeUnknown) && errors.Is(err, ErrProducerFenced):
		c.countRefusal(outputs, 1) // The outcome will never be known, so only the broker can tell which records are left.
	case errors.Is(err, ErrOutcomeUnknown):
		return err
	case isClosed(m.ended): // The next stream says what the member still holds.
	case errors.Unwrap(err) == nil, errors.Is(err, ErrProducerFenced), errors.Is(err, ErrLimitExceeded):
		c.countRefusal(outputs, c.member.refusalLimit())
	default: // The broker refused the request itself, and would refuse the next.
		return err
	}
	c.retryLater(outputs, err)
	return nil
}

// commitInSession repeats a commit for as long as its session lasts, and then settles it with an abort. The commit
// itself could get no answer while the session's broker is down. The outcome is unknown only if the abort fails too.
func (c *committer) commitInSession(tx *Transaction, req *arusv1.CommitTransactionRequest, m *memberConn) error {
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	go func() {
		select {
		case <-m.ended:
			cancel()
		case <-ctx.Done():
		}
	}()
	if err := tx.commit(ctx, req); !errors.Is(err, ErrOutcomeUnknown) {
		return err
	}
	switch err := tx.Abort(c.ctx); {
	case err == nil:
		return ErrTransactionAborted.errorf("the transaction is aborted, because its commit got no answer")
	case errors.Is(err, ErrTransactionCommitted):
		return nil
	default:
		return err
	}
}

// countRefusal notes that a commit of some outputs has failed, and gives back the records of those that have failed limit times.
func (c *committer) countRefusal(outputs []*Output, limit int) {
	if c.lockConnected(c.ctx) != nil {
		return
	}
	defer c.mu.Unlock()
	var unwanted []*Output
	for _, o := range outputs {
		o.refusals++
		if c.member.holds(o) && o.refusals >= limit {
			unwanted = append(unwanted, o)
		}
	}
	c.member.giveBack(unwanted)
}

func (c *committer) retryLater(outputs []*Output, why error) {
	c.log.Warn("a transaction did not commit, so its records will be in another", "records", len(outputs), "error", why)
	c.limit = max(len(outputs)/2, 1)
	c.pause.wait(c.ctx)
}
