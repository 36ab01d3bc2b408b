package consumergroup

import (
	"github.com/arusmq/arus/consumergroup/internal/ranges"
	"github.com/arusmq/arus/internal/errs"
)

// Each dead letter has its own intent (see intents.go). The dead letters are written to their topic in batches, oldest
// first. The topic stores only one batch for each producer sequence number, so every coordinator must put the same dead
// letters in the batch of a given sequence. A batch therefore holds only the oldest dead letter, unless a SizeBatch
// with a larger size was committed before the batch was first sent.

// maxDeadLetterBatch bounds the dead letters in a batch.
const maxDeadLetterBatch = 4_096

// oldestDeadLetters returns up to limit of the dead letters that are yet to be stored.
func (g *group) oldestDeadLetters(limit int) (oldest []*intent) {
	for _, i := range g.intents {
		if len(oldest) == limit {
			break
		}
		if i.isDeadLetter() {
			oldest = append(oldest, i)
		}
	}
	return oldest
}

// currentBatch returns the dead letters in the batch that has the group's next sequence.
func (g *group) currentBatch() []*intent {
	oldest := g.oldestIntent((*intent).isDeadLetter)
	if oldest == nil {
		return nil
	}
	return g.oldestDeadLetters(max(1, int(oldest.BatchSize)))
}

// performDeadLetters emits a Perform for the waiting dead letters, if there are any. No batch has been sent with this
// sequence number yet, so the coordinator is free to choose the batch's size.
func (s *step) performDeadLetters(g *group) {
	s.emitBatch(g, g.oldestDeadLetters(maxDeadLetterBatch), true)
}

// resumeDeadLetters emits a Perform for exactly the batch that the previous coordinator might have sent.
func (s *step) resumeDeadLetters(g *group) {
	s.emitBatch(g, g.currentBatch(), false)
}

func (s *step) emitBatch(g *group, letters []*intent, unsized bool) {
	if len(letters) == 0 {
		return
	}
	work := Perform{Group: g.name, Intent: letters[0].Intent, ProducerID: g.ProducerId, Sequence: g.DeadLetterSequence, Unsized: unsized}
	for _, i := range letters {
		work.DeadLetters = append(work.DeadLetters, i.GetDeadLetter())
	}
	s.emit(work)
}

// SizeBatch records how many of an Unsized Perform's DeadLetters go in its batch. Release 1 assumes that every batch
// has one dead letter, so this needs feature.Release2.
type SizeBatch struct {
	Group  string
	Intent uint64
	Size   int
}

func (c SizeBatch) run(s *step) error {
	oldest, err := s.performing(c.Group, c.Intent)
	if err != nil {
		return err
	}
	oldest.BatchSize = int32(c.Size)
	s.saveIntent(oldest)
	return nil
}

// finishDeadLetters adds a stored batch to the group's list of dead letters, and moves the group past their records.
func (s *step) finishDeadLetters(g *group, c Finish) {
	batch := g.currentBatch()
	s.closeIntents(g, batch)
	g.DeadLetterSequence++
	g.DeadLetterTopicId = c.TopicID
	if c.Count > 0 {
		if c.Offset < g.DeadLetterEnd { // A repair has truncated the topic, so the dead letters from this offset on are lost.
			g.DeadLetters = ranges.Set(g.DeadLetters).Without(ranges.Set{{Start: c.Offset, End: g.DeadLetterEnd}})
			g.deadLetterTrim.offset = 0
		}
		g.DeadLetterEnd = c.Offset + int64(c.Count)
		g.DeadLetters = ranges.Set(g.DeadLetters).Append(c.Offset, g.DeadLetterEnd)
	}
	for _, i := range batch {
		letter := i.GetDeadLetter()
		if p := g.partition(letter.TopicId, letter.Partition); p != nil {
			s.advancePastDeadLetter(p, letter.Offset, i.Id)
		}
	}
	s.performDeadLetters(g)
}

// checkRoomForDeadLetter fails if too many dead letters are waiting to be stored. The limit is higher than the number
// of records in a queue's windows. So it is reached only if dead letters wait for long, and meanwhile seeks move the group
// on or the records that it has set aside fail too.
func (g *group) checkRoomForDeadLetter() error {
	if len(g.intents) < maxIntents {
		return nil
	}
	partitions := 0
	for _, topic := range g.topics {
		partitions += len(topic)
	}
	if len(g.intents) < maxIntents+partitions*g.unsettledLimit() {
		return nil
	}
	return errs.Unavailable.New("group %q has too many dead letters waiting to be stored; see the broker's log", g.name)
}
