package consumergroup

import (
	"strings"

	"github.com/arusmq/arus/consumergroup/internal/ranges"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// Work that spans two Raft groups is done in three steps: the group commits an
// intent, the caller performs it, and the group commits that it is finished. A
// group performs one at a time, so its sequences need no window.

func (s *step) intend(g *group, work *stored.Intent) (id uint64) {
	g.LastIntent++
	work.Id = g.LastIntent
	i := &intent{Intent: work, group: g}
	g.intents = append(g.intents, i)
	s.save(g)
	s.save(i)
	if len(g.intents) == 1 {
		s.performNext(g)
	}
	return work.Id
}

func (s *step) performNext(g *group) {
	if len(g.intents) == 0 {
		return
	}
	next := Perform{Group: g.name, Intent: g.intents[0].Intent, ProducerID: g.ProducerId, Sequence: g.DeadLetterSequence}
	if next.Intent.GetRedrive() != nil {
		next.Sequence = g.RetrySequence
	}
	s.emit(next)
}

func errBusy(g *group) error {
	return errs.Unavailable.New("group %q has too many dead letters waiting to be stored; see the broker's log", g.name)
}

// Finish reports that a Perform is done.
type Finish struct {
	Group  string
	Intent uint64
	// Where its batch is. Count is 0 if the records no longer existed.
	TopicID string
	Offset  int64
	Count   int
}

func (c Finish) run(s *step) error {
	g := s.groups[strings.ToLower(c.Group)]
	if g == nil || len(g.intents) == 0 || g.intents[0].Id != c.Intent {
		return errs.Internal.New("group %q was not performing intent %d", c.Group, c.Intent)
	}
	done := g.intents[0]
	g.intents, done.gone = g.intents[1:], true
	s.save(done)
	s.save(g)

	switch work := done.Work.(type) {
	case *stored.Intent_DeadLetter:
		g.DeadLetterSequence++
		g.DeadLetterTopicId = c.TopicID
		if c.Count > 0 {
			g.DeadLetters, g.DeadLetterEnd = ranges.Set(g.DeadLetters).Append(c.Offset), c.Offset+1
		}
		if p := g.partition(work.DeadLetter.TopicId, work.DeadLetter.Partition); p != nil {
			s.unpark(p, work.DeadLetter.Offset, done.Id)
		}
	case *stored.Intent_Redrive:
		g.RetrySequence++
		if !g.deleting() {
			s.bind(g, Binding{Topic: names.RetryTopic(g.name), TopicID: c.TopicID, Start: []int64{0}})
		}
		s.trimDeadLetters(g)
	case *stored.Intent_Delete:
		g.gone = true
		delete(s.groups, strings.ToLower(g.name))
	}
	s.performNext(g)
	return nil
}

// unpark is done with a record whose dead letter is stored, unless a seek has been so already.
func (s *step) unpark(p *partition, offset int64, intent uint64) {
	if p.window != nil {
		if r := p.window.Find(offset); r != nil && r.Trouble().GetIntent() == intent {
			r.Settle()
			s.stir(p.group)
		}
	} else if p.Trouble.GetIntent() == intent {
		s.moveTo(p, offset+1)
		s.restart(p)
	}
}

// Take removes dead letters from a group, to redrive or discard them. Those to
// redrive must fit one batch.
type Take struct {
	Group string
	// Offsets must all be dead letters. With none, all of those before Before are taken.
	Offsets []int64
	Before  int64
	Redrive bool
	// Taken receives how many there were.
	Taken *int64
}

func (c Take) run(s *step) error {
	g, err := s.group(c.Group)
	if err != nil {
		return err
	}
	letters, chosen := ranges.Set(g.DeadLetters), ranges.Set{{End: c.Before}}
	if len(c.Offsets) > 0 {
		chosen = ranges.Of(c.Offsets...)
		if err := g.checkDeadLetters(chosen); err != nil {
			return err
		}
	}
	left := letters.Without(chosen)
	switch {
	case len(left) > max(len(letters), maxLetterRanges):
		return errs.LimitExceeded.New("that would leave the dead letters in over %d separate runs; take the oldest first", maxLetterRanges)
	case len(g.intents) >= maxIntents:
		return errBusy(g)
	}
	taken := letters.Without(left)
	*c.Taken, g.DeadLetters = taken.Count(), left
	s.save(g)
	if c.Redrive && len(taken) > 0 {
		s.intend(g, &stored.Intent{Work: &stored.Intent_Redrive{Redrive: &stored.Redrive{Ranges: taken}}})
	}
	s.trimDeadLetters(g)
	return nil
}

func (g *group) checkDeadLetters(chosen ranges.Set) error {
	for _, r := range chosen {
		if r.End < r.Start { // The highest offset of all, whose end wrapped around.
			return g.notADeadLetter(r.Start)
		}
	}
	if strangers := chosen.Without(g.DeadLetters); len(strangers) > 0 {
		return g.notADeadLetter(strangers[0].Start)
	}
	return nil
}

func (g *group) notADeadLetter(offset int64) error {
	return errs.OffsetOutOfRange.New("group %q has no dead letter at offset %d; `arus dlq list` shows those there are", g.name, offset)
}

// trimDeadLetters lets go of all before the oldest that is listed or being redriven.
func (s *step) trimDeadLetters(g *group) {
	floor := g.DeadLetterEnd
	if len(g.DeadLetters) > 0 {
		floor = g.DeadLetters[0].Start
	}
	for _, i := range g.intents {
		if redrive := i.GetRedrive(); redrive != nil {
			floor = min(floor, redrive.Ranges[0].Start)
		}
	}
	if floor > 0 {
		s.emit(Trim{TopicID: g.DeadLetterTopicId, Offset: floor})
	}
}
