package coordinator

import (
	"cmp"
	"context"
	"encoding/base64"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// maxErrorCounts bounds the distinct error texts that CountDeadLetters lists.
const maxErrorCounts = 100

// CountDeadLetters implements the call of that name.
func (c *Coordinator) CountDeadLetters(ctx context.Context, req *arusv1.CountDeadLettersRequest, reader Reader) (*arusv1.CountDeadLettersResponse, error) {
	if err := c.CheckDeadLetterFeatures(req); err != nil {
		return nil, err
	}
	search, err := c.beginSearch(ctx, req.GetGroup(), req.GetFilter(), reader)
	if err != nil {
		return nil, err
	}
	reply := &arusv1.CountDeadLettersResponse{Selection: &arusv1.DeadLetterSelection{
		TopicId: search.view.DeadLetterTopicID,
		Before:  new(search.view.DeadLetterEnd),
	}}
	var next int64
	if req.GetPageToken() != "" {
		reply, next, err = decodeCountToken(req.GetPageToken())
		if err != nil {
			return nil, err
		}
		if !proto.Equal(reply.Selection.GetFilter(), req.GetFilter()) {
			return nil, errs.InvalidRequest.New("the page token is from a count with another filter; send the same filter, or start again with no token")
		}
	}
	if err := search.limitTo(reply.Selection.GetTopicId(), reply.Selection.GetBefore()); err != nil {
		return nil, err
	}
	reply.Selection.Filter = req.GetFilter()
	if !req.GetByError() && !ReadsRecords(req.GetFilter()) {
		reply.Count += countOffsets(between(search.candidates, next, noEnd))
		return reply, nil
	}
	next, err = search.addCounts(ctx, reply, next, req.GetByError())
	if err != nil {
		return nil, err
	}
	reply.Remaining = countOffsets(between(search.candidates, next, noEnd))
	if reply.Remaining > 0 {
		reply.NextPageToken, err = encodeCountToken(reply, next)
	}
	return reply, err
}

// addCounts counts the matching dead letters from the offset start on, and adds them to reply. It stops when the call's
// search budget is used up, and returns the offset to continue from.
func (s *deadLetterSearch) addCounts(ctx context.Context, reply *arusv1.CountDeadLettersResponse, start int64, byError bool) (next int64, err error) {
	var budget searchBudget
	found := map[string]int64{}
	next = noEnd
	for item, err := range s.oldestFirst(ctx, between(s.candidates, start, noEnd)) {
		if err != nil {
			return 0, err
		}
		if !budget.admit(item) {
			next = item.Offset
			break
		}
		letter, matches, err := s.examine(item)
		if err != nil {
			return 0, err
		}
		if matches {
			reply.Count++
			if byError {
				found[letter.Error]++
			}
		}
	}
	addErrorCounts(reply, found)
	return next, nil
}

// addErrorCounts adds one call's counts to those of the calls before it, and keeps the most frequent errors.
func addErrorCounts(reply *arusv1.CountDeadLettersResponse, found map[string]int64) {
	all := map[string]*arusv1.ErrorCount{}
	for _, known := range reply.Errors {
		all[known.GetError()] = known
	}
	for text, count := range found {
		if all[text] == nil { // An earlier call may have dropped this error's count from the list.
			all[text] = &arusv1.ErrorCount{Error: text, AtLeast: reply.WithOtherErrors > 0}
		}
		all[text].Count += count
	}
	sorted := slices.SortedFunc(maps.Values(all), func(a, b *arusv1.ErrorCount) int {
		return cmp.Or(cmp.Compare(b.GetCount(), a.GetCount()), cmp.Compare(a.GetError(), b.GetError()))
	})
	kept := min(len(sorted), maxErrorCounts)
	reply.Errors = sorted[:kept]
	for _, dropped := range sorted[kept:] {
		reply.WithOtherErrors += dropped.GetCount()
	}
}

// A count's page token holds the totals so far, so that neither the broker nor the client has to keep them. The token
// is an encoded response, with its Remaining field reused for the offset to continue from.
func encodeCountToken(reply *arusv1.CountDeadLettersResponse, next int64) (string, error) {
	state := proto.CloneOf(reply)
	state.Remaining = next
	encoded, err := proto.Marshal(state)
	return base64.RawURLEncoding.EncodeToString(encoded), err
}

func decodeCountToken(token string) (soFar *arusv1.CountDeadLettersResponse, next int64, err error) {
	const maxTokenBytes = 256 << 10 // Each error has at most 1 KiB.
	if len(token) > maxTokenBytes {
		return nil, 0, errBadPageToken
	}
	encoded, err := base64.RawURLEncoding.DecodeString(token)
	soFar = new(arusv1.CountDeadLettersResponse)
	if err != nil || proto.Unmarshal(encoded, soFar) != nil || soFar.GetSelection().GetBefore() == 0 {
		return nil, 0, errBadPageToken
	}
	next = soFar.Remaining
	soFar.Remaining, soFar.NextPageToken = 0, ""
	return soFar, next, nil
}
