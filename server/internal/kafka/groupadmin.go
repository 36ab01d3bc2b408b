package kafka

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/auth"
)

// The bounds on a request that names many groups. The groups past either one are refused.
const (
	maxGroupsPerRequest   = 10_000 // no cluster has more
	maxGroupResponseBytes = 32 << 20
)

var errTooManyGroups = as(kerr.PolicyViolation, errs.LimitExceeded.New(
	"a request names at most %d groups, and their results may have %d MiB; ask for fewer at a time", maxGroupsPerRequest, maxGroupResponseBytes>>20))

// A groupResult is the result for one of a request's groups.
type groupResult[T any] struct {
	value T
	size  int // of value, once it is encoded
	err   error
}

// forEachGroup serves a request's groups concurrently. serve also returns the size of its result. Once one group has
// found no coordinator, the others do not wait for it again.
func forEachGroup[Group, T any](ctx context.Context, groups []Group, serve func(context.Context, Group) (T, int, error)) []groupResult[T] {
	results := make([]groupResult[T], len(groups))
	var bytes atomic.Int64
	var outage atomic.Pointer[error]
	_ = cluster.ForEach(ctx, len(groups), func(ctx context.Context, i int) error {
		switch {
		case i >= maxGroupsPerRequest || bytes.Load() > maxGroupResponseBytes:
			results[i].err = errTooManyGroups
		case outage.Load() != nil:
			results[i].err = *outage.Load()
		default:
			value, size, err := serve(ctx, groups[i])
			if errors.Is(err, errs.Unavailable) {
				outage.Store(&err)
			}
			results[i] = groupResult[T]{value, size, err}
			if bytes.Add(int64(size)) > maxGroupResponseBytes {
				results[i] = groupResult[T]{err: errTooManyGroups}
			}
		}
		return nil
	})
	return results
}

// readGroups is forEachGroup for requests that change nothing, and whose results may be much larger than the request.
// Their size is known only once they are read. If the memory for replies has no room for them then, it drops them, waits
// for room, and reads them again. It fails only if ctx ends first.
func readGroups[Group, T any](
	ctx context.Context, c *conn, groups []Group, serve func(context.Context, Group) (T, int, error),
) ([]groupResult[T], error) {
	const copies = 2 // the results, and the encoded response
	results := forEachGroup(ctx, groups, serve)
	var cost int64
	for _, r := range results {
		cost += copies * int64(r.size)
	}
	if cost <= unchargedCost || c.claim.Reserve(cost) {
		return results, nil
	}
	if !c.reserve(ctx, nil, cost) {
		return nil, context.Cause(ctx)
	}
	return forEachGroup(ctx, groups, serve), nil
}

func encodedSize(res kmsg.Response) int { return len(res.AppendTo(nil)) }

// uniqueBy keeps the first of the items that have the same key.
func uniqueBy[T any](items []T, key func(T) string) []T {
	seen := map[string]bool{}
	return slices.DeleteFunc(items, func(item T) bool {
		repeated := seen[key(item)]
		seen[key(item)] = true
		return repeated
	})
}

func uniqueGroupIDs(ids []string) []string {
	return uniqueBy(ids, func(id string) string { return id })
}

// listGroups gives no groups if the client reaches the coordinator at another address, because clients ask every broker
// and some add up the answers. Behind one load balancer, every broker gives them all.
func (c *conn) listGroups(ctx context.Context, req *kmsg.ListGroupsRequest, res *kmsg.ListGroupsResponse) error {
	groups, err := c.server.Broker.ListKafkaGroups(ctx)
	if err != nil {
		res.ErrorCode = c.groupCode(err)
		return nil
	}
	v, err := c.viewCluster(ctx, nil)
	if err != nil {
		return err
	}
	if !v.standsForCoordinator() {
		return nil
	}
	for _, g := range groups {
		if passesFilter(req.StatesFilter, g.GroupState) && passesFilter(req.TypesFilter, g.GroupType) {
			g.Group = groupID(g.Group)
			res.Groups = append(res.Groups, g)
		}
	}
	return nil
}

