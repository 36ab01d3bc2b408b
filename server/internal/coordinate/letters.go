package coordinate

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/wire"
	"github.com/arusmq/arus/server/internal/deadletter"
)

const (
	// pageBytes bounds a page of a list and a batch of a redrive, unless one item is larger.
	pageBytes      = 1 << 20
	redriveRecords = 1_000 // in a batch
	maxChosen      = 10_000
)

// records walks those records of a partition that are in the ranges and still
// exist. Their bytes stay valid. An error ends the walk.
func (c *Coordinator) records(ctx context.Context, topicID string, index int32, wanted []*stored.Range) iter.Seq2[batch.Item, error] {
	return func(yield func(batch.Item, error) bool) {
		p, err := c.node.Partition(ctx, topicID, index)
		if err == nil { // Otherwise a replica that is behind would pass for the end.
			_, err = p.Bounds(ctx)
		}
		if err != nil {
			yield(batch.Item{}, err)
			return
		}
		for _, r := range wanted {
			for next := r.GetStart(); next < r.GetEnd(); {
				const typicalRecord = 1 << 10
				frames, bounds, err := p.Read(ctx, nil, next, int(min(r.GetEnd()-next, pageBytes/typicalRecord))*typicalRecord)
				if err != nil {
					yield(batch.Item{}, err)
					return
				}
				if len(frames) == 0 && next >= bounds.Start {
					return
				}
				for item, err := range batch.Items(frames, next) {
					if next = item.Offset + 1; err == nil && item.Offset >= r.GetEnd() {
						break
					}
					if !yield(item, err) || err != nil {
						return
					}
				}
				next = max(next, bounds.Start)
			}
		}
	}
}

// deadLetters is records for a group's dead-letter topic.
func (c *Coordinator) deadLetters(ctx context.Context, group string, wanted []*stored.Range) iter.Seq2[batch.Item, error] {
	topic, err := c.node.Topic(ctx, names.DeadLetterTopic(group), "")
	if err != nil {
		return func(yield func(batch.Item, error) bool) {
			if !errors.Is(err, errs.TopicNotFound) { // It is made for the first dead letter.
				yield(batch.Item{}, err)
			}
		}
	}
	return c.records(ctx, topic.GetId(), 0, wanted)
}

// from returns the part of ranges at or after an offset.
func from(offset int64, ranges []*stored.Range) []*stored.Range {
	var rest []*stored.Range
	for _, r := range ranges {
		if r.GetEnd() > offset {
			rest = append(rest, &stored.Range{Start: max(r.GetStart(), offset), End: r.GetEnd()})
		}
	}
	return rest
}

// ListDeadLetters implements the call of that name.
func (c *Coordinator) ListDeadLetters(ctx context.Context, req *arusv1.ListDeadLettersRequest) (*arusv1.ListDeadLettersResponse, error) {
	var start int64
	if token := req.GetPageToken(); token != "" {
		var err error
		if start, err = strconv.ParseInt(token, 10, 64); err != nil {
			return nil, errs.InvalidRequest.New("the page token is not one that this call gave")
		}
	}
	_, view, err := c.view(req.GetGroup())
	if err != nil {
		return nil, err
	}
	page, size := new(arusv1.ListDeadLettersResponse), 0
	for item, err := range c.deadLetters(ctx, req.GetGroup(), from(start, view.DeadLetters)) {
		if err != nil {
			return nil, err
		}
		letter, err := describeLetter(item)
		if err != nil {
			return nil, err
		}
		if size += proto.Size(letter); size > pageBytes && len(page.DeadLetters) > 0 {
			page.NextPageToken = strconv.FormatInt(item.Offset, 10)
			break
		}
		page.DeadLetters = append(page.DeadLetters, letter)
	}
	return page, nil
}

func describeLetter(item batch.Item) (*arusv1.DeadLetter, error) {
	letter, err := deadletter.Unwrap(item.Decode())
	return &arusv1.DeadLetter{
		Offset:          item.Offset,
		Time:            timestamppb.New(time.UnixMilli(item.AppendTime)),
		Record:          wire.ToMessage(letter.Record),
		SourceTopic:     letter.Topic,
		SourcePartition: letter.Partition,
		SourceOffset:    letter.Offset,
		Attempts:        letter.Attempts,
		Error:           letter.Error,
	}, err
}

