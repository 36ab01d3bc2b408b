package arus

import (
	"context"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// streamRefusalLimit is more than 1 because an abort seldom lasts. Its usual cause is an epoch that has ended, and an
// event tells the member of that.
const streamRefusalLimit = 3

// addOutput gives the committer the output of e's current record. Call it before the record is marked as processed. It
// takes the lock.
func (s *streamMember) addOutput(e *epoch, o *Output) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o.epoch = e
	e.outputs++
	s.committer.add(o)
	if s.committer.full() {
		e.partition.interrupt()
	}
}

// holds is false from a failed record on, because the next epoch handles those records again.
func (s *streamMember) holds(o *Output) bool {
	e := o.epoch
	return !o.done && !e.ended && (e.fail == nil || o.id.offset < e.fail.GetOffset())
}

func (s *streamMember) addProgress(req *arusv1.CommitTransactionRequest, outputs []*Output) {
	ends := map[uint64]int64{}
	for _, o := range outputs {
		ends[o.id.epoch] = o.id.offset + 1
	}
	for epoch, end := range ends {
		req.Commits = append(req.Commits, &arusv1.Commit{Epoch: epoch, Offset: end})
	}
}

func (s *streamMember) committed(outputs []*Output) {
	for _, o := range outputs {
		o.done, o.epoch.committed = true, max(o.epoch.committed, o.id.offset+1)
	}
}

// failOutput replaces any failure of a later record, which cannot have been sent while o waited.
func (s *streamMember) failOutput(o *Output, fail *arusv1.Fail) {
	s.stop(o.epoch)
	o.epoch.fail = fail
}

// giveBack joins again without resuming the outputs' epochs, so that new ones begin at the committed offsets.
func (s *streamMember) giveBack(outputs []*Output) {
	for _, o := range outputs {
		if !o.epoch.ended {
			s.retire(o.epoch)
			s.conn.drop(ErrUnavailable.errorf("the member must go back to its committed offsets"))
		}
	}
}

func (s *streamMember) refusalLimit() int { return streamRefusalLimit }

func (s *streamMember) forget(o *Output) {
	o.epoch.outputs--
	s.report(o.epoch)
}

func (s *streamMember) resume() {
	for _, p := range s.partitions {
		p.wake.raise()
	}
}

// drainOutputs stops a partition's handler after its current record, and waits until no output of the partition waits
// for a transaction. The handler goes on when resume is called, which must be done after an error too.
func (s *streamMember) drainOutputs(ctx context.Context, tp TopicPartition) (resume func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.partitions[tp]
	if s.committer == nil || p == nil || p.epoch == nil {
		return func() {}, nil
	}
	e := p.epoch
	e.seeks++
	p.interrupt()
	for e.outputs > 0 && !e.ended && err == nil {
		shrunk := s.committer.shrunk
		s.mu.Unlock()
		select {
		case <-shrunk:
		case <-s.done:
			err = ErrClosed.errorf("the consumer is closed")
		case <-ctx.Done():
			err = ctx.Err()
		}
		s.mu.Lock()
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		e.seeks--
		p.wake.raise()
	}, err
}
