package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/kafkaconfig"
	"github.com/arusmq/arus/server/internal/auth"
)

// Version 0 of the first four was an early form of the protocol, which Kafka has since removed.
func shareAPIs() []api {
	return []api{
		handle(1, 1, largeRequest, (*conn).shareGroupHeartbeat),
		handle(1, 1, largeRequest, (*conn).shareGroupDescribe),
		handle(1, 2, largeRequest, (*conn).shareFetch),
		handle(1, 2, largeRequest, (*conn).shareAcknowledge),
		handle(0, 1, largeRequest, (*conn).describeShareGroupOffsets),
		handle(0, 0, largeRequest, (*conn).alterShareGroupOffsets),
		handle(0, 0, largeRequest, (*conn).deleteShareGroupOffsets),
	}
}

func (c *conn) shareGroupHeartbeat(ctx context.Context, req *kmsg.ShareGroupHeartbeatRequest, res *kmsg.ShareGroupHeartbeatResponse) error {
	req.GroupID = groupName(req.GroupID)
	answer, err := c.server.Broker.ShareHeartbeat(ctx, c.client(), *req)
	if errors.Is(err, errs.TopicNotFound) { // The topic was deleted while it was being bound. The next heartbeat leaves it out.
		err = as(kerr.CoordinatorLoadInProgress, err)
	}
	if err != nil {
		res.ErrorCode, res.ErrorMessage = c.groupRefusal(err)
		return nil
	}
	*res = *answer
	return nil
}

func (c *conn) shareGroupDescribe(ctx context.Context, req *kmsg.ShareGroupDescribeRequest, res *kmsg.ShareGroupDescribeResponse) error {
	type described = kmsg.ShareGroupDescribeResponseGroup
	ids := uniqueGroupIDs(req.GroupIDs)
	results, err := readGroups(ctx, c, ids, func(ctx context.Context, id string) (described, int, error) {
		group, err := c.server.Broker.DescribeShareGroup(ctx, groupName(id))
		return group, encodedSize(&kmsg.ShareGroupDescribeResponse{Version: req.Version, Groups: []described{group}}), err
	})
	for i, r := range results {
		group := r.value
		if r.err != nil {
			group = kmsg.NewShareGroupDescribeResponseGroup()
			group.ErrorCode, group.ErrorMessage = c.describeRefusal(r.err)
		} else if req.IncludeAuthorizedOperations {
			group.AuthorizedOperations = groupOperations(auth.CallerOf(ctx), groupName(ids[i]))
		}
		group.GroupID = ids[i]
		res.Groups = append(res.Groups, group)
	}
	return err
}

// groupConfigRefusal gives its code to an error about a group's configs, in a request that may name topics too.
func groupConfigRefusal(err error) error {
	switch {
	case errors.Is(err, errs.Forbidden), errors.Is(err, errs.Unauthenticated):
		return as(kerr.GroupAuthorizationFailed, err)
	case errors.Is(err, errs.InvalidName), errors.Is(err, errs.GroupExists):
		return as(kerr.InvalidGroupID, err)
	case errors.Is(err, errs.InvalidRequest), errors.Is(err, errs.ModeMismatch):
		return as(kerr.InvalidConfig, err)
	}
	return err
}

func (c *conn) groupConfigs(ctx context.Context, id string) ([]kafkaconfig.Entry, error) {
	configs, err := c.server.Broker.ShareConfigs(ctx, groupName(id))
	if err != nil {
		return nil, groupConfigRefusal(err)
	}
	return configs.Describe(), nil
}

func (c *conn) alterGroupConfigs(ctx context.Context, a alteration, dryRun bool) error {
	change, err := a.change()
	if err != nil {
		return err
	}
	return groupConfigRefusal(c.server.Broker.ConfigureShareGroup(ctx, groupName(a.name), change.ShareEdits(), dryRun))
}
