package arus

import (
	"context"
	"sync/atomic"
)

// A partition is the state of a partition that the consumer holds, or has given up while its worker is still finishing.
// One worker serves all of the partition's epochs, so a new epoch waits for the last epoch's handler to return. The
// consumer's lock guards it.
type partition struct {
	TopicPartition
	epoch     *epoch     // nil once it is given up
	ownership *ownership // nil unless OnAssigned was called and OnRevoked was not
	paused    bool
	busy      bool // the worker is running the user's code

	wake        signal
	interrupted atomic.Bool // the worker must look at the state before its next record
}

// An ownership is one period of holding a partition as the user sees it, from OnAssigned to OnRevoked.
type ownership struct {
	ctx    context.Context // the handler's
	cancel context.CancelFunc
	lost   bool
}

func (p *partition) interrupt() {
	p.interrupted.Store(true)
	p.wake.raise()
}

func (s *streamMember) interrupt() {
	for _, p := range s.partitions {
		p.interrupt()
	}
}

// work is a partition's worker. It runs one task at a time, outside the lock.
func (s *streamMember) work(p *partition) {
	for {
		s.mu.Lock()
		p.interrupted.Store(false)
		task := s.nextTask(p)
		p.busy = task != nil
		gone := task == nil && p.epoch == nil
		if gone {
			delete(s.partitions, p.TopicPartition)
		}
		if task == nil {
			s.advance()
		}
		s.mu.Unlock()
		switch {
		case gone:
			return
		case task == nil:
			<-p.wake
		default:
			task()
		}
	}
}

// nextTask returns what the worker should do now, or nil if it should wait.
func (s *streamMember) nextTask(p *partition) func() {
	e, t := p.epoch, p.ownership
	switch {
	case t != nil && (t.lost || s.closing || e.revoking):
		p.ownership = nil
		return func() {
			if s.cfg.OnRevoked != nil {
				s.cfg.OnRevoked(p.TopicPartition, t.lost)
			}
			t.cancel()
		}
	case e == nil || s.closing:
		return nil
	case e.revoking:
		e.release = true
		s.report(e)
		return nil
	case t == nil:
		p.ownership = &ownership{}
		p.ownership.ctx, p.ownership.cancel = context.WithCancel(s.handlerCtx)
		return func() {
			if s.cfg.OnAssigned != nil {
				s.cfg.OnAssigned(p.TopicPartition)
			}
		}
	case e.stall != nil:
		err := e.stall
		e.stall = nil
		return func() { s.reportStall(p.TopicPartition, err) }
	case len(e.queue) == 0 || e.damaged || p.paused || s.conn == nil || s.conn.draining:
		return nil
	case e.seeks > 0 || s.committer.full():
		return nil
	}
	d := e.queue[0]
	return func() { s.process(t.ctx, e, d) }
}

// process handles e's first delivery, until it is done or the worker is interrupted.
func (s *streamMember) process(ctx context.Context, e *epoch, d *delivery) {
	if d.gap != nil {
		s.cfg.OnGap(*d.gap)
	}
	if d.message == nil {
		s.markProcessed(e, d.to)
	}
	for len(e.records) > 0 || d.more() {
		var err error
		if len(e.records) == 0 {
			if e.records, e.offset, err = d.decodeNext(); err != nil {
				// The deliveries stay queued and uncredited, so the broker stops sending once the partition's window is
				// full.
				s.mu.Lock()
				e.damaged, e.stall = true, err
				s.mu.Unlock()
				return
			}
		}
		if err = s.handleRecords(ctx, e); err != nil {
			s.failed(ctx, e, err)
			return
		}
		if len(e.records) > 0 {
			return
		}
	}
	e.records = nil
	s.mu.Lock()
	defer s.mu.Unlock()
	if !e.stopped {
		s.credit(d)
		e.queue[0] = nil
		e.queue = e.queue[1:]
	}
}

// handleRecords calls the handler for e.records, until one record fails
// or the worker is interrupted.
func (s *streamMember) handleRecords(ctx context.Context, e *epoch) (err error) {
	defer s.recoverHandler(&err)
	for len(e.records) > 0 && !e.partition.interrupted.Load() {
		r := &e.records[0]
		r.Attempt = 1
		if e.offset == e.start {
			r.Attempt += e.failures
		}
		handled, out := true, s.committer.newOutput(recordID{e.id, e.offset}, r)
		if s.slots == nil {
			err = s.handler(ctx, r, out)
		} else {
			handled, err = s.handleInSlot(ctx, e.partition, r, out)
		}
		if err != nil || !handled {
			return err
		}
		if out.hasRecords() {
			s.addOutput(e, out)
		}
		e.records = e.records[1:]
		e.offset++
		s.markProcessed(e, e.offset)
	}
	return nil
}

// handleInSlot calls the handler when Concurrency allows, unless the worker is interrupted first.
func (s *streamMember) handleInSlot(ctx context.Context, p *partition, r *Record, out *Output) (handled bool, err error) {
	for !p.interrupted.Load() {
		select {
		case <-p.wake:
		case s.slots <- struct{}{}:
			defer func() { <-s.slots }()
			if p.interrupted.Load() {
				return false, nil
			}
			err := s.handler(ctx, r, out)
			if err != nil && asHandlerError(err).stop {
				s.stopFor(err) // Stop now, before another handler can take the slot.
			}
			return true, err
		}
	}
	return false, nil
}

// failed acts on the handler's error for the first of e.records.
func (s *streamMember) failed(ctx context.Context, e *epoch, err error) {
	if asHandlerError(err).stop {
		s.stopFor(err)
		return
	}
	r, fail := &e.records[0], newFail(e.id, e.offset, err)
	cancelled := ctx.Err() != nil
	if !cancelled {
		s.logFailure(r, fail)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stop(e)
	if !cancelled && e.fail == nil { // An earlier record has failed if its output could not be stored.
		e.fail = fail
		s.report(e)
	}
}
