package arus

import (
	"context"
	"iter"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// ListDeadLetters yields a group's dead letters, oldest first. An error ends the iteration.
func (a *Admin) ListDeadLetters(ctx context.Context, group string) iter.Seq2[*arusv1.DeadLetter, error] {
	return a.SearchDeadLetters(ctx, &arusv1.ListDeadLettersRequest{Group: group})
}

// SearchDeadLetters is ListDeadLetters with a filter, an order or a starting position. It yields every match, and
// fetches each page when it is needed.
func (a *Admin) SearchDeadLetters(ctx context.Context, req *arusv1.ListDeadLettersRequest) iter.Seq2[*arusv1.DeadLetter, error] {
	plain := proto.Equal(req, &arusv1.ListDeadLettersRequest{Group: req.GetGroup(), PageToken: req.GetPageToken()})
	return paged(func(token string) ([]*arusv1.DeadLetter, string, error) {
		page := new(arusv1.ListDeadLettersRequest)
		proto.Merge(page, req)
		if token != "" {
			page.PageToken = token
		} else if !plain {
			if err := a.requireLetterSearch(ctx); err != nil {
				return nil, "", err
			}
		}
		res, err := call(ctx, a.client, query, page, (*server).ListDeadLetters)
		return res.GetDeadLetters(), res.GetNextPageToken(), err
	})
}

// CountDeadLetters counts the dead letters that match, in as many calls as that takes. Pass the result's Selection to
// RedriveDeadLetters or PurgeDeadLetters to act on the counted dead letters, and not on any that arrive later.
func (a *Admin) CountDeadLetters(ctx context.Context, req *arusv1.CountDeadLettersRequest) (*arusv1.CountDeadLettersResponse, error) {
	if err := a.requireLetterSearch(ctx); err != nil {
		return nil, err
	}
	page := new(arusv1.CountDeadLettersRequest)
	proto.Merge(page, req)
	for {
		res, err := call(ctx, a.client, query, page, (*server).CountDeadLetters)
		if err != nil || res.GetNextPageToken() == "" {
			return res, err
		}
		page.PageToken = res.GetNextPageToken()
	}
}

// RedriveDeadLetters gives dead letters back to their group, and returns how many.
func (a *Admin) RedriveDeadLetters(ctx context.Context, req *arusv1.RedriveDeadLettersRequest) (int64, error) {
	if req.GetSelection() != nil || req.GetTopicId() != "" {
		if err := a.requireLetterSearch(ctx); err != nil {
			return 0, err
		}
	}
	res, err := call(ctx, a.client, mutation, req, (*server).RedriveDeadLetters)
	return res.GetCount(), err
}

// PurgeDeadLetters discards dead letters, and returns how many.
func (a *Admin) PurgeDeadLetters(ctx context.Context, req *arusv1.PurgeDeadLettersRequest) (int64, error) {
	if req.GetSelection() != nil || req.GetTopicId() != "" {
		if err := a.requireLetterSearch(ctx); err != nil {
			return 0, err
		}
	}
	res, err := call(ctx, a.client, mutation, req, (*server).PurgeDeadLetters)
	return res.GetCount(), err
}

func (a *Admin) requireLetterSearch(ctx context.Context) error {
	return a.require(ctx, "dead-letter-search", "filtering, counting or previewing dead letters")
}
