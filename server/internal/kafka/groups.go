package kafka

import (
	"context"
	"errors"
	"net"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/broker"
)

func groupAPIs() []api {
	return []api{
		handle(0, 9, largeRequest, (*conn).joinGroup),
		handle(0, 5, largeRequest, (*conn).syncGroup),
		handle(0, 4, smallRequest, (*conn).heartbeat),
		handle(0, 5, largeRequest, (*conn).leaveGroup),
		handle(0, 1, largeRequest, (*conn).consumerGroupHeartbeat),
		handle(0, 9, largeRequest, (*conn).offsetCommit),
		handle(0, 9, largeRequest, (*conn).offsetFetch),
		handle(0, 0, largeRequest, (*conn).offsetDelete),
		handle(0, 5, smallRequest, (*conn).listGroups),
		handle(0, 6, largeRequest, (*conn).describeGroups),
		handle(0, 1, largeRequest, (*conn).consumerGroupDescribe),
		handle(0, 2, largeRequest, (*conn).deleteGroups),
	}
}

var groupCodes = errorCodes{
	// A client that gets this one looks for the coordinator again, and keeps its partitions meanwhile.
	errs.Unavailable:    kerr.CoordinatorNotAvailable,
	errs.Draining:       kerr.CoordinatorNotAvailable,
	errs.Overloaded:     kerr.CoordinatorNotAvailable,
	errs.TokenExpired:   kerr.CoordinatorNotAvailable,
	errs.OutcomeUnknown: kerr.CoordinatorNotAvailable,
	errs.DiskFull:       kerr.CoordinatorNotAvailable,
	errs.StorageFailed:  kerr.CoordinatorNotAvailable,

	errs.Forbidden:       kerr.GroupAuthorizationFailed,
	errs.Unauthenticated: kerr.GroupAuthorizationFailed,
	errs.InvalidName:     kerr.InvalidGroupID,
	errs.GroupExists:     kerr.InvalidGroupID, // Another group's name differs only by case.
	errs.GroupNotFound:   kerr.GroupIDNotFound,
	errs.GroupInUse:      kerr.NonEmptyGroup,
	errs.ModeMismatch:    kerr.InconsistentGroupProtocol,
	errs.LimitExceeded:   kerr.GroupMaxSizeReached,
}

// groupRefusal is refusal for a request about a group. An error that is only Kafka's, such as the one that starts a
// rebalance, is a step of the protocol and is not counted as a failure.
func (c *conn) groupRefusal(err error) (code int16, message *string) {
	_, ours := errors.AsType[*errs.Error](err)
	if step, ok := errors.AsType[*kerr.Error](err); ok && !ours {
		return step.Code, nil
	}
	return c.refusal(groupCodes, err)
}

// groupCode is groupRefusal for a response that has no message. It logs a cause that the code cannot tell.
func (c *conn) groupCode(err error) int16 {
	code, message := c.groupRefusal(err)
	if message == nil {
		return code
	}
	switch reasonOf(err) {
	case errs.InvalidName, errs.InvalidRequest, errs.GroupExists, errs.ModeMismatch, errs.LimitExceeded:
		c.server.refusals.log("refusing a Kafka client's request about a group", c.socket.RemoteAddr(), errs.From(err))
	}
	return code
}

// client returns who sent the request that is being served.
func (c *conn) client() broker.KafkaClient {
	const maxIDBytes = 200
	host, _, _ := net.SplitHostPort(c.socket.RemoteAddr().String())
	return broker.KafkaClient{ID: strings.ToValidUTF8(c.clientID[:min(len(c.clientID), maxIDBytes)], "?"), Host: host}
}

func (c *conn) joinGroup(ctx context.Context, req *kmsg.JoinGroupRequest, res *kmsg.JoinGroupResponse) error {
	req.Group = groupName(req.Group)
	joined, err := c.server.Broker.JoinKafkaGroup(ctx, c.client(), *req)
	if err != nil {
		res.ErrorCode, res.Generation, res.MemberID = c.groupCode(err), -1, req.MemberID
		return nil
	}
	*res = *joined
	return nil
}

func (c *conn) syncGroup(ctx context.Context, req *kmsg.SyncGroupRequest, res *kmsg.SyncGroupResponse) error {
	req.Group = groupName(req.Group)
	synced, err := c.server.Broker.SyncKafkaGroup(ctx, *req)
	if err != nil {
		res.ErrorCode = c.groupCode(err)
		return nil
	}
	*res = *synced
	return nil
}

func (c *conn) heartbeat(ctx context.Context, req *kmsg.HeartbeatRequest, res *kmsg.HeartbeatResponse) error {
	req.Group = groupName(req.Group)
	res.ErrorCode = c.groupCode(c.server.Broker.KafkaHeartbeat(ctx, *req))
	return nil
}

func (c *conn) leaveGroup(ctx context.Context, req *kmsg.LeaveGroupRequest, res *kmsg.LeaveGroupResponse) error {
	single := req.Version < 3
	if single {
		req.Members = []kmsg.LeaveGroupRequestMember{{MemberID: req.MemberID}}
	}
	left, err := c.server.Broker.LeaveKafkaGroup(ctx, groupName(req.Group), req.Members)
	res.ErrorCode, res.Members = c.groupCode(err), left
	if single && err == nil {
		res.ErrorCode = left[0].ErrorCode
	}
	if !single && errors.Is(err, kerr.UnknownMemberID) { // There is no such group. Kafka says so for each member.
		res.ErrorCode = 0
		for _, m := range req.Members {
			res.Members = append(res.Members, kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: kerr.UnknownMemberID.Code})
		}
	}
	return nil
}

func (c *conn) consumerGroupHeartbeat(ctx context.Context, req *kmsg.ConsumerGroupHeartbeatRequest, res *kmsg.ConsumerGroupHeartbeatResponse) error {
	req.Group = groupName(req.Group)
	answer, err := c.server.Broker.KafkaConsumerHeartbeat(ctx, c.client(), *req)
	if err != nil {
		res.ErrorCode, res.ErrorMessage = c.groupRefusal(err)
		return nil
	}
	*res = *answer
	return nil
}
