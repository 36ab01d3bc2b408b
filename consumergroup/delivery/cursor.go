package delivery

import (
	"slices"
	"time"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/filter"
)

// A topicPartition is a partition as commands name it.
type topicPartition struct {
	topic     string
	partition int32
}

// A phase is where an epoch is in its life.
type phase int

const (
	flowing  phase = iota
	waiting        // for a backoff to pass, or to try a stalled partition again
	revoked        // its member is finishing with it
	finished       // by a failure or a release; it waits for the coordinator's next event
	dropped        // the session no longer knows it
)

// A cursor is one epoch's position in one partition. The session's lock guards it.
type cursor struct {
	topicPartition
	epoch   consumergroup.Epoch
	topicID string
	filter  filter.Any

	phase  phase
	paused bool
	queued bool // in the session's ready list
	timer  *time.Timer
	window window

	next      int64 // the offset to deliver next
	delivered int64 // the offset after the last record that awaits a commit; gaps do not count
	committed int64
	first     int64 // no record that awaits a commit is before it

	// These fields are for a cursor with a filter.
	shown      int64 // the position that the client can tell from the events that it was sent
	gapEnd     int64 // of the last gap
	unreported bool  // it waits for a report of its position
	caughtUp   bool  // it has been at the partition's end

	unwatch func() // set once the partition has been opened

	// For Run's goroutine alone.
	source  *cluster.Partition
	stalled bool // the client has been told
}

// uncommitted reports whether the member still owes a commit for records that it was sent.
func (c *cursor) uncommitted() bool { return c.phase < finished && c.delivered > c.committed }

// A window limits the bytes that are delivered and not yet credited. Size 0 is no limit.
type window struct{ size, used int64 }

func (w window) open() bool { return w.size == 0 || w.used < w.size }

// room returns how many bytes to read: most, or what is left of the window if that is less.
func (w window) room(most int) int {
	if w.size == 0 {
		return most
	}
	return int(min(int64(most), w.size-w.used))
}

func (w *window) credit(bytes int64) { w.used = max(0, w.used-bytes) }

// begin starts epochs and queues their Assigned event. The event is never split, however large, because a client
// assumes that it has lost every partition which the first Assigned does not list.
func (s *Session) begin(assignments []consumergroup.Assignment) {
	event, filters := new(arusv1.Assigned), map[string]filter.Any{}
	for _, a := range assignments {
		if _, known := filters[a.TopicID]; !known {
			var err error
			filters[a.TopicID], err = s.filterFor(a)
			if err != nil {
				s.end(err)
				return
			}
		}
		s.add(a, filters[a.TopicID])
		event.Assignments = append(event.Assignments, &arusv1.Assignment{
			Epoch: uint64(a.Epoch), Topic: a.Topic, TopicId: a.TopicID, Partition: a.Partition, Offset: a.Offset, Failures: a.Failures,
		})
	}
	s.outbox.put(&arusv1.Event{Kind: &arusv1.Event_Assigned{Assigned: event}})
}

func (s *Session) add(a consumergroup.Assignment, matcher filter.Any) {
	c := &cursor{
		topicPartition: topicPartition{a.Topic, a.Partition},
		epoch:          a.Epoch,
		topicID:        a.TopicID,
		filter:         matcher,
		shown:          a.Offset,
		window:         window{size: s.partitionWindow},
		next:           a.Offset,
		delivered:      a.Offset,
		committed:      a.Committed,
	}
	if earlier := s.held[c.topicPartition]; earlier != nil {
		c.paused = earlier.paused
		s.drop(earlier)
	}
	s.cursors[c.epoch], s.held[c.topicPartition] = c, c
	s.suspects.add(c, a)
	if a.Delay > 0 {
		s.delay(c, a.Delay)
	} else {
		s.enqueue(c)
	}
}

func (s *Session) drop(c *cursor) {
	c.phase = dropped
	s.suspects.remove(c)
	if c.timer != nil {
		c.timer.Stop()
	}
	if c.unwatch != nil {
		c.unwatch()
	}
	delete(s.cursors, c.epoch)
	delete(s.held, c.topicPartition)
	// Nothing leaves the ready list while the session's window is closed.
	if len(s.ready) > 2*len(s.cursors) {
		s.ready = slices.DeleteFunc(s.ready, func(c *cursor) bool { return c.phase == dropped })
	}
}

// delay holds back a flowing cursor for a while.
func (s *Session) delay(c *cursor, d time.Duration) {
	c.phase = waiting
	c.timer = time.AfterFunc(d, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if c.phase == waiting {
			c.phase = flowing
			s.enqueue(c)
		}
	})
}

// flows reports whether c may deliver, leaving aside the session's window.
func (s *Session) flows(c *cursor) bool {
	return c.phase == flowing && !c.paused && c.window.open() && !s.draining
}

// enqueue adds c to the ready list, if it may deliver. Every change that may let it deliver must call this.
func (s *Session) enqueue(c *cursor) {
	if !c.queued && s.flows(c) {
		c.queued, s.ready = true, append(s.ready, c)
		s.outbox.wakeSender()
	}
}
