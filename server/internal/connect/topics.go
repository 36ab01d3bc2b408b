package connect

import (
	"context"
	"slices"
	"strings"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/server/internal/auth"
)

const topicsPerPage = 1000

// checkNotReserved keeps users from changing the topics that belong to groups.
func checkNotReserved(topic string) error {
	if names.Reserved(topic) {
		return errs.InvalidName.New(`topic %.249q is reserved: names that start with "_dlq." or "_retry." belong to groups; `+
			"use `arus dlq` and `arus group` to change them", topic)
	}
	return nil
}

func (a adminService) CreateTopic(ctx context.Context, req *arusv1.CreateTopicRequest) (*arusv1.CreateTopicResponse, error) {
	if err := checkNotReserved(req.GetName()); err != nil {
		return nil, err
	}
	topic, err := a.Node.CreateTopic(ctx, req.GetName(), req.GetConfig())
	return &arusv1.CreateTopicResponse{Topic: topic}, err
}

func (a adminService) UpdateTopic(ctx context.Context, req *arusv1.UpdateTopicRequest) (*arusv1.UpdateTopicResponse, error) {
	if err := checkNotReserved(req.GetName()); err != nil {
		return nil, err
	}
	topic, err := a.Node.UpdateTopic(ctx, req.GetName(), req.GetTopicId(), req.GetConfig())
	if err != nil {
		return nil, err
	}
	_ = a.Groups.FollowTopics(ctx) // If this fails, the groups notice the change within a second.
	return &arusv1.UpdateTopicResponse{Topic: topic}, nil
}

func (a adminService) DeleteTopic(ctx context.Context, req *arusv1.DeleteTopicRequest) (*arusv1.DeleteTopicResponse, error) {
	if err := checkNotReserved(req.GetName()); err != nil {
		return nil, err
	}
	if err := a.Node.DeleteTopic(ctx, req.GetName(), req.GetTopicId()); err != nil {
		return nil, err
	}
	_ = a.Groups.FollowTopics(ctx) // As in UpdateTopic.
	return new(arusv1.DeleteTopicResponse), nil
}

func (a adminService) ListTopics(ctx context.Context, req *arusv1.ListTopicsRequest) (*arusv1.ListTopicsResponse, error) {
	if err := a.Node.Freshen(ctx); err != nil {
		return nil, err
	}
	caller := auth.CallerOf(ctx)
	topics := slices.DeleteFunc(slices.Clone(a.Node.Catalog.Topics()), func(t *arusv1.Topic) bool { return caller.OnTopic(auth.Any, t.GetName()) != nil })
	first, _ := slices.BinarySearchFunc(topics, req.GetPageToken(), func(t *arusv1.Topic, name string) int {
		return strings.Compare(t.GetName(), name)
	})
	page := &arusv1.ListTopicsResponse{Topics: topics[first:]}
	if len(page.Topics) > topicsPerPage {
		page.Topics, page.NextPageToken = page.Topics[:topicsPerPage], page.Topics[topicsPerPage].GetName()
	}
	if req.GetWithTotals() {
		census := a.Node.Census(ctx)
		for _, topic := range page.Topics {
			page.Totals = append(page.Totals, census.Totals(topic))
		}
	}
	return page, ctx.Err()
}

func (a adminService) DescribeTopic(ctx context.Context, req *arusv1.DescribeTopicRequest) (*arusv1.DescribeTopicResponse, error) {
	topic, err := a.Node.Topic(ctx, req.GetName(), "")
	if err != nil {
		return nil, err
	}
	res := &arusv1.DescribeTopicResponse{Topic: topic, Partitions: a.Node.DescribePartitions(ctx, topic)}
	holds, err := a.Groups.TopicHolds(ctx, topic, res.Partitions)
	res.Holds = visibleHolds(auth.CallerOf(ctx), holds)
	res.HoldsError = errs.ToProto(err)
	return res, ctx.Err()
}

// visibleHolds replaces the holds of groups that the caller has no grant on with one that has no name.
func visibleHolds(caller *auth.Caller, holds []*arusv1.TopicHold) (visible []*arusv1.TopicHold) {
	hidden := new(arusv1.TopicHold)
	for _, hold := range holds {
		if caller.OnGroup(auth.Any, hold.GetGroup()) == nil {
			visible = append(visible, hold)
		} else {
			hidden.Records = max(hidden.Records, hold.GetRecords())
		}
	}
	if hidden.Records > 0 {
		visible = append(visible, hidden)
	}
	return visible
}
