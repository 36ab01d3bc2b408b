package consumergroup

import (
	"math"

	"github.com/arusmq/arus/consumergroup/internal/ranges"
)

// Reconcile adjusts every group to logs that have lost their last records, as when a cluster is recovered without its
// majority. The lost offsets will be used again. So no group may stay past a log's end, and no member may resume from
// the offsets that it had received.
//
// The Machine must then be dropped, because a Perform that is under way has the old producer id and sequence.
type Reconcile struct {
	// End returns the offset after a partition's last record, if that is known.
	End func(topicID string, partition int32) (int64, bool)
	// ProducerID returns a new id each time. Each group needs one, because its dead-letter and retry topics may have
	// lost sequences that the group has used, or may have sequences that the group has lost.
	ProducerID func() uint64
}

func (c Reconcile) run(s *step) error {
	for _, g := range inOrder(s.groups) {
		g.ProducerId, g.DeadLetterSequence, g.RetrySequence = c.ProducerID(), 0, 0
		g.RetryProducerId = 0
		if end, known := c.End(g.DeadLetterTopicId, 0); known && end < g.DeadLetterEnd {
			g.DeadLetters, g.DeadLetterEnd = ranges.Set(g.DeadLetters).Without(ranges.Set{{Start: end, End: math.MaxInt64}}), end
		}
		s.save(g)
		s.removeKafkaMembers(g)
		s.dropPending(g) // Their offsets may be lost.
		if oldest := g.oldestIntent((*intent).isDeadLetter); oldest != nil {
			// The batch's offsets might be reused for larger records, so its old size might no longer fit.
			oldest.BatchSize = 0
			s.saveIntent(oldest)
		}
		for p := range g.partitions {
			end, known := c.End(p.binding.TopicId, p.index)
			if !known {
				end = math.MaxInt64
			}
			s.reconcile(p, end)
		}
	}
	// Delete the floors, because a recovered log accepts records at once, and new records might get offsets below its
	// old floor. Retention raises the floors again.
	for at, f := range s.floors {
		f.gone = true
		delete(s.floors, at)
		s.save(f)
	}
	return nil
}

func (s *step) reconcile(p *partition, end int64) {
	if p.window != nil {
		p.window.Truncate(end)
		// Bundled dead letters name the epoch that is ending, so their failure states could not be rebuilt from the
		// bundle.
		p.window.SaveDeadLettering()
		s.saveWindow(p)
		s.saveProgress(p)
		p.Epoch = uint64(s.newEpoch()) // The next coordinator opens the window under this epoch.
		s.save(p)
		return
	}
	if len(p.Expired) > 0 {
		p.Expired = ranges.Set(p.Expired).Without(ranges.Set{{Start: end, End: math.MaxInt64}})
		s.save(p)
	}
	if end < p.Committed || end == p.Committed && p.Failure != nil {
		s.moveTo(p, end)
	}
	if p.KafkaCommit != nil && p.KafkaCommit.Offset > end {
		s.moveTo(p, p.Committed)
	}
	if owner := p.owner(); owner != nil && !p.deadLettering() {
		s.beginEpoch(p, owner)
	}
}
