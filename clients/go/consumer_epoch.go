package arus

import (
	"slices"
	"sync/atomic"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// An epoch is one unbroken pass over a partition. The consumer's lock guards
// it, except where a field says otherwise.
//
// What it owes the broker is state and not a queue of commands: one command is
// away at a time, and its reply sends the next. That coalesces commits with no
// timer, and a new stream has only to look at the state again.
type epoch struct {
	id        uint64
	partition *partition
	start     int64 // its first offset
	failures  int   // of the record there

	queue    []*delivery // the worker has the first, until it is done with it
	received int64       // the offset after the last of them
	stall    error       // not reported yet
	stopped  bool        // it handles no more records
	damaged  bool        // it met a batch that it cannot read, and waits for a successor
	revoking bool
	ended    bool // the broker is done with it

	processed atomic.Int64 // the offset after the last record handled
	reporting atomic.Bool  // a command is away, or there is no stream to send one on
	committed int64
	fail      *arusv1.Fail // to be sent
	release   bool         // to be sent

	// The worker's own: the records decoded and not handled yet, and the first's offset in commands.
	records []Record
	offset  int64
}

func (e *epoch) enqueue(d *delivery) {
	e.queue, e.received = append(e.queue, d), d.to
	e.partition.wake.raise()
}

// trim keeps the deliveries that start within limit bytes and the one in hand,
// and returns their size. The others will be fetched again.
func (e *epoch) trim(limit int64) (kept int64) {
	for i, d := range e.queue {
		if i > 0 && kept >= limit {
			e.received, e.queue = d.from, slices.Delete(e.queue, i, len(e.queue))
			break
		}
		kept += d.message.GetBytes()
	}
	return kept
}

func (e *epoch) resumable() bool { return !e.damaged && !e.ended }

// continuesAt reports whether a new stream's assignment takes e up where it stopped.
func (e *epoch) continuesAt(a *arusv1.Assignment) bool {
	return e.resumable() && e.partition.TopicPartition == partitionOf(a) && (e.stopped || e.received == a.GetOffset())
}

// owes reports whether the broker has yet to confirm something.
func (e *epoch) owes() bool {
	return !e.ended && (e.fail != nil || e.release || e.processed.Load() > e.committed)
}

// begin starts an epoch, which ends its partition's last one.
func (c *Consumer) begin(a *arusv1.Assignment) {
	tp := partitionOf(a)
	p := c.partitions[tp]
	if p == nil {
		p = &partition{TopicPartition: tp, wake: newSignal()}
		c.partitions[tp] = p
		go c.work(p)
	} else if p.epoch != nil {
		c.end(p.epoch)
	}
	e := &epoch{id: a.GetEpoch(), partition: p, start: a.GetOffset(), failures: int(a.GetFailures())}
	e.received, e.committed = e.start, e.start
	e.processed.Store(e.start)
	p.epoch, c.epochs[e.id] = e, e
	p.interrupt()
}

// stop makes e handle no more records, and gives back the room of those that it has.
func (c *Consumer) stop(e *epoch) {
	for _, d := range e.queue {
		c.credit(d)
	}
	e.queue, e.stopped = nil, true
	e.partition.interrupt()
}

// retire notes that a reply has shown e to be over. Its partition is still
// held, until an event names a successor or says that there is none.
func (c *Consumer) retire(e *epoch) {
	c.stop(e)
	e.ended = true
}

// end forgets e.
func (c *Consumer) end(e *epoch) {
	c.retire(e)
	if c.epochs[e.id] == e {
		delete(c.epochs, e.id)
	}
}

// credit gives a delivery's bytes back to the stream that brought it.
func (c *Consumer) credit(d *delivery) {
	if c.conn != nil && c.conn.session == d.session {
		c.conn.post(creditCommand(d.message), nil)
	}
}

func (c *Consumer) unassigned(m *arusv1.Unassigned) {
	e := c.epochs[m.GetEpoch()]
	if e == nil {
		return
	}
	if why := fromProto(m.GetError()); why != nil {
		c.log.Warn("the consumer lost a partition", "topic", e.partition.Topic, "partition", e.partition.Partition, "error", why)
	}
	c.end(e)
	if e.partition.epoch == e {
		c.unassign(e.partition)
	}
}

// stalled tells the user of a partition that cannot be read, unless that will pass by itself.
func (c *Consumer) stalled(m *arusv1.Stalled) {
	switch e, why := c.epochs[m.GetEpoch()], fromProto(m.GetError()); {
	case e == nil || why == nil:
	case why.Retryable:
		c.log.Warn("a partition cannot be read for now", "topic", e.partition.Topic, "partition", e.partition.Partition, "error", why)
	default:
		e.stall = why
		e.partition.wake.raise()
	}
}

// unassign gives a partition up. If its worker has not said goodbye, it is lost.
func (c *Consumer) unassign(p *partition) {
	if p.epoch != nil {
		c.end(p.epoch)
	}
	p.epoch, p.paused = nil, false
	if p.tenure != nil {
		p.tenure.lost = true
		p.tenure.cancel()
	}
	p.interrupt()
}

func (c *Consumer) loseAll() {
	for _, p := range c.partitions {
		c.unassign(p)
	}
}

// markProcessed records that e's records before offset are handled. It takes
// the lock only if no command is away, whose reply would notice.
func (c *Consumer) markProcessed(e *epoch, offset int64) {
	e.processed.Store(offset)
	if !e.reporting.Load() {
		c.mu.Lock()
		c.report(e)
		c.mu.Unlock()
	}
}

// report sends the next thing that e owes the broker, unless one is away.
func (c *Consumer) report(e *epoch) {
	if e.reporting.Load() || !e.owes() {
		return
	}
	e.reporting.Store(true)
	m := c.conn
	if m == nil {
		return
	}
	command, offset := &arusv1.Command{}, e.processed.Load()
	switch {
	case e.fail != nil:
		command.Kind = &arusv1.Command_Fail{Fail: e.fail}
	case offset > e.committed:
		command.Kind = &arusv1.Command_Commit{Commit: &arusv1.Commit{Epoch: e.id, Offset: offset}}
	default:
		command.Kind = &arusv1.Command_Release{Release: &arusv1.Release{Epoch: e.id}}
	}
	m.post(command, func(refusal *Error) {
		switch {
		case refusal == nil && command.GetCommit() != nil, refusal != nil && refusal.Reason == errCommitBehind && e.fail == nil:
			e.committed = offset
			e.reporting.Store(false)
			c.report(e)
		case refusal == nil, refusal.Reason == errStaleEpoch, refusal.Reason == ErrNotAssigned:
			c.retire(e)
		case !m.passes(refusal):
			m.drop(refusal)
		}
	})
}
