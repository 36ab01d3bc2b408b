package consumergroup

import (
	"github.com/arusmq/arus/consumergroup/internal/queue"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
)

// A Target is an offset in a partition.
type Target struct {
	TopicID   string
	Partition int32
	Offset    int64
	// Forward settles the records before Offset and repeats nothing, so a group that has passed Offset stays where it
	// is. Otherwise a new epoch delivers every record from Offset on.
	Forward bool
}

// Seek moves committed offsets, back as well as forward.
type Seek struct {
	Group   string
	Targets []Target
	// Session, if set, is the member that asks for the seek, which must own every target partition.
	Session Session
	// Exact means that the offsets were named, and not resolved from an edge or a time. An offset below its partition's
	// floor is refused if Exact is set, and is otherwise raised to the floor.
	Exact bool
	// Moves, if set, receives what is done for each target.
	Moves *[]Move
}

// A Move is what a seek does in one partition, with the group's state there just before it.
type Move struct {
	// Target has the offset that the group goes on from.
	Target
	Committed int64 // -1 if the group has no committed offset
	// Floor is where the partition begins once it has been trimmed.
	Floor int64
	// The group is done with the records before Cursor, except those in Pending.
	Cursor int64
	// Pending is the offsets of a queue's records that are yet to be processed.
	// It leaves out those that are being dead-lettered.
	Pending queue.OffsetSet
	// InFlight counts the pending records that members hold and that the move skips or delivers again.
	InFlight int64
	// Filters is nil if the group reads every record.
	Filters []*arusv1.Filter
}

// Preview returns the moves that a seek would make now.
func (m *Machine) Preview(c Seek) ([]Move, error) {
	partitions, err := m.checkSeek(c)
	if err != nil {
		return nil, err
	}
	moves := make([]Move, len(partitions))
	for i, p := range partitions {
		moves[i] = m.describeMove(p, c.Targets[i])
	}
	return moves, nil
}

// checkSeek returns the partition of each target.
func (m *Machine) checkSeek(c Seek) ([]*partition, error) {
	g, err := m.group(c.Group)
	if err != nil {
		return nil, err
	}
	if err := g.checkNoKafkaMembers("whose next commits would undo a seek"); err != nil {
		return nil, err
	}
	partitions := make([]*partition, len(c.Targets))
	for i, t := range c.Targets {
		p := g.partition(t.TopicID, t.Partition)
		switch {
		case p == nil:
			return nil, errs.TopicNotFound.New("group %q no longer reads a topic that it was to seek in", g.name)
		case names.IsRetryTopic(p.binding.Topic):
			return nil, errs.InvalidRequest.New("a group cannot seek in its redriven records")
		case c.Session != 0 && (p.owner() == nil || p.owner().session != c.Session):
			return nil, errs.NotAssigned.New("the member does not hold %s", p.name())
		case c.Exact && t.Offset < m.floorOf(p.partitionID()):
			return nil, errDropped(p.binding.Topic, t.Partition, t.Offset)
		}
		if err := p.checkNoTransaction(); err != nil {
			return nil, err
		}
		partitions[i] = p
	}
	return partitions, nil
}

// destination returns the offset that the group goes on from after a seek.
func (m *Machine) destination(p *partition, t Target) int64 {
	offset := max(t.Offset, m.floorOf(p.partitionID()))
	if t.Forward {
		return max(offset, p.Committed)
	}
	return offset
}

func (m *Machine) describeMove(p *partition, t Target) Move {
	t.Offset = m.destination(p, t)
	move := Move{Target: t, Committed: p.committedOrNone(), Floor: m.floorOf(p.partitionID()), Cursor: p.Committed}
	if filtered(p.binding) {
		move.Filters = p.binding.Filters
	}
	if p.window == nil {
		if p.deadLettering() {
			move.Cursor++
		}
		return move
	}
	move.Cursor, move.Pending = p.window.Cursor(), p.window.Pending()
	for r := range p.window.UnpackedRecords() {
		if r.Holder() != nil && !r.GivenUp() && (!t.Forward || r.Offset() < t.Offset) {
			move.InFlight++
		}
	}
	return move
}

func (c Seek) run(s *step) error {
	partitions, err := s.checkSeek(c)
	if err != nil {
		return err
	}
	for i, p := range partitions {
		t := c.Targets[i]
		if c.Moves != nil {
			*c.Moves = append(*c.Moves, s.describeMove(p, t))
		}
		offset := s.destination(p, t)
		switch {
		case t.Forward && offset == p.Committed && p.agreesWithKafka():
		case t.Forward && p.window != nil:
			s.cancelScan(p)
			p.window.Skip(offset)
			s.dispatchLater(p.group)
		default:
			s.restartAt(p, offset)
		}
	}
	return nil
}

// restartAt begins a new epoch of p at an offset, and forgets what the group has settled or tried from there on.
func (s *step) restartAt(p *partition, offset int64) {
	s.cancelScan(p)
	p.Losses = nil
	s.moveTo(p, offset)
	if p.window == nil {
		s.restart(p)
		return
	}
	s.closeWindow(p)
	s.openWindow(p)
}
