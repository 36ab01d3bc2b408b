package consumergroup

import (
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

// A partitionID names a partition by its topic's id and its number.
type partitionID struct {
	topicID   string
	partition int32
}

func (p partitionID) String() string { return stored.Log(p.topicID, p.partition) }

// A floor is the offset up to which a partition is allowed to be trimmed. It is committed before retention, by acks or
// by age, trims the partition. So a new binding or a seek cannot race with a trim: either it comes first, and the floor
// does not rise past a group that holds records, or it comes later, and starts at or above the floor.
type floor struct {
	*stored.Floor
	partitionID
	gone bool
}

func (f *floor) trim() Trim { return Trim{f.topicID, f.partition, f.Offset} }

func (m *Machine) floorOf(at partitionID) int64 {
	if f := m.floors[at]; f != nil {
		return f.Offset
	}
	return 0
}

func errDropped(topic string, partition int32, offset int64) error {
	return errs.OffsetOutOfRange.New("offset %d of partition %d of topic %q is gone: retention has removed it", offset, partition, topic)
}

// Sweep does the periodic work. It moves idle groups past the records that their filters leave out, looks for
// records that can expire in queues with no member, and trims the settled records of until-acked and dead-letter topics.
type Sweep struct {
	UntilAcked func(topicID string) bool
	// Beyond reports whether a partition should be scanned for records at or after an offset.
	Beyond func(topicID string, partition int32, offset int64) bool
}

func (c Sweep) run(s *step) error {
	// The until-acked topics that have a group which releases records (see holds.go), by topic id.
	released := map[string]*stored.Binding{}
	for _, g := range s.groups {
		for p := range g.partitions {
			if p.window != nil {
				s.saveProgress(p)
			}
			if p.maySkipUnmatched() && c.Beyond(p.binding.TopicId, p.index, p.Committed) {
				s.skipUnmatched(p)
			}
			if from, due := p.previewFrom(); due && c.Beyond(p.binding.TopicId, p.index, from) {
				s.beginPreview(p)
			}
		}
		if g.deadLetterTrim.held {
			s.trimDeadLetters(g)
		}
		for _, b := range g.Bindings {
			if g.releases() && c.UntilAcked(b.TopicId) {
				released[b.TopicId] = b
			}
		}
	}
	if len(released) == 0 {
		return nil
	}
	holds := s.indexHolds((*group).holds)
	for _, b := range released {
		for i := range b.Partitions {
			at := partitionID{b.TopicId, i}
			s.raiseFloor(at, holds.oldestNeeded(b.Topic, at))
		}
	}
	return nil
}

// Expired is the records of a partition, before Offset, that are past their topic's age.
type Expired struct {
	Topic     string
	TopicID   string
	Partition int32
	Offset    int64
}

// Expire raises floors over the expired records that no queue holds.
type Expire struct {
	Partitions []Expired
	// Removable receives, for each of Partitions, the offset before which its records may be removed.
	Removable []int64
}

func (c Expire) run(s *step) error {
	holds := s.indexHolds((*group).holdsExpired)
	for i, p := range c.Partitions {
		at := partitionID{p.TopicID, p.Partition}
		s.raiseFloor(at, min(p.Offset, holds.oldestNeeded(p.Topic, at)))
		c.Removable[i] = min(p.Offset, s.floorOf(at))
	}
	return nil
}

func (s *step) raiseFloor(at partitionID, offset int64) {
	if offset > s.floorOf(at) {
		f := &floor{Floor: &stored.Floor{Offset: offset}, partitionID: at}
		s.floors[at] = f
		s.save(f)
		s.emit(f.trim())
	}
}
