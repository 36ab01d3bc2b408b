package delivery

import (
	"cmp"
	"errors"
	"time"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/consumergroup/internal/deadletter"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/wire"
)

const (
	deliveryBytes = 1 << 20 // the bytes read in one turn, unless a batch is larger
	// minMatchingBytes is how much a filtered turn is allowed to send, however small the flow-control window is.
	// Without it, a small window would have the same batch read again for every few of its records.
	minMatchingBytes = 64 << 10
	stallInterval    = time.Second
)

// A turn is what one read of a cursor's partition gave: records, a gap, or nothing.
type turn struct {
	events  []*arusv1.Event
	next    int64
	shown   int64 // the offset after the last record or gap among the events
	records bool
	first   int64 // the offset of the first record
	count   int   // how many records; set only if the turn had a filter or a limit
	bytes   int64
	atEnd   bool                          // nothing more was committed when it was read
	expired []consumergroup.ExpiredRecord // left out of the events
}

// serve gives a cursor its turn, and returns how many events it sent.
func (s *Session) serve(c *cursor, send func(*arusv1.Event) error) (int, error) {
	buffers, maxBytes := s.turnBuffers()
	defer buffers.free()
	s.mu.Lock()
	from, maxBytes := c.next, c.window.room(s.cursors.window.room(maxBytes))
	maxRecords, limit := s.cursors.suspects.recordLimit(c), c.limit
	s.mu.Unlock()

	t, err := s.readTurn(c, from, limit, maxBytes, maxRecords, buffers)
	// A turn that found nothing keeps its reservation for the next partition, so that idle partitions cause no wait
	// for memory.
	if err != nil || t.next != from {
		s.memory.Hold(buffers.size() + eventCost*int64(len(t.events)))
		defer s.memory.Hold(0)
	}
	if err != nil {
		s.stall(c, err)
		return 0, nil
	}
	c.stalled = false
	if len(t.expired) > 0 && !s.deadLetterExpired(c, from, t.expired) {
		return 0, nil
	}
	if !s.advance(c, t, limit) {
		return 0, nil
	}
	for _, event := range t.events {
		if err := send(event); err != nil {
			return 0, err
		}
	}
	return len(t.events), nil
}

// advance moves the cursor past a turn. It returns false, and does nothing, if the cursor stopped being allowed to
// deliver during the read, or if the limit that the turn was read under is out of date.
func (s *Session) advance(c *cursor, t turn, limit consumergroup.Limit) bool {
	unheardCut := s.member != nil && c.source.GrownTo() > limit.Partitions
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.cursors.flows(c) || unheardCut || c.limit != limit { // A new limit gives the cursor another turn.
		return false
	}
	c.next, c.shown = t.next, max(c.shown, t.shown)
	switch {
	case !t.records:
		c.gapEnd = max(c.gapEnd, t.shown)
	case s.member != nil:
		if !c.uncommitted() {
			c.first = t.first
		}
		c.delivered = t.shown
	}
	s.cursors.suspects.delivered(c, t)
	s.positions.noteSkipped(c, t.atEnd)
	c.window.used += t.bytes
	s.cursors.window.used += t.bytes
	if !t.atEnd {
		s.cursors.enqueue(c)
	}
	if c.atCut() {
		s.member.wakeWatchdog()
	}
	return true
}

// endsSession reports whether a failure to read should end the session. If the broker is cut off or its catalog is
// stale, the client might do better on another broker.
func (s *Session) endsSession(err error) bool {
	node := s.hub.node
	return denied(err) || errors.Is(err, errs.Unavailable) && (node.CutOff() || node.CatalogStale())
}

func denied(err error) bool {
	return errors.Is(err, errs.Forbidden) || errors.Is(err, errs.Unauthenticated)
}

func (s *Session) stall(c *cursor, err error) {
	if s.endsSession(err) {
		s.end(err)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.phase != flowing {
		return
	}
	s.cursors.delay(c, stallInterval)
	// A deleted topic is not a stall: an Unassigned, or the end of a reader's session, is on its way.
	if !c.stalled && !errors.Is(err, errs.TopicNotFound) && s.ctx.Err() == nil {
		c.stalled = true
		s.hub.logger.Warn("a partition cannot be delivered", "error", err)
		s.outbox.put(&arusv1.Event{Kind: &arusv1.Event_Stalled{Stalled: &arusv1.Stalled{
			Epoch: uint64(c.epoch), Topic: c.topic, Partition: c.partition, Error: errs.ToProto(err),
		}}})
	}
}

// connect opens the cursor's partition, and watches it so that the cursor is queued for a turn when records arrive.
func (s *Session) connect(c *cursor) error {
	p, err := s.hub.node.Partition(s.ctx, c.topicID, c.partition)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c.source = p
	if c.phase != dropped {
		c.unwatch = p.Watch(func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.cursors.enqueue(c)
		})
	}
	return nil
}

