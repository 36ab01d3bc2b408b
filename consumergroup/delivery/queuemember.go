package delivery

import (
	"errors"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/consumergroup/batchcache"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
)

// queueMember is the state of a session in a queue group. The coordinator says which records the member gets, and the
// session reads them on its own broker. The session's lock guards it.
type queueMember struct {
	session *Session
	term    uint64
	grants  []consumergroup.Granted // yet to be sent
	unsent  int                     // how many records those grants have
	stalled map[uint64]bool         // the epochs that the client knows cannot be read
	// watches are on the partitions that this broker has failed to read, by epoch. A watched partition is polled, so a
	// read of it fails at once and does not hold up the other partitions.
	watches map[consumergroup.Epoch]func()
	retired bool // the member holds no records, and will be granted no more
}

// maxUnsent is well over any prefetch. Only a client that settles records without reading them can reach it.
const maxUnsent = 40_000

// addGrant queues a grant. The lock is held.
func (q *queueMember) addGrant(g consumergroup.Granted) {
	s := q.session
	if err := s.checkAssignedTopic(g.Topic); err != nil {
		s.end(err)
		return
	}
	q.unsent += len(g.Offsets)
	if q.unsent > maxUnsent {
		s.end(errs.LimitExceeded.New("the client has left %d records unread; it must keep reading its stream", maxUnsent))
		return
	}
	q.grants = append(q.grants, g)
	s.outbox.wakeSender()
}

// takeGrant removes the oldest unsent grant. There must be one. The lock is held.
func (q *queueMember) takeGrant() consumergroup.Granted {
	g := q.grants[0]
	q.grants[0] = consumergroup.Granted{}
	q.grants = q.grants[1:]
	q.unsent -= len(g.Offsets)
	return g
}

// recovered notes that an epoch's records can be read. The lock is held.
func (q *queueMember) recovered(epoch consumergroup.Epoch) {
	if unwatch := q.watches[epoch]; unwatch != nil {
		unwatch()
	}
	delete(q.watches, epoch)
	delete(q.stalled, uint64(epoch))
}

// becomeQueueMember makes the session a queue's member, before it runs. The lock is held.
func (s *Session) becomeQueueMember(event consumergroup.Joined) {
	s.queueMember = &queueMember{session: s, term: event.Term, stalled: map[uint64]bool{}, watches: map[consumergroup.Epoch]func(){}}
	for _, topic := range event.Topics { // Check before the client can send a command, since it could settle records without receiving them.
		if err := s.checkAssignedTopic(topic); err != nil {
			s.end(err)
		}
	}
	s.member.opened.Mode = arusv1.GroupMode_GROUP_MODE_QUEUE
	if event.Lease > 0 {
		s.member.opened.ProgressTimeout = durationpb.New(event.Lease)
	}
	s.outbox.put(&arusv1.Event{Kind: &arusv1.Event_Assigned{Assigned: &arusv1.Assigned{Held: event.Held}}})
}

// reportStall tells a queue's member of a stall, once. The lock is held.
func (q *queueMember) reportStall(stalled *arusv1.Stalled) {
	if !q.stalled[stalled.GetEpoch()] {
		q.stalled[stalled.GetEpoch()] = true
		q.session.outbox.put(&arusv1.Event{Kind: &arusv1.Event_Stalled{Stalled: stalled}})
	}
}

// serveGrant sends the records of a grant, and returns how many events that took.
func (q *queueMember) serveGrant(g consumergroup.Granted, send func(*arusv1.Event) error) (sent int, err error) {
	s := q.session
	buffers, maxBytes := s.turnBuffers()
	defer buffers.free()
	defer s.memory.Hold(0)
	for len(g.Offsets) > 0 {
		s.mu.Lock()
		draining := s.cursors.draining
		s.mu.Unlock()
		if draining {
			s.member.sendOwnCommand(consumergroup.Return{Records: grantedRecords(g)})
			break
		}
		t, count, err := q.readGrant(g, buffers, maxBytes)
		s.memory.Hold(buffers.size() + eventCost*int64(len(t.events)))
		if err != nil {
			q.stallGrant(g, err)
			break
		}
		for _, event := range t.events {
			if err := send(event); err != nil {
				return sent, err
			}
		}
		if !t.records { // These records no longer exist, so ack them on the client's behalf.
			s.member.sendOwnCommand(consumergroup.Ack{Epoch: g.Epoch, Offsets: g.Offsets[:count]})
		}
		sent, g.Offsets = sent+len(t.events), g.Offsets[count:]
		s.mu.Lock()
		q.recovered(g.Epoch)
		s.mu.Unlock()
	}
	return sent, nil
}

