package connect

import (
	"context"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/broker"
)

// adminService serves AdminService. The operations that take its messages are its methods as they are, through the
// embedded Broker. The methods here translate the others.
type adminService struct{ *broker.Broker }

func (a adminService) CreateTopic(ctx context.Context, req *arusv1.CreateTopicRequest) (*arusv1.CreateTopicResponse, error) {
	topic, err := a.Broker.CreateTopic(ctx, cluster.TopicChange{Name: req.GetName(), Config: req.GetConfig()})
	return &arusv1.CreateTopicResponse{Topic: topic}, err
}

func (a adminService) UpdateTopic(ctx context.Context, req *arusv1.UpdateTopicRequest) (*arusv1.UpdateTopicResponse, error) {
	topic, err := a.Broker.UpdateTopic(ctx, cluster.TopicChange{Name: req.GetName(), ID: req.GetTopicId(), Config: req.GetConfig()})
	return &arusv1.UpdateTopicResponse{Topic: topic}, err
}

func (a adminService) DeleteTopic(ctx context.Context, req *arusv1.DeleteTopicRequest) (*arusv1.DeleteTopicResponse, error) {
	return new(arusv1.DeleteTopicResponse), a.Broker.DeleteTopic(ctx, req.GetName(), req.GetTopicId())
}

func (a adminService) ListTopics(ctx context.Context, req *arusv1.ListTopicsRequest) (*arusv1.ListTopicsResponse, error) {
	page, err := a.Broker.ListTopics(ctx, req.GetPageToken(), req.GetWithTotals())
	return &arusv1.ListTopicsResponse{Topics: page.Topics, Totals: page.Totals, NextPageToken: page.Next}, err
}

func (a adminService) DescribeTopic(ctx context.Context, req *arusv1.DescribeTopicRequest) (*arusv1.DescribeTopicResponse, error) {
	status, err := a.Broker.DescribeTopic(ctx, req.GetName())
	return &arusv1.DescribeTopicResponse{
		Topic: status.Topic, Partitions: status.Partitions, Holds: status.Holds, HoldsError: errs.ToProto(status.HoldsErr),
		ErasureVersion: status.ErasureVersion,
	}, err
}

func (a adminService) ListGroups(ctx context.Context, req *arusv1.ListGroupsRequest) (*arusv1.ListGroupsResponse, error) {
	groups, next, err := a.Broker.ListGroups(ctx, req.GetPageToken())
	return &arusv1.ListGroupsResponse{Groups: groups, NextPageToken: next}, err
}

func (a adminService) DescribeGroup(ctx context.Context, req *arusv1.DescribeGroupRequest) (*arusv1.DescribeGroupResponse, error) {
	return a.Broker.DescribeGroup(ctx, req.GetName())
}

func (a adminService) DeleteGroup(ctx context.Context, req *arusv1.DeleteGroupRequest) (*arusv1.DeleteGroupResponse, error) {
	return new(arusv1.DeleteGroupResponse), a.Broker.DeleteGroup(ctx, req.GetName())
}

func (a adminService) DescribeCluster(ctx context.Context, _ *arusv1.DescribeClusterRequest) (*arusv1.DescribeClusterResponse, error) {
	return a.Broker.DescribeCluster(ctx)
}
