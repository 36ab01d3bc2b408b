package arus

import (
	"context"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// A workerPool is a queue member's workers. The consumer's lock guards it.
type workerPool struct {
	workers  []*worker // at most Concurrency, made as they are needed
	spare    []*worker // the workers that have no goroutine
	starting bool      // a worker's goroutine has started, and has not looked for work yet
	running  int       // how many workers have a record
	lost     int       // how many of the running workers are in the state abandoned
}

// A worker is a slot for one call of the handler. It has a goroutine only while there is work. Its context is reused
// for one record after another until it is cancelled, so a record costs no allocation.
type worker struct {
	ctx    context.Context
	cancel context.CancelFunc
	state  workerState
	id     recordID
}

type workerState uint8

const (
	noRecord  workerState = iota // it has no record
	handling                     // its handler runs
	abandoned                    // its handler runs, but the record is no longer the member's
)

func (p *workerPool) busy() int { return len(p.workers) - len(p.spare) }

// keepOnly cancels the handlers of the records for which keep returns false. Those records are never settled.
func (p *workerPool) keepOnly(keep func(recordID) bool) {
	for _, w := range p.workers {
		if w.state == handling && !keep(w.id) {
			w.state = abandoned
			p.lost++
			w.cancel()
		}
	}
}

// mayBegin reports whether a waiting record can be handled now. No record can begin while an abandoned handler runs,
// because the waiting record might be that handler's record again, or the next of its key. The records in progress must
// also number at most maxHeld, so that the next Join can name them all.
func (q *queueMember) mayBegin() bool {
	inProgress := q.pool.running + q.acks.count + len(q.committer.outputs())
	return len(q.waiting) > 0 && q.pool.lost == 0 && inProgress < maxHeld && !q.committer.full()
}

// dispatch starts one more worker if there is work for it. That worker starts the next, so quick handlers need only a
// few goroutines, and slow handlers get up to Concurrency.
func (q *queueMember) dispatch() {
	p := &q.pool
	if p.starting || p.busy() == max(q.cfg.Concurrency, 1) || len(q.callbacks) == 0 && !q.mayBegin() {
		return
	}
	var w *worker
	if last := len(p.spare) - 1; last >= 0 {
		w, p.spare = p.spare[last], p.spare[:last]
	} else {
		w = &worker{}
		w.ctx, w.cancel = context.WithCancel(q.handlerCtx)
		p.workers = append(p.workers, w)
	}
	p.starting = true
	go q.work(w)
}

// work runs callbacks and handlers until none is left. It holds the lock between them.
func (q *queueMember) work(w *worker) {
	q.mu.Lock()
	q.pool.starting = false
	for {
		switch {
		case len(q.callbacks) > 0:
			callback := q.callbacks[0]
			q.callbacks = q.callbacks[1:]
			q.dispatch()
			q.mu.Unlock()
			callback()
			q.mu.Lock()
		case q.mayBegin():
			r := q.begin(w)
			q.dispatch()
			q.mu.Unlock()
			outcome := q.handle(w, r)
			q.mu.Lock()
			q.end(w, outcome)
		default:
			q.pool.spare = append(q.pool.spare, w)
			q.advance()
			q.mu.Unlock()
			return
		}
	}
}

// begin gives w the record that has waited longest.
func (q *queueMember) begin(w *worker) *Record {
	next := &q.waiting[0]
	r := &next.records[0]
	w.state, w.id = handling, next.first
	q.pool.running++
	next.first.offset++
	next.records = next.records[1:]
	if len(next.records) == 0 {
		q.waiting[0] = run{}
		q.waiting = q.waiting[1:]
	}
	return r
}

// An outcome is how a handler ended. The zero value is success.
type outcome struct {
	output  *Output // what an exactly-once handler sent, if it succeeded
	fail    *arusv1.Fail
	stop    *handlerError
	release bool // the record uses no attempt
}

// handle calls the handler and classifies its error, outside the lock.
func (q *queueMember) handle(w *worker, r *Record) outcome {
	attempt := r.Attempt // Read first, because the handler may change the record.
	out := q.committer.newOutput(w.id, r)
	err := q.call(w.ctx, r, out)
	if err == nil {
		return outcome{output: out}
	}
	if v := asHandlerError(err); v.stop {
		return outcome{stop: v, release: true}
	}
	if w.ctx.Err() != nil {
		return outcome{release: true}
	}
	fail := newFail(w.id.epoch, w.id.offset, err)
	fail.Attempt = int32(attempt)
	q.logFailure(r, fail)
	return outcome{fail: fail}
}

func (q *queueMember) call(ctx context.Context, r *Record, out *Output) (err error) {
	defer q.recoverHandler(&err)
	return q.handler(ctx, r, out)
}

// end acks, fails or releases w's record according to o, unless the member no longer holds the record.
func (q *queueMember) end(w *worker, o outcome) {
	if o.stop != nil {
		q.stopWith(o.stop.err) // Stop before releasing the record, so that the broker does not send it straight back.
	}
	switch {
	case w.state == abandoned:
		q.pool.lost--
		w.ctx, w.cancel = context.WithCancel(q.handlerCtx)
	case o.release:
		q.release(offsetSet{w.id.epoch: {w.id.offset}})
	case o.fail != nil:
		q.fail(w.id, o.fail)
	case o.output.hasRecords():
		q.committer.add(o.output)
	default:
		q.ack(w.id)
	}
	w.state = noRecord
	q.pool.running--
}