// A choice is some of a group's dead letters, or all of them.
type choice interface {
	GetGroup() string
	GetOffsets() []int64
	GetAll() bool
}

// choose returns the dead letters that a choice stands for now.
func (c *Coordinator) choose(choice choice) (*reign, []*stored.Range, error) {
	switch offsets := choice.GetOffsets(); {
	case choice.GetAll() == (len(offsets) > 0):
		return nil, nil, errs.InvalidRequest.New("choose dead letters either by their offsets or with all")
	case len(offsets) > maxChosen:
		return nil, nil, errs.LimitExceeded.New("one call takes at most %d offsets, not %d", maxChosen, len(offsets))
	}
	r, view, err := c.view(choice.GetGroup())
	if err != nil || choice.GetAll() {
		return r, view.DeadLetters, err
	}
	var chosen []*stored.Range
	for _, offset := range slices.Compact(slices.Sorted(slices.Values(choice.GetOffsets()))) {
		chosen = append(chosen, &stored.Range{Start: offset, End: offset + 1})
	}
	return r, chosen, c.read(r, func(m *consumergroup.Machine) error {
		return m.CheckDeadLetters(choice.GetGroup(), choice.GetOffsets())
	})
}

// PurgeDeadLetters implements the call of that name.
func (c *Coordinator) PurgeDeadLetters(ctx context.Context, req *arusv1.PurgeDeadLettersRequest) (*arusv1.PurgeDeadLettersResponse, error) {
	reply := new(arusv1.PurgeDeadLettersResponse)
	r, chosen, err := c.choose(req)
	if err != nil || len(chosen) == 0 {
		return reply, err
	}
	take := consumergroup.Take{Group: req.GetGroup(), Offsets: req.GetOffsets(), Before: chosen[len(chosen)-1].GetEnd(), Taken: &reply.Count}
	if err := c.run(r, take); err != nil {
		return nil, err
	}
	c.trimTopics(ctx, r, names.DeadLetterTopic(req.GetGroup()))
	return reply, nil
}

// RedriveDeadLetters implements the call of that name. It moves them to the group's retry topic, a batch at a time.
func (c *Coordinator) RedriveDeadLetters(ctx context.Context, req *arusv1.RedriveDeadLettersRequest) (*arusv1.RedriveDeadLettersResponse, error) {
	var count int64
	r, chosen, err := c.choose(req)
	for err == nil && len(chosen) > 0 {
		take := consumergroup.Take{Group: req.GetGroup(), Redrive: true, Taken: new(int64)}
		var offsets []int64
		if offsets, take.Before, err = c.nextBatch(ctx, take.Group, chosen); err != nil {
			break
		}
		chosen = from(take.Before, chosen)
		if !req.GetAll() {
			if take.Offsets = offsets; len(offsets) == 0 {
				break
			}
		}
		if err = c.run(r, take); err == nil {
			count += *take.Taken
			err = c.awaitIntents(ctx, r, take.Group)
		}
	}
	if err != nil && count > 0 && !errors.Is(err, errs.OutcomeUnknown) {
		return nil, errs.OutcomeUnknown.New("%d dead letters were redriven, and the rest were not: %v", count, err)
	}
	if err == nil {
		c.trimTopics(ctx, r, names.DeadLetterTopic(req.GetGroup()))
	}
	return &arusv1.RedriveDeadLettersResponse{Count: count}, err
}

// nextBatch returns the first of the chosen dead letters, as many as fit one batch, and the offset where the rest begin.
func (c *Coordinator) nextBatch(ctx context.Context, group string, chosen []*stored.Range) (offsets []int64, rest int64, err error) {
	size := 0
	for item, err := range c.deadLetters(ctx, group, chosen) {
		if err != nil {
			return nil, 0, err
		}
		if size += len(item.Encoded); len(offsets) == redriveRecords || size > pageBytes && len(offsets) > 0 {
			return offsets, item.Offset, nil
		}
		offsets = append(offsets, item.Offset)
	}
	return offsets, chosen[len(chosen)-1].GetEnd(), nil
}
