package consumergroup

import (
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

// A place is a partition of a topic.
type place struct {
	topicID   string
	partition int32
}

func (p place) String() string { return stored.Log(p.topicID, p.partition) }

// A floor is where a partition of an until-acked topic is to begin. It is committed before
// the partition is trimmed, so a binding or a seek either lowers it or is kept above it.
type floor struct {
	*stored.Floor
	place
	gone bool
}

func (f *floor) trim() Trim { return Trim{f.topicID, f.partition, f.Offset} }

func (m *Machine) floorOf(at place) int64 {
	if f := m.floors[at]; f != nil {
		return f.Offset
	}
	return 0
}

func errDropped(topic string, partition int32, offset int64) error {
	return errs.OffsetOutOfRange.New("offset %d of partition %d of topic %q is gone: its groups have settled it", offset, partition, topic)
}

// Sweep does what need not be done at once. It passes the records that idle
// groups do not choose, and has until-acked topics drop those that are settled.
type Sweep struct {
	UntilAcked func(topicID string) bool
	// Beyond reports whether a partition is worth a look for records from an offset on.
	Beyond func(topicID string, partition int32, offset int64) bool
}

func (c Sweep) run(s *step) error {
	needed := map[string][]int64{} // the oldest offset that a group needs, by topic id and partition
	for _, g := range s.groups {
		for p := range g.partitions {
			if p.window != nil {
				s.saveProgress(p)
			}
			if p.mayPass() && c.Beyond(p.binding.TopicId, p.index, p.Committed) {
				s.passUnchosen(p)
			}
		}
		for topicID, partitions := range g.topics {
			if g.Config.GetRetains() && c.UntilAcked(topicID) {
				needed[topicID] = lowest(needed[topicID], partitions)
			}
		}
	}
	for _, g := range s.groups { // A seek or an unbinding may have left behind a record that is yet to be copied.
		for _, i := range g.intents {
			if d := i.GetDeadLetter(); d != nil && int(d.Partition) < len(needed[d.TopicId]) {
				needed[d.TopicId][d.Partition] = min(needed[d.TopicId][d.Partition], d.Offset)
			}
		}
	}
	for topicID, offsets := range needed {
		for i, offset := range offsets {
			s.raiseFloor(place{topicID, int32(i)}, offset)
		}
	}
	return nil
}

// lowest lowers offsets, which are nil for the first group, to another group's. It leaves
// out the partitions that either has yet to learn of, since all of their records are needed.
func lowest(offsets []int64, partitions []*partition) []int64 {
	lower := make([]int64, 0, len(partitions))
	for i, p := range partitions {
		if offsets == nil {
			lower = append(lower, p.Committed)
		} else if i < len(offsets) {
			lower = append(lower, min(offsets[i], p.Committed))
		}
	}
	return lower
}

func (s *step) raiseFloor(at place, offset int64) {
	if offset > s.floorOf(at) {
		f := &floor{Floor: &stored.Floor{Offset: offset}, place: at}
		s.floors[at] = f
		s.save(f)
		s.emit(f.trim())
	}
}
