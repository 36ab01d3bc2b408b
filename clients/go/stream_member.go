package arus

import arusv1 "github.com/arusmq/arus/gen/arus/v1"

// A streamMember is a consumer's part in a stream group: the partitions that it
// holds, each with a worker. The consumer's lock guards it.
type streamMember struct {
	*Consumer
	slots      chan struct{} // a semaphore for Concurrency; nil if there is no bound
	partitions map[TopicPartition]*partition
	epochs     map[uint64]*epoch // those that the broker has not ended
}

func newStreamMember(c *Consumer) *streamMember {
	s := &streamMember{Consumer: c, partitions: map[TopicPartition]*partition{}, epochs: map[uint64]*epoch{}}
	if c.cfg.Concurrency > 0 {
		s.slots = make(chan struct{}, c.cfg.Concurrency)
	}
	return s
}

// attach resumes the epochs that the new stream still has, and resends what the last stream left unconfirmed. It ends
// the other epochs.
func (s *streamMember) attach(m *memberConn) {
	held := map[TopicPartition]bool{}
	for _, a := range m.assigned {
		held[partitionOf(a)] = true
		if e := s.epochs[a.GetEpoch()]; e != nil && e.continuesAt(a) {
			e.reporting.Store(false)
			s.report(e)
		} else {
			s.begin(a)
		}
	}
	for tp, p := range s.partitions {
		if !held[tp] {
			s.unassign(p)
		} else if p.paused {
			m.post(pauseCommand(tp), nil)
		}
	}
	s.interrupt()
}

func (s *streamMember) detach(_ *memberConn, next *arusv1.Join) {
	s.interrupt()
	// A new stream gets whole new flow-control windows, which do not count the deliveries that are already queued. So
	// those deliveries need a bound of their own.
	budget := int64(s.cfg.BufferBytes)
	for _, e := range s.epochs {
		if e.resumable() {
			budget -= e.trim(min(budget, s.cfg.partitionWindow()))
			next.Resume = append(next.Resume, &arusv1.Cursor{Epoch: e.id, Offset: e.received})
		}
	}
}

func (s *streamMember) apply(m *memberConn, event *arusv1.Event) {
	switch kind := event.GetKind().(type) {
	case *arusv1.Event_Assigned:
		for _, a := range kind.Assigned.GetAssignments() {
			s.begin(a)
		}
	case *arusv1.Event_Delivery:
		if e := s.epochs[kind.Delivery.GetEpoch()]; e != nil && !e.stopped {
			e.enqueue(newDelivery(m.session, e.received, kind.Delivery))
		} else {
			m.post(creditCommand(kind.Delivery), nil)
		}
	case *arusv1.Event_Gap:
		if e := s.epochs[kind.Gap.GetEpoch()]; e != nil && !e.stopped {
			e.enqueue(newGap(e.received, kind.Gap))
		}
	case *arusv1.Event_Revoking:
		if e := s.epochs[kind.Revoking.GetEpoch()]; e != nil {
			e.revoking = true
			s.stop(e)
		}
	case *arusv1.Event_Unassigned:
		s.unassigned(kind.Unassigned)
	case *arusv1.Event_Stalled:
		s.stalled(kind.Stalled)
	case *arusv1.Event_Heartbeat:
		for _, position := range kind.Heartbeat.GetPositions() {
			if e := s.epochs[position.GetEpoch()]; e != nil {
				e.skipTo(position.GetOffset())
			}
		}
	}
}

func (s *streamMember) idle() bool {
	for _, p := range s.partitions {
		if p.busy {
			return false
		}
	}
	return true
}

// finished reports whether OnRevoked has returned for every partition, and the broker has confirmed everything.
func (s *streamMember) finished() bool {
	for _, p := range s.partitions {
		if p.busy || p.ownership != nil || p.epoch != nil && p.epoch.hasUnconfirmed() {
			return false
		}
	}
	return true
}