func (s *Session) readTurn(c *cursor, from int64, limit consumergroup.Limit, maxBytes, maxRecords int, b *buffers) (t turn, err error) {
	if c.source == nil {
		if err := s.connect(c); err != nil {
			return t, err
		}
	}
	readBytes := maxBytes
	if c.filter != nil { // The windows limit what is sent, and not what is read.
		readBytes = deliveryBytes
	}
	run, bounds, err := b.read(s.ctx, c.source, from, readBytes)
	if err != nil {
		return t, err
	}
	if from > bounds.LogEnd() {
		return t, cluster.CheckOffset(c.topic, c.partition, from, bounds)
	}
	if resume := cluster.FirstKept(run, from, bounds); resume > from {
		t.next, t.shown = resume, resume
		t.addGap(&arusv1.Gap{Epoch: uint64(c.epoch), Topic: c.topic, Partition: c.partition, StartOffset: from, EndOffset: resume})
		return t, nil
	}
	run = withinLimit(run, limit)
	if len(run) == 0 {
		return turn{next: from, atEnd: true}, nil
	}
	expiry, err := s.newExpiryCheck(c, run)
	if err != nil {
		return t, err
	}
	var frames []byte
	if c.filter == nil && expiry == nil && maxRecords == noRecordLimit && !batch.HasHoles(run) {
		frames, t.next, err = b.excerpt(run, from, s.raw)
		t.shown = t.next
	} else {
		frames, err = b.excerptMatching(&t, run, from, c.filter, expiry, max(maxBytes, minMatchingBytes), maxRecords)
	}
	t.records, t.atEnd = len(frames) > 0, t.next >= bounds.End
	if err != nil || !t.records {
		return t, err
	}
	t.first = max(from, batch.Frame(frames).Header().BaseOffset)
	delivery := &arusv1.Delivery{Epoch: uint64(c.epoch), Topic: c.topic, Partition: c.partition}
	err = s.addRecords(&t, delivery, frames, s.member != nil && names.IsRetryTopic(c.topic))
	for _, event := range t.events {
		d := event.GetDelivery()
		d.Bytes = int64(len(wire.Batches(d)))
		t.bytes += d.Bytes
	}
	return t, err
}

// withinLimit returns the frames of a run that a limit allows. No batch has records on both sides of a cut.
func withinLimit(run []byte, limit consumergroup.Limit) []byte {
	if !limit.AtCut {
		return run
	}
	size := 0
	for f := range batch.Frames(run) {
		if !limit.Allows(f.Header().BaseOffset) {
			break
		}
		size += len(f)
	}
	return run[:size]
}

func (t *turn) addGap(gap *arusv1.Gap) {
	t.events = append(t.events, &arusv1.Event{Kind: &arusv1.Event_Gap{Gap: gap}})
}

func (t *turn) add(d *arusv1.Delivery, frames []byte) {
	wire.SetBatches(d, frames)
	t.events = append(t.events, &arusv1.Event{Kind: &arusv1.Event_Delivery{Delivery: d}})
}

// addRecords adds the delivery d to a turn. If the records are redriven, each gets a delivery of its own instead, with
// the record as it was first produced and its source's topic, partition and offset.
func (s *Session) addRecords(t *turn, d *arusv1.Delivery, frames []byte, redriven bool) error {
	if !redriven {
		t.add(d, frames)
		return nil
	}
	for item, err := range batch.Items(frames, 0) {
		if err != nil {
			return err
		}
		letter, err := deadletter.Unwrap(item.Decode())
		if err = cmp.Or(err, s.caller.Access.ReadsAll(letter.Topic)); err != nil {
			return err
		}
		t.add(
			&arusv1.Delivery{Epoch: d.Epoch, Failures: d.Failures, Topic: letter.Topic, Partition: letter.Partition, SourceOffset: new(letter.Offset)},
			batch.New(batch.Header{BaseOffset: item.Offset, AppendTime: item.AppendTime}, letter.Record),
		)
	}
	return nil
}
