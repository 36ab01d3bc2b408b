package consumergroup

import (
	"github.com/arusmq/arus/internal/names"
)

// openWindows opens a window for each partition of a queue group that lacks one, and requests records for all of the
// partitions. A window is the queue's state in one partition: how far it has read, and which records are unsettled.
func (s *step) openWindows(g *group) {
	for p := range g.partitions {
		if p.window == nil {
			s.openWindow(p)
		}
		s.requestScan(p)
	}
	s.dispatchLater(g)
}

// openWindow begins an epoch at the committed offset.
func (s *step) openWindow(p *partition) {
	g, epoch := p.group, s.newEpoch()
	p.Epoch, p.Cursor, g.epochs[epoch] = uint64(epoch), p.Committed, p
	p.window = g.queue.Open(p.Epoch, p.binding.Topic, p.partitionID().String(), p.Cursor)
	p.window.SetPriority(p.binding.Priority)
	p.reading = false
	p.limitWindow()
	s.save(p)
	s.requestScan(p)
}

func (s *step) closeWindow(p *partition) {
	delete(p.group.epochs, Epoch(p.Epoch))
	p.window.Close()
	s.saveWindow(p)
}

// unsettledLimit returns how many unsettled records each of a queue group's partitions may have, besides those
// that are set aside.
func (g *group) unsettledLimit() int {
	partitions := 0
	for _, b := range g.Bindings {
		if !names.IsRetryTopic(b.Topic) {
			partitions += int(b.Partitions)
		}
	}
	return max(maxUnsettled/max(partitions, 1), minUnsettled)
}

// dispatch ends a step for a queue group. It dead-letters the records that have expired, grants those that are ready,
// saves the windows that have changed, and requests more records for the windows that are running short.
func (s *step) dispatch(g *group) {
	if len(g.inherited) == 0 && s.expireQueue(g) {
		for _, grant := range g.queue.Dispatch(s.now) {
			p := g.epochs[Epoch(grant.Window.Epoch())]
			s.notify(g.members[grant.Worker.Member], Granted{
				Epoch: Epoch(p.Epoch), Topic: p.binding.Topic, TopicID: p.binding.TopicId, Partition: p.index,
				Offsets: grant.Offsets, Failures: grant.Failures,
			})
		}
	}
	for _, w := range g.queue.Changed() {
		p := g.epochs[Epoch(w.Epoch())]
		s.saveWindow(p)
		s.saveProgress(p)
		s.requestScan(p)
	}
}

// saveProgress saves a queue partition's cursor, and its committed offset: the offset before which every record is
// settled.
func (s *step) saveProgress(p *partition) {
	if floor := p.window.Floor(); floor != p.Committed {
		s.moveTo(p, floor)
	}
	if cursor := p.window.Cursor(); cursor != p.Cursor {
		p.Cursor = cursor
		s.save(p)
	}
}
