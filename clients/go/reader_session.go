package arus

import (
	"context"
	"io"
	"math"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// A cursor is how far a reader has received a partition, and where it stops.
type cursor struct {
	TopicPartition
	next, end int64
}

func (c *cursor) finished() bool { return c.next >= c.end }

// run serves one stream after another, until the reader has all that it will get.
func (r *Reader) run(s *session) {
	defer close(r.stopped)
	var pause backoff
	for {
		opened := time.Now()
		err := r.serve(s)
		if r.ctx.Err() == nil && isTransient(err) {
			logReconnect(r.client.log, "the reader is reconnecting", err)
			pause.waitAfter(r.ctx, opened, err)
			r.awaitEmptyQueue() // A new stream gets a whole new flow-control window, so the old stream's records must be read first to bound memory.
			// A partition with no cursor was added after the reader opened, so it starts at its beginning.
			if s, err = r.client.reopenSession(r.ctx, &pause, r.openMessage(Earliest())); err == nil {
				continue
			}
		}
		r.mu.Lock()
		r.end = err
		r.mu.Unlock()
		r.arrived.raise()
		return
	}
}

func (r *Reader) awaitEmptyQueue() {
	for r.ctx.Err() == nil {
		r.mu.Lock()
		empty := len(r.queue) == 0
		r.mu.Unlock()
		if empty {
			return
		}
		select {
		case <-r.emptied:
		case <-r.ctx.Done():
		}
	}
}

// openMessage returns an Open that resumes from the cursors, and begins at start in partitions that have none.
func (r *Reader) openMessage(start Position) *arusv1.Open {
	read, offsets := &arusv1.Read{}, map[string]map[int32]int64{}
	for _, topic := range r.cfg.Topics {
		offsets[topic] = map[int32]int64{}
		read.Sources = append(read.Sources, &arusv1.Source{
			Topic: topic, TopicId: r.topicIDs[topic], Partitions: r.cfg.Partitions, Start: start.Proto(), Offsets: offsets[topic],
			Filters: r.filters, ErasureVersion: r.cfg.erasureVersion,
		})
	}
	for _, c := range r.cursors {
		if known := offsets[c.Topic]; known != nil {
			known[c.Partition] = c.next
		}
	}
	return &arusv1.Open{Role: &arusv1.Open_Read{Read: read}, Raw: true, WindowBytes: int64(r.cfg.BufferBytes)}
}

// serve queues the stream's records until it ends, and returns why it did.
func (r *Reader) serve(s *session) error {
	defer s.close()
	defer context.AfterFunc(r.ctx, s.close)()
	epochs := map[uint64]*cursor{}
	r.assign(s, epochs, s.assigned)
	for !r.cfg.StopAtEnd || r.unread > 0 {
		event, failure := s.receive()
		if failure == nil {
			failure = r.apply(s, epochs, event)
		}
		if failure != nil {
			return failure
		}
	}
	return io.EOF
}

func (r *Reader) assign(s *session, epochs map[uint64]*cursor, assignments []*arusv1.Assignment) {
	var pauses []*arusv1.Command
	for _, a := range assignments {
		tp := partitionOf(a)
		c := r.cursors[tp]
		if c == nil {
			c = &cursor{TopicPartition: tp, next: a.GetOffset(), end: math.MaxInt64}
			if r.cfg.StopAtEnd {
				c.end = 0 // The partition was added after the reader opened, so none of it is read.
			}
			r.cursors[tp] = c
		}
		epochs[a.GetEpoch()], r.topicIDs[tp.Topic] = c, a.GetTopicId()
		if c.finished() {
			pauses = append(pauses, pauseCommand(tp))
		}
	}
	s.send(pauses...)
}

// apply acts on an event, and returns why the stream should end, if it should.
func (r *Reader) apply(s *session, epochs map[uint64]*cursor, event *arusv1.Event) *Error {
	wanted := func(epoch uint64) *cursor {
		if c := epochs[epoch]; c != nil && !c.finished() {
			return c
		}
		return nil
	}
	switch kind := event.GetKind().(type) {
	case *arusv1.Event_Assigned:
		r.assign(s, epochs, kind.Assigned.GetAssignments())
	case *arusv1.Event_Delivery:
		if c := wanted(kind.Delivery.GetEpoch()); c != nil {
			r.enqueue(s, c, newDelivery(s, c.next, kind.Delivery))
		} else {
			s.send(creditCommand(kind.Delivery))
		}
	case *arusv1.Event_Gap:
		if c := wanted(kind.Gap.GetEpoch()); c != nil {
			r.enqueue(s, c, newGap(c.next, kind.Gap))
		}
	case *arusv1.Event_Heartbeat:
		for _, position := range kind.Heartbeat.GetPositions() {
			if c := wanted(position.GetEpoch()); c != nil {
				r.skip(s, c, position.GetOffset())
			}
		}
	case *arusv1.Event_Unassigned:
		if c := wanted(kind.Unassigned.GetEpoch()); c != nil {
			if failure := fromProto(kind.Unassigned.GetError()); failure != nil {
				return failure
			}
			return ErrUnavailable.errorf("the broker stopped sending partition %d of the topic %q", c.Partition, c.Topic)
		}
	case *arusv1.Event_Stalled:
		if c, failure := wanted(kind.Stalled.GetEpoch()), fromProto(kind.Stalled.GetError()); c != nil && failure != nil {
			if !failure.Retryable {
				return failure
			}
			logDelay(r.client.log, c.TopicPartition, failure)
		}
	case *arusv1.Event_Erased:
		r.erased.Store(true)
		r.arrived.raise()
	case *arusv1.Event_Draining:
		return s.shuttingDown()
	}
	return nil
}

func (r *Reader) enqueue(s *session, c *cursor, d *delivery) {
	r.mu.Lock()
	r.queue = append(r.queue, pending{d, c.Partition, c.end})
	r.mu.Unlock()
	r.arrived.raise()
	r.advance(s, c, d.to)
}

// skip moves a cursor past offsets that have no record for the reader.
func (r *Reader) skip(s *session, c *cursor, to int64) {
	if r.cfg.onSkip == nil {
		r.advance(s, c, to)
		return
	}
	r.enqueue(s, c, &delivery{from: c.next, to: to})
}

// advance records that a partition has been received up to an offset, and pauses it if that is its end.
func (r *Reader) advance(s *session, c *cursor, to int64) {
	c.next = max(c.next, to)
	if c.finished() {
		r.unread--
		s.send(pauseCommand(c.TopicPartition))
	}
}
