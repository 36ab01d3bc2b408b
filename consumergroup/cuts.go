package consumergroup

import (
	"math"
	"slices"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
)

// When a topic gains partitions, keys move to other partitions. The catalog then has a cut: the offset in each partition
// where the records of the new count begin. A group keeps each key's order by finishing the records before a cut, in
// every partition, before it gets any record after it.
//
// The machine stores nothing for this. It works out each partition's Limit from the cuts and the committed offsets.
// Stream members' sessions keep to those limits, and the machine itself does in a queue.

// A Limit says how far a group may read a partition. The zero Limit is that of a topic which has never grown.
type Limit struct {
	// Partitions is the count after the latest growth that the limit allows for. If the partition shows a later growth,
	// it may have a cut that the machine has yet to hear of, so nothing may be delivered until the limit changes.
	Partitions int32
	// AtCut means that nothing may be delivered from Offset on.
	AtCut  bool
	Offset int64
}

// unordered is the limit of a queue that does not keep key order.
var unordered = Limit{Partitions: math.MaxInt32}

// Allows reports whether the record at an offset may be delivered.
func (l Limit) Allows(offset int64) bool { return !l.AtCut || offset < l.Offset }

// Limited changes the limit of a stream member's epoch.
type Limited struct {
	Epoch Epoch
	Limit Limit
}

func (Limited) event() {}

// followGrowths takes the catalog's growths, and schedules new limits for the groups whose topics' growths have changed.
func (s *step) followGrowths(growths map[string]*stored.Growth) {
	for _, g := range inOrder(s.groups) {
		changed := func(b *stored.Binding) bool { return growths[b.TopicId] != s.growths[b.TopicId] }
		if slices.ContainsFunc(g.Bindings, changed) {
			s.limitLater(g)
		}
	}
	s.growths = growths
}

// limitLater schedules one update of a group's limits for the end of the step.
func (s *step) limitLater(g *group) {
	if !slices.Contains(s.unlimited, g) {
		s.unlimited = append(s.unlimited, g)
	}
}

// noteMove schedules new limits if a partition's committed offset is about to cross a cut, in either direction.
func (s *step) noteMove(p *partition, to int64) {
	for _, cut := range s.growths[p.binding.TopicId].GetCuts() {
		if at := cut.Offset(p.index); (p.Committed < at) != (to < at) {
			s.limitLater(p.group)
		}
	}
}

// updateLimits gives each of a group's partitions the limit that it should have now.
func (s *step) updateLimits(g *group) {
	g.awaitsWithdrawn = false
	for _, b := range g.Bindings {
		growth := s.growths[b.TopicId]
		if growth == nil {
			continue
		}
		cut := g.unfinishedCut(b.TopicId, growth)
		if cut != nil && g.queue != nil && g.queue.Withdrawn() > 0 {
			g.awaitsWithdrawn = true
		}
		for _, p := range g.topics[b.TopicId] {
			p.cut = cut
			s.setLimit(p, p.limitFor(growth))
		}
	}
}

// unfinishedCut returns the oldest cut of a topic that the group has yet to finish and must wait at, or nil.
func (g *group) unfinishedCut(topicID string, growth *stored.Growth) *stored.Cut {
	if !g.Config.GetKeyOrder() {
		return nil
	}
	for _, cut := range growth.GetCuts() {
		for i := range int32(len(cut.GetOffsets())) {
			if p := g.partition(topicID, i); p == nil || !p.reached(cut) {
				return cut
			}
		}
	}
	return nil
}

// reached reports whether the group has finished the partition's records before a cut.
func (p *partition) reached(cut *stored.Cut) bool {
	offset := cut.Offset(p.index)
	if offset == stored.Uncut || p.Committed < offset {
		return false
	}
	// A record that a seek or a trim has skipped may still be running, and its key may have moved to another partition.
	return p.window == nil || !p.window.HeldBefore(offset)
}

func (p *partition) limitFor(growth *stored.Growth) Limit {
	switch {
	case !p.group.Config.GetKeyOrder():
		return unordered
	case p.cut == nil:
		return Limit{Partitions: growth.GetPartitions()}
	}
	// The offset of a partition that has yet to be cut is negative, so nothing of it is delivered.
	return Limit{Partitions: growth.GetPartitions(), AtCut: true, Offset: p.cut.Offset(p.index)}
}

func (s *step) setLimit(p *partition, limit Limit) {
	if limit == p.limit {
		return
	}
	p.limit = limit
	if p.window != nil {
		p.limitWindow()
		s.requestScan(p)
	} else if owner := p.owner(); owner != nil {
		s.notify(owner, Limited{Epoch(p.Epoch), limit})
	}
}

// limitWindow keeps a queue from granting the records after a cut that it has already read, as after a seek back in another
// partition.
func (p *partition) limitWindow() {
	stop := int64(math.MaxInt64)
	if p.limit.AtCut && p.limit.Offset != stored.Uncut {
		stop = p.limit.Offset
	}
	p.window.StopAt(stop)
}

// limitAssignments gives the step's assignments their limits, which are known only at the end of the step. An
// assignment must bring its limit with it, since its session starts to deliver at once.
func (s *step) limitAssignments() {
	if len(s.assigned) == 0 || len(s.growths) == 0 {
		return
	}
	for _, effect := range s.effects {
		notice, _ := effect.(Notice)
		assigned, _ := notice.Event.(Assigned)
		for i, a := range assigned {
			if m := s.sessions[notice.Session]; m != nil && m.group.partition(a.TopicID, a.Partition) != nil {
				assigned[i].Limit = m.group.partition(a.TopicID, a.Partition).limit
			}
		}
	}
}

// mayAdmit reports whether the partition's limit lets a queue take in any of a scan.
func (p *partition) mayAdmit(c Scanned) bool {
	return c.GrownTo <= p.limit.Partitions && p.limit.Allows(p.window.Cursor())
}

// within returns the part of a scan that a limit allows.
func (c Scanned) within(limit Limit) Scanned {
	if c.Gap || limit.Allows(c.Next) {
		return c
	}
	if end := slices.IndexFunc(c.Items, func(item Item) bool { return !limit.Allows(item.Offset) }); end >= 0 {
		c.Items = c.Items[:end]
	}
	c.Next, c.More, c.Full = limit.Offset, false, false
	return c
}

// cutStatus returns the partition's progress toward the cut that its group must finish, or nil. Kafka's clients read
// the partitions themselves, so they wait at no cut.
func (p *partition) cutStatus() *arusv1.CutStatus {
	if p.cut == nil || p.group.kafka != nil {
		return nil
	}
	status := &arusv1.CutStatus{PartitionsBefore: int32(len(p.cut.GetOffsets())), PartitionsAfter: p.cut.GetPartitions(), Reached: p.reached(p.cut)}
	if offset := p.cut.Offset(p.index); offset != stored.Uncut {
		status.Offset = &offset
	}
	return status
}

// WaitsAtCut reports whether the partition has records that wait for the group to finish a cut in other partitions.
// The view's lag must have been measured.
func (v PartitionView) WaitsAtCut() bool { return v.Cut.GetReached() && v.Lag > 0 }
