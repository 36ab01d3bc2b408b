package delivery

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/consumergroup/internal/queue"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/wire"
)

const (
	// MaxPulled bounds the records that a Puller holds.
	MaxPulled = queue.MaxHeld
	// minHoldingWait is the least that a Pull waits while its client holds records.
	minHoldingWait = 5 * time.Millisecond
	// askTimeout is how long a Pull waits for the coordinator to take its request, however short its own wait is.
	askTimeout = time.Second
)

// errNoRoom stops the reading of a grant.
var errNoRoom = errors.New("the receiver has no room")

// Pulled is records that a client is to get, with consecutive offsets.
type Pulled struct {
	// Topic, Partition and Offset say where the first record is. For a redriven record, that is where it first came from.
	Topic     string
	Partition Partition
	Offset    int64
	// Frame is valid only until Take returns. The offset in its header is not for the client.
	Frame batch.Frame
	// Failures is how often each of the records has failed.
	Failures int32
}

// A Receiver takes the records of one Pull.
type Receiver interface {
	// Reserve is called before records are read. It waits until there is memory for the records, and for reading them, which takes
	// workingBytes. It reports false if the Pull should end instead.
	Reserve(workingBytes int64) bool
	// Release ends that reservation, if the read has given no record.
	Release()
	// Take reports whether the client will get the records. After false, the Pull ends.
	Take(Pulled) bool
}

// Subscribe sets the partitions whose records later Pulls get. It keeps the map.
func (p *Puller) Subscribe(partitions map[Partition]bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.partitions, p.subscribed = partitions, nil
}

// Pull gives a Receiver up to maxRecords. It returns once it has some, or after wait.
//
// A client that holds records has a shorter wait, which grows with the time that it has held them. It cannot settle them until
// this call returns, and the next records of their keys may be the only ones that there are to wait for.
func (p *Puller) Pull(ctx context.Context, maxRecords int, wait time.Duration, to Receiver) {
	p.pulling.Lock()
	defer p.unpulled.Reset(unpulledTimeout)
	defer p.pulling.Unlock()
	p.mu.Lock()
	if p.heldCount > 0 {
		wait = min(wait, max(time.Since(p.lastGiven), minHoldingWait))
	}
	p.mu.Unlock()
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	s := p.awaitSession(waiting)
	if s == nil {
		return
	}
	pull := &pull{puller: p, session: s, to: to}
	defer s.member.sendOwnCommand(consumergroup.Prefetch{})
	if !pull.ask(ctx, maxRecords) {
		return
	}
	for pull.read() {
		select {
		case <-p.changed:
		case <-s.ctx.Done():
			return
		case <-waiting.Done():
			return
		}
	}
}

// A pull is one call of Pull.
type pull struct {
	puller  *Puller
	session *Session
	to      Receiver
	room    int // how many more records it may give
	given   bool
}

// ask has the coordinator grant up to maxRecords more than the client holds. It returns once the records that are ready have
// been granted, and reports whether the pull may go on.
func (l *pull) ask(ctx context.Context, maxRecords int) bool {
	p, s := l.puller, l.session
	var subscribe *consumergroup.Subscribe
	p.mu.Lock()
	l.room = min(maxRecords, MaxPulled-p.heldCount)
	limit := p.heldCount + l.room
	if p.subscribed != s {
		p.subscribed, subscribe = s, &consumergroup.Subscribe{Partitions: map[string][]int32{}}
		for partition := range p.partitions {
			subscribe.Partitions[partition.TopicID] = append(subscribe.Partitions[partition.TopicID], partition.Index)
		}
	}
	p.mu.Unlock()
	if subscribe != nil {
		s.member.sendOwnCommand(*subscribe)
	}
	asked := make(chan struct{})
	s.member.conn.Do(consumergroup.Prefetch{Count: limit}, func(error) { close(asked) }) // If it is refused, nothing is granted.
	timeout := time.NewTimer(askTimeout)
	defer timeout.Stop()
	select {
	case <-asked:
	case <-timeout.C:
	case <-ctx.Done():
		return false
	}
	return true
}

// read gives the Receiver the records that have been granted. It reports whether the pull should wait for more.
func (l *pull) read() (wait bool) {
	s := l.session
	topicID := s.nextTopic()
	if topicID == "" {
		return true
	}
	if !l.to.Reserve(s.hub.readCost(topicID, deliveryBytes)) {
		return false
	}
	for l.room > 0 && s.ctx.Err() == nil {
		g, ok := s.takeUpTo(l.room)
		if !ok {
			break
		}
		if !l.serve(g) {
			return false
		}
	}
	if !l.given {
		l.to.Release()
	}
	return !l.given
}

