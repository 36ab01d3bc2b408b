package consumergroup

import (
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// maxTrimGaps bounds the gaps that a queue reports for one trim of a partition.
const maxTrimGaps = 16

// TrimTopic raises the floors of some of a topic's partitions, whether or not groups still need the records. It is
// refused only while one of the records is being dead-lettered, because its group counts on that copy.
type TrimTopic struct {
	Topic string
	Trims []Trim
}

func (c TrimTopic) run(s *step) error {
	pending := s.indexHolds(func(*group) bool { return false })
	for _, t := range c.Trims {
		if offset := pending.oldestNeeded(c.Topic, partitionID{t.TopicID, t.Partition}); offset < t.Offset {
			return errs.Unavailable.New("offset %d of partition %d of topic %q has yet to be stored as a dead letter; "+
				"try again, or trim only the records before it", offset, t.Partition, c.Topic)
		}
	}
	for _, t := range c.Trims {
		s.raiseFloor(partitionID{t.TopicID, t.Partition}, t.Offset)
	}
	for _, g := range s.groups {
		if g.queue == nil || g.binding(c.Topic) == nil {
			continue
		}
		for _, t := range c.Trims {
			if p := g.partition(t.TopicID, t.Partition); p != nil {
				s.skipTrimmed(p)
			}
		}
	}
	return nil
}

// catchUpWithTrims moves a queue that a member has just joined past the records that were trimmed while it had none.
// It does nothing while members of the last coordinator may still hold records, since their keys must stay blocked.
func (s *step) catchUpWithTrims(g *group) {
	if len(g.inherited) > 0 {
		return
	}
	for p := range g.partitions {
		s.skipTrimmed(p)
	}
}

// skipTrimmed moves a queue up to a partition's floor, and reports the gaps to a member. With no member to tell, it
// does nothing.
//
// A stream group needs no such step, because its member meets the gap when it reads the log. A queue would go on
// handing out the trimmed records that are in a cache, and those that wait for a retry would block their keys.
func (s *step) skipTrimmed(p *partition) {
	floor := s.floorOf(p.partitionID())
	if floor == 0 || p.window == nil || p.window.Floor() >= floor {
		return
	}
	subscriber := p.subscriber()
	if subscriber == nil {
		return
	}
	for _, gap := range p.gapsBefore(floor) {
		s.notify(subscriber, Gap{gap})
	}
	s.cancelScan(p)
	p.window.Skip(floor)
	s.dispatchLater(p.group)
}

// gapsBefore returns the ranges of a queue's records before an offset that are unsettled or unread. If there are too
// many, the last one also spans the settled records between the rest.
func (p *partition) gapsBefore(offset int64) (gaps []*arusv1.Gap) {
	add := func(start, end int64) {
		if last := len(gaps) - 1; last >= 0 && (gaps[last].EndOffset == start || len(gaps) == maxTrimGaps) {
			gaps[last].EndOffset = end
			return
		}
		gaps = append(gaps, &arusv1.Gap{Epoch: p.Epoch, Topic: p.binding.Topic, Partition: p.index, StartOffset: start, EndOffset: end})
	}
	for unsettled := range p.window.UnsettledOffsets {
		if unsettled >= offset {
			break
		}
		if r, _ := p.window.Peek(unsettled); r == nil || r.Holder() == nil { // A member that holds a record may still finish it.
			add(unsettled, unsettled+1)
		}
	}
	if cursor := p.window.Cursor(); cursor < offset {
		add(cursor, offset)
	}
	return gaps
}

// Readers returns the names of the groups that are bound to a topic.
func (m *Machine) Readers(topic string) (groups []string) {
	for _, g := range m.groups {
		if g.binding(topic) != nil && !g.deleting() {
			groups = append(groups, g.name)
		}
	}
	return groups
}

// Overtaken returns, for each trim that may pass a group, the forward move that would skip the same records.
func (m *Machine) Overtaken(group string, trims []Trim) (moves []Move) {
	g, err := m.group(group)
	if err != nil { // It has been deleted, so nothing passes it.
		return nil
	}
	for _, t := range trims {
		if p := g.partition(t.TopicID, t.Partition); p != nil && p.Committed < t.Offset {
			moves = append(moves, m.describeMove(p, Target{TopicID: t.TopicID, Partition: t.Partition, Offset: t.Offset, Forward: true}))
		}
	}
	return moves
}
