package consumergroup

import (
	"github.com/arusmq/arus/consumergroup/internal/ranges"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

// maxRedrives bounds a group's open redrives. Each RedriveDeadLetters call has one open at a time.
const maxRedrives = 1_024

var errTooManyRuns = errs.LimitExceeded.New(
	"that would split the group's remaining dead letters into over %d separate runs; take all of the oldest first, or fewer at a time", maxDeadLetterRanges)

// TakeDeadLetters removes dead letters from a group, to redrive or discard them. The dead letters of one redrive must
// fit one batch.
type TakeDeadLetters struct {
	Group string
	// TopicID, if set, must be the id of the group's dead-letter topic.
	TopicID string
	// Ranges are the dead letters' offsets in that topic, in order.
	Ranges []*stored.Range
	// Exact refuses an offset that is not a dead letter. Otherwise such an offset is ignored.
	Exact   bool
	Redrive bool
	// Taken receives how many dead letters were removed.
	Taken *int64
}

func (c TakeDeadLetters) run(s *step) error {
	g, err := s.group(c.Group)
	if err != nil {
		return err
	}
	if err := checkDeadLetterTopic(g.name, g.DeadLetterTopicId, c.TopicID); err != nil {
		return err
	}
	if c.Redrive && g.hasKafkaMembers() {
		return g.checkNoKafkaMembers("which get no redriven records")
	}
	letters := ranges.Set(g.DeadLetters)
	if c.Exact {
		if err := checkAreDeadLetters(g.name, letters, c.Ranges); err != nil {
			return err
		}
	}
	left := letters.Without(c.Ranges)
	switch {
	case len(left) > max(len(letters), maxDeadLetterRanges):
		return errTooManyRuns
	case c.Redrive && g.openRedrives() >= maxRedrives:
		return errs.Unavailable.New("group %q has %d redrives under way; try again", g.name, maxRedrives)
	}
	taken := letters.Without(left)
	*c.Taken, g.DeadLetters = taken.Count(), left
	s.save(g)
	switch {
	case len(taken) == 0:
	case c.Redrive:
		s.openIntent(g, &stored.Intent{Work: &stored.Intent_Redrive{Redrive: &stored.Redrive{Ranges: taken}}})
	default:
		s.trimPurged(g, taken[0].Start)
	}
	return nil
}

func (g *group) openRedrives() (count int) {
	for _, i := range g.intents {
		if i.isRedrive() {
			count++
		}
	}
	return count
}

// CheckDeadLetters fails unless the group has a dead letter at each of these offsets.
func (v View) CheckDeadLetters(offsets []int64) error {
	return checkAreDeadLetters(v.Group.GetName(), v.DeadLetters, ranges.Of(offsets...))
}

// CheckDeadLetterTopic fails if the group's dead letters are not in the topic with this id. An empty id passes.
func (v View) CheckDeadLetterTopic(id string) error {
	return checkDeadLetterTopic(v.Group.GetName(), v.DeadLetterTopicID, id)
}

// CheckRuns fails if taking the chosen dead letters, oldest first and in batches of any size, could split the group's
// list into more ranges than TakeDeadLetters allows.
func (v View) CheckRuns(chosen []*stored.Range) error {
	runs := len(v.DeadLetters)
	for _, run := range v.DeadLetters {
		for ; len(chosen) > 0 && chosen[0].Start < run.End; chosen = chosen[1:] {
			keepsHead, keepsTail := chosen[0].Start > run.Start, chosen[0].End < run.End
			// If a batch ends inside the chosen range, the run is split in two until the next batch takes the rest.
			maySplit := keepsHead && (keepsTail || chosen[0].End-chosen[0].Start > 1)
			switch {
			case maySplit && runs >= maxDeadLetterRanges:
				return errTooManyRuns
			case keepsHead && keepsTail:
				runs++
			case !keepsHead && !keepsTail:
				runs--
			}
		}
	}
	return nil
}

// checkDeadLetterTopic fails if the caller expects another dead-letter topic. That detects a group which was deleted
// and created again, and whose dead letters reuse the same offsets.
func checkDeadLetterTopic(group, id, expected string) error {
	if expected != "" && expected != id {
		return errs.GroupNotFound.New("group %q was deleted and made again since those dead letters were looked at; list them again", group)
	}
	return nil
}

func checkAreDeadLetters(group string, letters, chosen ranges.Set) error {
	for _, r := range chosen {
		if r.End < r.Start { // The range starts at the highest int64, so its end has wrapped around.
			return notADeadLetter(group, r.Start)
		}
	}
	if missing := chosen.Without(letters); len(missing) > 0 {
		return notADeadLetter(group, missing[0].Start)
	}
	return nil
}

func notADeadLetter(group string, offset int64) error {
	return errs.OffsetOutOfRange.New("group %q has no dead letter at offset %d; `arus dlq list` shows those there are", group, offset)
}
