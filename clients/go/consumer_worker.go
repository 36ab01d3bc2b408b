package arus

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync/atomic"
)

// A partition is one that a consumer holds, or whose worker is still finishing.
// One worker serves all its epochs, so a new one waits for the old one's handler.
// The consumer's lock guards it.
type partition struct {
	TopicPartition
	epoch  *epoch  // nil once it is given up
	tenure *tenure // from OnAssigned to OnRevoked
	paused bool
	busy   bool // the worker is running the user's code

	wake        signal
	interrupted atomic.Bool // the worker must look at the state before its next record
}

// A tenure is a stretch of holding a partition, as the user sees it.
type tenure struct {
	ctx    context.Context // the handler's
	cancel context.CancelFunc
	lost   bool
}

func (p *partition) interrupt() {
	p.interrupted.Store(true)
	p.wake.raise()
}

func (c *Consumer) interruptAll() {
	for _, p := range c.partitions {
		p.interrupt()
	}
}

// work is a partition's worker. It runs one task at a time, outside the lock.
func (c *Consumer) work(p *partition) {
	for {
		c.mu.Lock()
		p.interrupted.Store(false)
		task := c.nextTask(p)
		p.busy = task != nil
		gone := task == nil && p.epoch == nil
		if gone {
			delete(c.partitions, p.TopicPartition)
		}
		if task == nil {
			c.advance()
		}
		c.mu.Unlock()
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
func (c *Consumer) nextTask(p *partition) func() {
	e, t := p.epoch, p.tenure
	switch {
	case t != nil && (t.lost || c.closing || e.revoking):
		p.tenure = nil
		return func() {
			if c.cfg.OnRevoked != nil {
				c.cfg.OnRevoked(p.TopicPartition, t.lost)
			}
			t.cancel()
		}
	case e == nil || c.closing:
		return nil
	case e.revoking:
		e.release = true
		c.report(e)
		return nil
	case t == nil:
		p.tenure = &tenure{}
		p.tenure.ctx, p.tenure.cancel = context.WithCancel(c.handlerCtx)
		return func() {
			if c.cfg.OnAssigned != nil {
				c.cfg.OnAssigned(p.TopicPartition)
			}
		}
	case e.stall != nil:
		err := e.stall
		e.stall = nil
		return func() { c.reportStall(p, err) }
	case len(e.queue) == 0 || e.damaged || p.paused || c.conn == nil || c.conn.draining:
		return nil
	}
	d := e.queue[0]
	return func() { c.process(t.ctx, e, d) }
}

func (c *Consumer) reportStall(p *partition, err error) {
	c.log.Error("a partition cannot be read", "topic", p.Topic, "partition", p.Partition, "error", err)
	if c.cfg.OnStalled != nil {
		c.cfg.OnStalled(p.TopicPartition, err)
	}
}

// process handles e's first delivery, until it is done or the worker is interrupted.
func (c *Consumer) process(ctx context.Context, e *epoch, d *delivery) {
	if d.gap != nil {
		c.cfg.OnGap(*d.gap)
		c.markProcessed(e, d.gap.EndOffset)
	}
	for len(e.records) > 0 || d.more() {
		var err error
		if len(e.records) == 0 {
			if e.records, e.offset, err = d.decodeNext(); err != nil {
				// Its deliveries stay queued, so the broker stops at the partition's window.
				c.mu.Lock()
				e.damaged, e.stall = true, err
				c.mu.Unlock()
				return
			}
		}
		if err = c.handleRecords(ctx, e); err != nil {
			c.failed(ctx, e, err)
			return
		}
		if len(e.records) > 0 {
			return
		}
	}
	e.records = nil
	c.mu.Lock()
	defer c.mu.Unlock()
	if !e.stopped {
		c.credit(d)
		e.queue[0] = nil
		e.queue = e.queue[1:]
	}
}

// handleRecords calls the handler for e.records, until one record fails
// or the worker is interrupted.
func (c *Consumer) handleRecords(ctx context.Context, e *epoch) (err error) {
	defer func() {
		if v := recover(); v != nil {
			c.log.Error("the handler panicked", "panic", v, "stack", string(debug.Stack()))
			err = fmt.Errorf("panic: %v", v)
		}
	}()
	for len(e.records) > 0 && !e.partition.interrupted.Load() {
		r := &e.records[0]
		if r.Attempt = 1; e.offset == e.start {
			r.Attempt += e.failures
		}
		handled := true
		if c.slots == nil {
			err = c.handler(ctx, r)
		} else {
			handled, err = c.handleInSlot(ctx, e.partition, r)
		}
		if err != nil || !handled {
			return err
		}
		e.records = e.records[1:]
		e.offset++
		c.markProcessed(e, e.offset)
	}
	return nil
}

// handleInSlot calls the handler when Concurrency allows, unless the worker is interrupted first.
func (c *Consumer) handleInSlot(ctx context.Context, p *partition, r *Record) (handled bool, err error) {
	for !p.interrupted.Load() {
		select {
		case <-p.wake:
		case c.slots <- struct{}{}:
			defer func() { <-c.slots }()
			if p.interrupted.Load() {
				return false, nil
			}
			err := c.handler(ctx, r)
			if err != nil && verdictOf(err).stop {
				c.stopFor(err) // Before another handler can take the slot.
			}
			return true, err
		}
	}
	return false, nil
}

// failed acts on the handler's error for the first of e.records.
func (c *Consumer) failed(ctx context.Context, e *epoch, err error) {
	if verdictOf(err).stop {
		c.stopFor(err)
		return
	}
	r, fail := &e.records[0], newFail(e.id, e.offset, err)
	cancelled := ctx.Err() != nil
	if !cancelled {
		c.log.Warn("a record failed", "topic", r.Topic, "partition", r.Partition, "offset", r.Offset, "attempt", r.Attempt, "error", fail.GetError())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stop(e)
	if !cancelled {
		e.fail = fail
		c.report(e)
	}
}

// stopFor begins to close the consumer because a handler returned Stop.
func (c *Consumer) stopFor(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopErr == nil && c.ctx.Err() == nil {
		c.stopErr = verdictOf(err).err
	}
	c.beginClosing()
}