func passesFilter(wanted []string, value string) bool {
	return len(wanted) == 0 || slices.ContainsFunc(wanted, func(w string) bool { return strings.EqualFold(w, value) })
}

func (c *conn) describeGroups(ctx context.Context, req *kmsg.DescribeGroupsRequest, res *kmsg.DescribeGroupsResponse) error {
	ids := uniqueGroupIDs(req.Groups)
	results, err := readGroups(ctx, c, ids, func(ctx context.Context, id string) (kmsg.DescribeGroupsResponseGroup, int, error) {
		group, err := c.server.Broker.DescribeClassicGroup(ctx, groupName(id))
		return group, encodedSize(&kmsg.DescribeGroupsResponse{Version: req.Version, Groups: []kmsg.DescribeGroupsResponseGroup{group}}), err
	})
	for i, r := range results {
		group := r.value
		if r.err != nil {
			group = kmsg.NewDescribeGroupsResponseGroup()
		}
		missing := groupCodes.of(r.err) == kerr.GroupIDNotFound.Code
		if missing {
			group.State = "Dead"
		}
		if !missing || req.Version >= 6 { // Before that version, the state alone says that there is no such group.
			group.ErrorCode, group.ErrorMessage = c.describeRefusal(r.err)
		}
		if req.IncludeAuthorizedOperations && group.ErrorCode == 0 {
			group.AuthorizedOperations = groupOperations(auth.CallerOf(ctx), groupName(ids[i]))
		}
		group.Group = ids[i]
		res.Groups = append(res.Groups, group)
	}
	return err
}

// describeRefusal is groupRefusal, except that a missing group is not counted as a failure. Clients ask about a group
// under each protocol in turn.
func (c *conn) describeRefusal(err error) (code int16, message *string) {
	if groupCodes.of(err) == kerr.GroupIDNotFound.Code {
		return kerr.GroupIDNotFound.Code, new("there is no such group, or it uses another protocol")
	}
	return c.groupRefusal(err)
}

func (c *conn) consumerGroupDescribe(ctx context.Context, req *kmsg.ConsumerGroupDescribeRequest, res *kmsg.ConsumerGroupDescribeResponse) error {
	type described = kmsg.ConsumerGroupDescribeResponseGroup
	ids := uniqueGroupIDs(req.Groups)
	results, err := readGroups(ctx, c, ids, func(ctx context.Context, id string) (described, int, error) {
		group, err := c.server.Broker.DescribeConsumerGroup(ctx, groupName(id))
		return group, encodedSize(&kmsg.ConsumerGroupDescribeResponse{Version: req.Version, Groups: []described{group}}), err
	})
	for i, r := range results {
		group := r.value
		if r.err != nil {
			group = kmsg.NewConsumerGroupDescribeResponseGroup()
			group.ErrorCode, group.ErrorMessage = c.describeRefusal(r.err)
		} else if req.IncludeAuthorizedOperations {
			group.AuthorizedOperations = groupOperations(auth.CallerOf(ctx), groupName(ids[i]))
		}
		group.Group = ids[i]
		res.Groups = append(res.Groups, group)
	}
	return err
}

func groupOperations(caller *auth.Caller, group string) int32 {
	return operationsByAction{
		auth.Any:     {kmsg.ACLOperationDescribe},
		auth.Consume: {kmsg.ACLOperationRead},
		auth.Admin:   {kmsg.ACLOperationDelete},
	}.allowed(func(action auth.Actions) error { return caller.OnGroup(action, group) })
}

func (c *conn) deleteGroups(ctx context.Context, req *kmsg.DeleteGroupsRequest, res *kmsg.DeleteGroupsResponse) error {
	ids := uniqueGroupIDs(req.Groups)
	results := forEachGroup(ctx, ids, func(ctx context.Context, id string) (struct{}, int, error) {
		return struct{}{}, 0, c.server.Broker.DeleteGroup(ctx, groupName(id))
	})
	for i, r := range results {
		res.Groups = append(res.Groups, kmsg.DeleteGroupsResponseGroup{Group: ids[i], ErrorCode: c.groupCode(r.err)})
	}
	return nil
}
