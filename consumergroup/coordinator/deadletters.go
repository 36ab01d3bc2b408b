package coordinator

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

const (
	redriveRecords  = 1_000 // the most records in one batch of a redrive
	maxNamedOffsets = 10_000
)

// A choice is a request to redrive or purge dead letters.
type choice interface {
	GetGroup() string
	GetOffsets() []int64
	GetAll() bool
	GetSelection() *arusv1.DeadLetterSelection
	GetTopicId() string
}

func checkChoice(choice choice) error {
	ways := 0
	for _, used := range []bool{len(choice.GetOffsets()) > 0, choice.GetAll(), choice.GetSelection() != nil} {
		if used {
			ways++
		}
	}
	selection := choice.GetSelection()
	switch {
	case ways != 1:
		return errs.InvalidRequest.New("choose dead letters in one way: by their offsets, with a selection, or with all")
	case len(choice.GetOffsets()) > maxNamedOffsets:
		return errs.LimitExceeded.New("one call takes at most %d offsets, not %d", maxNamedOffsets, len(choice.GetOffsets()))
	case selection != nil && selection.Before == nil && proto.Size(selection.GetFilter()) == 0:
		return errs.InvalidRequest.New("the selection is empty; give it a filter, use the one that a count returned, or set all")
	}
	return nil
}

// choose returns the dead letters that a redrive or purge request names now.
func (c *Coordinator) choose(ctx context.Context, choice choice, reader Reader) (*deadLetterSearch, []*stored.Range, error) {
	if err := c.CheckDeadLetterFeatures(choice); err != nil {
		return nil, nil, err
	}
	if err := checkChoice(choice); err != nil {
		return nil, nil, err
	}
	search, err := c.beginSearch(ctx, choice.GetGroup(), choice.GetSelection().GetFilter(), reader)
	if err != nil {
		return nil, nil, err
	}
	if err := search.view.CheckDeadLetterTopic(choice.GetTopicId()); err != nil {
		return nil, nil, err
	}
	if len(choice.GetOffsets()) == 0 {
		chosen, err := search.selected(ctx, choice.GetSelection())
		return search, chosen, err
	}
	var chosen []*stored.Range
	for _, offset := range slices.Compact(slices.Sorted(slices.Values(choice.GetOffsets()))) {
		chosen = withOffset(chosen, offset)
	}
	return search, chosen, search.view.CheckDeadLetters(choice.GetOffsets())
}

// selected returns the dead letters in a selection, or all of them if selection is nil.
func (s *deadLetterSearch) selected(ctx context.Context, selection *arusv1.DeadLetterSelection) ([]*stored.Range, error) {
	err := s.view.CheckDeadLetterTopic(selection.GetTopicId())
	if selection != nil && selection.Before != nil {
		err = s.limitTo(selection.GetTopicId(), selection.GetBefore())
	}
	if err != nil || !ReadsRecords(s.filter) {
		return s.candidates, err
	}
	// The ranges are checked at intervals, which bounds the memory of a search that finds too many of them.
	const runsPerCheck = 32_768
	var chosen []*stored.Range
	nextCheck := runsPerCheck
	for item, err := range s.oldestFirst(ctx, s.candidates) {
		if err != nil {
			return nil, err
		}
		_, matches, err := s.examine(item)
		if err != nil {
			return nil, err
		}
		if matches {
			chosen = withOffset(chosen, item.Offset)
		}
		if len(chosen) == nextCheck {
			if err := s.view.CheckRuns(chosen[:len(chosen)-1]); err != nil {
				// Leave out the last range, which might still grow.
				return nil, err
			}
			nextCheck += runsPerCheck
		}
	}
	return chosen, nil
}

// PurgeDeadLetters implements the call of that name. It discards all of the chosen dead letters in one step.
func (c *Coordinator) PurgeDeadLetters(ctx context.Context, req *arusv1.PurgeDeadLettersRequest, reader Reader) (*arusv1.PurgeDeadLettersResponse, error) {
	reply := new(arusv1.PurgeDeadLettersResponse)
	search, chosen, err := c.choose(ctx, req, reader)
	if err != nil || len(chosen) == 0 {
		return reply, err
	}
	take := consumergroup.TakeDeadLetters{
		Group: req.GetGroup(), TopicID: search.view.DeadLetterTopicID,
		Ranges: chosen, Exact: len(req.GetOffsets()) > 0, Taken: &reply.Count,
	}
	if err := search.leadership.run(take); err != nil {
		return nil, err
	}
	search.leadership.trims.trimTopics(ctx, names.DeadLetterTopic(req.GetGroup()))
	return reply, nil
}

// RedriveDeadLetters implements the call of that name. It moves the chosen dead letters to the group's retry topic, a
// batch at a time.
func (c *Coordinator) RedriveDeadLetters(ctx context.Context, req *arusv1.RedriveDeadLettersRequest, reader Reader) (*arusv1.RedriveDeadLettersResponse, error) {
	search, chosen, err := c.choose(ctx, req, reader)
	if err != nil {
		return nil, err
	}
	// Check now, so that the redrive is not refused after some of its batches have moved.
	if err := search.view.CheckRuns(chosen); err != nil {
		return nil, err
	}
	count, err := search.redrive(ctx, chosen, len(req.GetOffsets()) > 0)
	if err != nil && count > 0 && !errors.Is(err, errs.OutcomeUnknown) {
		return nil, errs.OutcomeUnknown.New("%d dead letters were redriven, and the rest were not: %v", count, err)
	}
	if err != nil {
		return nil, err
	}
	search.leadership.trims.trimTopics(ctx, names.DeadLetterTopic(req.GetGroup()))
	return &arusv1.RedriveDeadLettersResponse{Count: count}, nil
}

// redrive returns how many of the chosen dead letters it moved, even if it fails.
func (s *deadLetterSearch) redrive(ctx context.Context, chosen []*stored.Range, exact bool) (count int64, err error) {
	group := s.view.Group.GetName()
	for len(chosen) > 0 {
		end, err := s.batchEnd(ctx, chosen)
		if err != nil {
			return count, err
		}
		take := consumergroup.TakeDeadLetters{
			Group: group, TopicID: s.view.DeadLetterTopicID,
			Ranges: between(chosen, 0, end), Exact: exact, Redrive: true, Taken: new(int64),
		}
		if err := s.leadership.run(take); err != nil {
			return count, err
		}
		count += *take.Taken
		if err := s.leadership.intents.awaitIntents(ctx, group); err != nil {
			return count, err
		}
		chosen = between(chosen, end, noEnd)
	}
	return count, nil
}

// batchEnd returns the offset at which the next batch of a redrive ends. The chosen dead letters before that offset fit
// one batch.
func (s *deadLetterSearch) batchEnd(ctx context.Context, chosen []*stored.Range) (int64, error) {
	records, size := 0, 0
	for item, err := range s.oldestFirst(ctx, chosen) {
		if err != nil {
			return 0, err
		}
		size += len(item.Encoded)
		if records == redriveRecords || size > pageBytes && records > 0 {
			return item.Offset, nil
		}
		records++
	}
	return endOf(chosen), nil
}