func grantedRecords(g consumergroup.Granted) consumergroup.Records {
	return consumergroup.Records{Epoch: g.Epoch, Offsets: g.Offsets}
}

// stallGrant returns the records of a grant that cannot be read to the queue, and tells the client why.
func (q *queueMember) stallGrant(g consumergroup.Granted, err error) {
	s := q.session
	if s.endsSession(err) {
		s.end(err)
	}
	if s.ctx.Err() != nil {
		return
	}
	s.member.sendOwnCommand(consumergroup.Return{Records: grantedRecords(g), Unreadable: true})
	p, missing := s.hub.node.Partition(s.ctx, g.TopicID, g.Partition)
	if errors.Is(err, errs.TopicNotFound) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if missing == nil && q.watches[g.Epoch] == nil {
		q.watches[g.Epoch] = p.Watch(func() {})
	}
	q.reportStall(&arusv1.Stalled{Epoch: uint64(g.Epoch), Topic: g.Topic, Partition: g.Partition, Error: errs.ToProto(err)})
}

// readGrant reads as many of a grant's first records as fit one delivery, or a gap if they are gone. If they were
// compacted or erased, the turn has no event. count is how many of the grant's offsets the turn covers.
func (q *queueMember) readGrant(g consumergroup.Granted, b *buffers, maxBytes int) (t turn, count int, err error) {
	s := q.session
	p, err := s.hub.node.Partition(s.ctx, g.TopicID, g.Partition)
	if err != nil {
		return t, 0, err
	}
	b.cutter.Reset(b.plain)
	var records batchcache.Records
	for _, offset := range g.Offsets {
		if offset >= records.Next {
			records, err = q.readCached(p, g, offset)
		}
		item := records.At(offset)
		if item == nil || !b.cutter.Fits(*item, maxBytes) {
			break
		}
		b.cutter.Add(*item)
		count++
	}
	if count > 0 { // Ignore a read error here: the next call starts at the record that failed, and meets the error again.
		b.plain, t.records = b.cutter.Frames(), true
		delivery := &arusv1.Delivery{Epoch: uint64(g.Epoch), Topic: g.Topic, Partition: g.Partition, Failures: g.Failures}
		err = s.addRecords(&t, delivery, b.plain, names.IsRetryTopic(g.Topic))
		return t, count, err
	}
	if err != nil {
		return t, 0, err
	}
	first := g.Offsets[0]
	for _, offset := range g.Offsets {
		if offset != first+int64(count) || offset >= records.Next || records.At(offset) != nil {
			break
		}
		count++
	}
	if records.Gap {
		t.addGap(&arusv1.Gap{Epoch: uint64(g.Epoch), Topic: g.Topic, Partition: g.Partition, StartOffset: first, EndOffset: first + int64(count)})
	}
	return t, count, nil
}

// readCached is batchcache.Cache.Read for an offset that the partition is known to have reached.
func (q *queueMember) readCached(p *cluster.Partition, g consumergroup.Granted, offset int64) (batchcache.Records, error) {
	s := q.session
	source := batchcache.Source{Term: q.term, TopicID: g.TopicID, Partition: g.Partition}
	records, err := s.hub.cache.Read(s.ctx, p, source, offset)
	if err == nil && records.Next == offset { // The record reached the coordinator before this broker, so catch up and read again.
		_, err = p.Bounds(s.ctx)
		if err == nil {
			records, err = s.hub.cache.Read(s.ctx, p, source, offset)
		}
	}
	if err == nil && records.Next == offset {
		err = errs.Unavailable.New("partition %d of topic %q has yet to reach offset %d", g.Partition, g.Topic, offset)
	}
	return records, err
}
