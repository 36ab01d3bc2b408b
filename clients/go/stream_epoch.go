package arus

import (
	"slices"
	"sync/atomic"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// An epoch is one unbroken pass over a partition. The consumer's lock guards
// it, except where a field says otherwise.
//
// What the epoch has yet to tell the broker is kept as state, and not as a queue of commands. One command is in flight
// at a time, and its reply sends the next. That coalesces commits with no timer, and a new stream only has to look at
// the state again.
type epoch struct {
	id        uint64
	partition *partition
	start     int64 // its first offset
	failures  int   // how often the record at the offset start has failed

	queue    []*delivery // the worker handles the first delivery, and removes it when done
	received int64       // the offset after the last queued delivery
	stall    error       // why the partition cannot be read, until OnStalled has been told
	stopped  bool        // it handles no more records
	damaged  bool        // it met a batch that it cannot read, and waits for the next epoch
	revoking bool
	ended    bool // the broker is done with it

	processed atomic.Int64 // the offset after the last record handled
	reporting atomic.Bool  // a command is in flight, or there is no stream to send one on
	committed int64
	fail      *arusv1.Fail // a failure that the broker has yet to confirm
	release   bool         // the partition is to be released to the broker

	// outputs counts the epoch's outputs that wait for a transaction. Meanwhile it sends no command, because a commit, a
	// failure or a release would settle their records without them.
	outputs int
	seeks   int // how many calls of Seek wait for those outputs

	// Used only by the worker: the records that are decoded and not handled yet, and the offset that commands use for
	// the first of them.
	records []Record
	offset  int64
}

func (e *epoch) enqueue(d *delivery) {
	e.queue, e.received = append(e.queue, d), d.to
	e.partition.wake.raise()
}

// skipTo moves e past records that were filtered out, compacted or erased, in order with its deliveries.
func (e *epoch) skipTo(to int64) {
	if e.stopped || to <= e.received {
		return
	}
	// Consecutive skips are merged, so that the queue behind a slow handler has no more skips than real deliveries.
	if last := len(e.queue) - 1; last > 0 && e.queue[last].isSkip() {
		e.queue[last].to, e.received = to, to
		return
	}
	e.enqueue(&delivery{from: e.received, to: to})
}

// trim shortens the queue to about limit bytes, and returns the size that it kept. It keeps the first delivery, which
// the worker has, and every delivery that starts within the limit. The others will be fetched again.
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

// continuesAt reports whether a new stream's assignment resumes e where it stopped.
func (e *epoch) continuesAt(a *arusv1.Assignment) bool {
	return e.resumable() && e.partition.TopicPartition == partitionOf(a) && (e.stopped || e.received == a.GetOffset())
}

// hasUnconfirmed reports whether e has a commit, failure or release that the broker has not confirmed.
func (e *epoch) hasUnconfirmed() bool {
	return !e.ended && (e.fail != nil || e.release || e.outputs > 0 || e.processed.Load() > e.committed)
}

// begin starts an epoch, which ends its partition's last one.
func (s *streamMember) begin(a *arusv1.Assignment) {
	tp := partitionOf(a)
	p := s.partitions[tp]
	if p == nil {
		p = &partition{TopicPartition: tp, wake: newSignal()}
		s.partitions[tp] = p
		go s.work(p)
	} else if p.epoch != nil {
		s.end(p.epoch)
	}
	e := &epoch{id: a.GetEpoch(), partition: p, start: a.GetOffset(), failures: int(a.GetFailures())}
	e.received, e.committed = e.start, e.start
	e.processed.Store(e.start)
	p.epoch, s.epochs[e.id] = e, e
	p.interrupt()
}

// stop makes e handle no more records, and returns its queued deliveries' bytes to the flow-control window.
func (s *streamMember) stop(e *epoch) {
	for _, d := range e.queue {
		s.credit(d)
	}
	e.queue, e.stopped = nil, true
	e.partition.interrupt()
}

// retire marks e as over, after a reply from the broker has shown that it is. The member still holds the partition,
// until an event begins the next epoch or takes the partition away.
func (s *streamMember) retire(e *epoch) {
	s.stop(e)
	e.ended = true
}

// end forgets e.
func (s *streamMember) end(e *epoch) {
	s.retire(e)
	if s.epochs[e.id] == e {
		delete(s.epochs, e.id)
	}
}

// credit returns a delivery's bytes to the broker's flow-control windows, unless its session has ended.
func (s *streamMember) credit(d *delivery) {
	if s.conn != nil && s.conn.session == d.session {
		s.conn.post(creditCommand(d.message), nil)
	}
}

func (s *streamMember) unassigned(m *arusv1.Unassigned) {
	e := s.epochs[m.GetEpoch()]
	if e == nil {
		return
	}
	if why := fromProto(m.GetError()); why != nil {
		s.log.Warn("the consumer lost a partition", "topic", e.partition.Topic, "partition", e.partition.Partition, "error", why)
	}
	s.end(e)
	if e.partition.epoch == e {
		s.unassign(e.partition)
	}
}

// stalled has the worker call OnStalled for a partition that cannot be read. A transient cause is only logged.
func (s *streamMember) stalled(m *arusv1.Stalled) {
	switch e, why := s.epochs[m.GetEpoch()], fromProto(m.GetError()); {
	case e == nil || why == nil:
	case why.Retryable:
		logDelay(s.log, e.partition.TopicPartition, why)
	default:
		e.stall = why
		e.partition.wake.raise()
	}
}

// unassign gives a partition up. If its worker has not called OnRevoked yet, it will do so with lost set.
func (s *streamMember) unassign(p *partition) {
	if p.epoch != nil {
		s.end(p.epoch)
	}
	p.epoch, p.paused = nil, false
	if p.ownership != nil {
		p.ownership.lost = true
		p.ownership.cancel()
	}
	p.interrupt()
}

func (s *streamMember) loseAll() {
	for _, p := range s.partitions {
		s.unassign(p)
	}
}

// markProcessed records that e's records before offset are handled, and commits them. If a command is in flight it does
// not take the lock, because the handler of that command's reply will commit the new offset.
func (s *streamMember) markProcessed(e *epoch, offset int64) {
	e.processed.Store(offset)
	if !e.reporting.Load() {
		s.mu.Lock()
		s.report(e)
		s.mu.Unlock()
	}
}

// report sends e's next failure, commit or release, unless a command is in flight.
func (s *streamMember) report(e *epoch) {
	if e.reporting.Load() || e.outputs > 0 || !e.hasUnconfirmed() {
		return
	}
	e.reporting.Store(true)
	m := s.conn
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
		case refusal == nil && command.GetCommit() != nil, refusal != nil && refusal.Reason == errCommitBehind && command.GetFail() == nil:
			e.committed = max(e.committed, offset) // A transaction may have overtaken the command.
			e.reporting.Store(false)
			s.report(e)
		case refusal == nil, lostOwnership(refusal):
			s.retire(e)
		case !m.retryOnNextStream(refusal):
			m.drop(refusal)
		}
	})
}
