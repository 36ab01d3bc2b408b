package arus

import (
	"context"
	"iter"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// An Admin manages topics, groups, dead letters and brokers. Its methods take and return the API's protobuf messages. A
// change is durable when its call returns. If a change might have reached a broker but got no answer, it is not sent
// again, and its error matches ErrOutcomeUnknown.
type Admin struct{ client *Client }

// Admin returns the client's admin calls.
func (c *Client) Admin() *Admin { return &Admin{client: c} }

// Metadata describes the broker that answers. If topic is not empty, it describes that topic too.
func (a *Admin) Metadata(ctx context.Context, topic string) (*arusv1.MetadataResponse, error) {
	return a.client.metadata(ctx, query, topic, false)
}

// CreateTopic makes a topic. config has the settings that differ from the defaults, or is nil.
func (a *Admin) CreateTopic(ctx context.Context, name string, config *arusv1.TopicConfig) (*arusv1.Topic, error) {
	if err := a.requireSettings(ctx, config); err != nil {
		return nil, err
	}
	res, err := call(ctx, a.client, mutation, &arusv1.CreateTopicRequest{Name: name, Config: config}, (*server).CreateTopic)
	return res.GetTopic(), err
}

// ListTopics yields every topic in order of name, including the groups' dead-letter and retry topics. An error ends the
// iteration.
func (a *Admin) ListTopics(ctx context.Context) iter.Seq2[*arusv1.Topic, error] {
	return paged(func(token string) ([]*arusv1.Topic, string, error) {
		res, err := call(ctx, a.client, query, &arusv1.ListTopicsRequest{PageToken: token}, (*server).ListTopics)
		return res.GetTopics(), res.GetNextPageToken(), err
	})
}

// DescribeTopic shows a topic and its partitions.
func (a *Admin) DescribeTopic(ctx context.Context, name string) (*arusv1.DescribeTopicResponse, error) {
	return call(ctx, a.client, query, &arusv1.DescribeTopicRequest{Name: name}, (*server).DescribeTopic)
}

// UpdateTopic changes the settings that config has set. It can add partitions.
func (a *Admin) UpdateTopic(ctx context.Context, name string, config *arusv1.TopicConfig) (*arusv1.Topic, error) {
	if err := a.requireSettings(ctx, config); err != nil {
		return nil, err
	}
	res, err := call(ctx, a.client, mutation, &arusv1.UpdateTopicRequest{Name: name, Config: config}, (*server).UpdateTopic)
	return res.GetTopic(), err
}

// DeleteTopic removes a topic, its records and every group's offsets in it.
func (a *Admin) DeleteTopic(ctx context.Context, name string) error {
	_, err := call(ctx, a.client, mutation, &arusv1.DeleteTopicRequest{Name: name}, (*server).DeleteTopic)
	return err
}

// CreateGroup creates a group ahead of time. Otherwise a group is created when its first member joins.
func (a *Admin) CreateGroup(ctx context.Context, req *arusv1.CreateGroupRequest) (*arusv1.CreateGroupResponse, error) {
	if err := a.requireQueueSettings(ctx, req.GetConfig(), req.GetBindings()); err != nil {
		return nil, err
	}
	return call(ctx, a.client, mutation, req, (*server).CreateGroup)
}

// ListGroups yields every group in order of name. An error ends the iteration.
func (a *Admin) ListGroups(ctx context.Context) iter.Seq2[*arusv1.GroupSummary, error] {
	return paged(func(token string) ([]*arusv1.GroupSummary, string, error) {
		res, err := call(ctx, a.client, query, &arusv1.ListGroupsRequest{PageToken: token}, (*server).ListGroups)
		return res.GetGroups(), res.GetNextPageToken(), err
	})
}

// DescribeGroup shows a group's members, offsets and lag.
func (a *Admin) DescribeGroup(ctx context.Context, name string) (*arusv1.DescribeGroupResponse, error) {
	return call(ctx, a.client, query, &arusv1.DescribeGroupRequest{Name: name}, (*server).DescribeGroup)
}

// UpdateGroup changes a group's settings and bindings.
func (a *Admin) UpdateGroup(ctx context.Context, req *arusv1.UpdateGroupRequest) (*arusv1.UpdateGroupResponse, error) {
	if err := a.requireQueueSettings(ctx, req.GetConfig(), req.GetBind()); err != nil {
		return nil, err
	}
	return call(ctx, a.client, mutation, req, (*server).UpdateGroup)
}

// DeleteGroup removes a group that has no connected member, with its offsets and dead letters.
func (a *Admin) DeleteGroup(ctx context.Context, name string) error {
	_, err := call(ctx, a.client, mutation, &arusv1.DeleteGroupRequest{Name: name}, (*server).DeleteGroup)
	return err
}

// paged yields the items of a paginated list, and fetches each page when it is needed.
func paged[T any](fetch func(token string) (items []*T, next string, err error)) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		for token := ""; ; {
			items, next, err := fetch(token)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			token = next
			if token == "" {
				return
			}
		}
	}
}