// serve gives the Receiver a grant's records, and reports whether it had room for all. The rest wait for the next Pull.
func (l *pull) serve(g consumergroup.Granted) (all bool) {
	s := l.session
	if !names.IsRetryTopic(g.Topic) {
		g = l.keepShowable(g)
	}
	var refused int64
	_, err := s.queueMember.serveGrant(g, func(event *arusv1.Event) error {
		d := event.GetDelivery()
		if d == nil {
			return nil
		}
		for frame := range batch.Frames(wire.Batches(d)) {
			if !l.give(g, d, frame) {
				refused = frame.Header().BaseOffset
				return errNoRoom
			}
		}
		return nil
	})
	if err != nil {
		first, _ := slices.BinarySearch(g.Offsets, refused)
		g.Offsets = g.Offsets[first:]
		s.putBack(g)
	}
	return err == nil
}

// keepShowable returns the part of a grant that the client can be given, and gives the rest back. The client may have stopped
// fetching the partition. After a seek or a redrive, it may also hold another copy of a record, under the same offset.
func (l *pull) keepShowable(g consumergroup.Granted) consumergroup.Granted {
	p, partition := l.puller, Partition{g.TopicID, g.Partition}
	var copies []int64
	p.mu.Lock()
	fetched, held := p.partitions[partition], p.held[partition]
	for _, offset := range g.Offsets {
		if _, found := held[offset]; found {
			copies = append(copies, offset)
		}
	}
	p.mu.Unlock()
	switch {
	case !fetched:
		l.session.member.sendOwnCommand(consumergroup.Return{Records: grantedRecords(g)})
		g.Offsets = nil
	case len(copies) > 0:
		l.redirect(g.Epoch, copies, partition)
		g.Offsets = slices.DeleteFunc(slices.Clone(g.Offsets), func(offset int64) bool {
			_, found := slices.BinarySearch(copies, offset)
			return found
		})
	}
	return g
}

func (l *pull) redirect(epoch consumergroup.Epoch, offsets []int64, to Partition) {
	records := consumergroup.Records{Epoch: epoch, Offsets: offsets}
	l.session.member.sendOwnCommand(consumergroup.Redirect{Records: records, TopicID: to.TopicID, Partition: to.Index})
}

// give passes on one frame of a delivery. It reports false if the pull must end without it.
func (l *pull) give(g consumergroup.Granted, d *arusv1.Delivery, frame batch.Frame) bool {
	p, h := l.puller, frame.Header()
	pulled := Pulled{Topic: d.GetTopic(), Partition: Partition{g.TopicID, g.Partition}, Offset: h.BaseOffset, Frame: frame, Failures: g.Failures}
	if d.SourceOffset != nil {
		pulled.Partition, pulled.Offset = Partition{l.topicID(d.GetTopic()), d.GetPartition()}, d.GetSourceOffset()
		if !p.canShow(pulled.Partition, pulled.Offset) {
			l.redirect(g.Epoch, []int64{h.BaseOffset}, pulled.Partition)
			return true
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// Once the session has ended, the member may have told the coordinator which records it holds.
	if l.session.ctx.Err() != nil || !l.to.Take(pulled) {
		return false
	}
	if p.held[pulled.Partition] == nil {
		p.held[pulled.Partition] = make(map[int64]lease, len(g.Offsets))
	}
	held := p.held[pulled.Partition]
	before := len(held)
	for i := range int64(h.Count) {
		held[pulled.Offset+i] = lease{g.Epoch, h.BaseOffset + i, g.Failures}
	}
	p.heldCount += len(held) - before
	l.room, l.given, p.lastGiven = l.room-h.Count, true, time.Now()
	return true
}

// topicID returns the id of the topic that has a name now, or "".
func (l *pull) topicID(name string) string {
	if topic := l.puller.hub.node.Catalog.Folded(name); topic.GetName() == name {
		return topic.GetId()
	}
	return ""
}

// canShow reports whether the client fetches a partition, and holds no record at an offset of it.
func (p *Puller) canShow(partition Partition, offset int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, taken := p.held[partition][offset]
	return p.partitions[partition] && !taken
}

// takeUpTo removes the first records of the session's oldest unsent grant, if it has one.
func (s *Session) takeUpTo(most int) (g consumergroup.Granted, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queueMember
	switch {
	case len(q.grants) == 0:
		return g, false
	case len(q.grants[0].Offsets) <= most:
		return q.takeGrant(), true
	}
	g = q.grants[0]
	g.Offsets, q.grants[0].Offsets = g.Offsets[:most], g.Offsets[most:]
	q.unsent -= most
	return g, true
}

// putBack undoes takeUpTo.
func (s *Session) putBack(g consumergroup.Granted) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queueMember
	q.grants = slices.Insert(q.grants, 0, g)
	q.unsent += len(g.Offsets)
}
