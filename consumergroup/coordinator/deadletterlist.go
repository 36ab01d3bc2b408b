package coordinator

import (
	"bytes"
	"context"
	"iter"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/arusmq/arus/consumergroup/internal/deadletter"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/wire"
)

var errBadPageToken = errs.InvalidRequest.New("the page token is not one that this call gave")

// ListDeadLetters implements the call of that name. The reader limits what a filter may look at. The broker that
// received the client's call checks the client's access to the dead letters in the reply.
func (c *Coordinator) ListDeadLetters(ctx context.Context, req *arusv1.ListDeadLettersRequest, reader Reader) (*arusv1.ListDeadLettersResponse, error) {
	if err := c.CheckDeadLetterFeatures(req); err != nil {
		return nil, err
	}
	if req.GetPageSize() < 0 {
		return nil, errs.InvalidRequest.New("page_size is 0 or more, not %d", req.GetPageSize())
	}
	first, err := firstOffset(req)
	if err != nil {
		return nil, err
	}
	search, err := c.beginSearch(ctx, req.GetGroup(), req.GetFilter(), reader)
	if err != nil {
		return nil, err
	}
	if req.GetNewestFirst() {
		return search.fillPage(req, search.newestFirst(ctx, between(search.candidates, 0, first+1)))
	}
	return search.fillPage(req, search.oldestFirst(ctx, between(search.candidates, first, noEnd)))
}

// firstOffset returns the offset at which a page begins.
func firstOffset(req *arusv1.ListDeadLettersRequest) (int64, error) {
	var first int64
	switch {
	case req.GetPageToken() != "":
		var err error
		first, err = strconv.ParseInt(req.GetPageToken(), 10, 64)
		if err != nil {
			return 0, errBadPageToken
		}
	case req.GetStartOffset() < 0:
		return 0, errs.InvalidRequest.New("start_offset is 0 or more, not %d", req.GetStartOffset())
	case req.StartOffset != nil:
		first = req.GetStartOffset()
	case req.GetNewestFirst():
		first = noEnd
	}
	return min(first, noEnd-1), nil
}

// fillPage adds the dead letters that match to a page, until the page is full or the call's search budget is used up.
func (s *deadLetterSearch) fillPage(req *arusv1.ListDeadLettersRequest, items iter.Seq2[batch.Item, error]) (*arusv1.ListDeadLettersResponse, error) {
	page := &arusv1.ListDeadLettersResponse{TopicId: s.view.DeadLetterTopicID}
	var budget searchBudget
	size := 0
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		full := req.GetPageSize() > 0 && len(page.DeadLetters) == int(req.GetPageSize())
		if full || !budget.admit(item) {
			page.NextPageToken = strconv.FormatInt(item.Offset, 10)
			break
		}
		if ReadsRecords(s.filter) {
			_, matches, err := s.examine(item)
			if err != nil {
				return nil, err
			}
			if !matches {
				continue
			}
		}
		letter, err := describeDeadLetter(item, req.GetKeysOnly())
		if err != nil {
			return nil, err
		}
		size += proto.Size(letter)
		if size > pageBytes && len(page.DeadLetters) > 0 {
			page.NextPageToken = strconv.FormatInt(item.Offset, 10)
			break
		}
		page.DeadLetters = append(page.DeadLetters, letter)
	}
	return page, nil
}

// describeDeadLetter converts a stored dead letter to its API message. It copies the bytes, so that a page does not
// keep whole batches in memory.
func describeDeadLetter(item batch.Item, keyOnly bool) (*arusv1.DeadLetter, error) {
	if !keyOnly {
		item.Encoded = bytes.Clone(item.Encoded)
	}
	letter, err := deadletter.Unwrap(item.Decode())
	if keyOnly {
		letter.Record = batch.Record{Key: bytes.Clone(letter.Record.Key)}
	}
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
