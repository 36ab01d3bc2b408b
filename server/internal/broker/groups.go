package broker

import (
	"context"
	"slices"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup/coordinator"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/server/internal/auth"
)

// The operations on groups are forwarded to the coordinator, so they take its messages. admin.proto describes those.

// CreateGroup makes a group before its first member does.
func (b *Broker) CreateGroup(ctx context.Context, req *arusv1.CreateGroupRequest) (*arusv1.CreateGroupResponse, error) {
	if err := mayBind(auth.CallerOf(ctx), req.GetName(), req.GetBindings()); err != nil {
		return nil, err
	}
	if err := b.requireQueueFeatures(req.GetConfig(), req.GetBindings()); err != nil {
		return nil, err
	}
	return cluster.Mutate(ctx, b.groups.Admin(), coordinator.Admin.CreateGroup, req)
}

// UpdateGroup changes a group's settings and bindings.
func (b *Broker) UpdateGroup(ctx context.Context, req *arusv1.UpdateGroupRequest) (*arusv1.UpdateGroupResponse, error) {
	if err := mayBind(auth.CallerOf(ctx), req.GetName(), req.GetBind()); err != nil {
		return nil, err
	}
	if err := b.requireQueueFeatures(req.GetConfig(), req.GetBind()); err != nil {
		return nil, err
	}
	return cluster.Mutate(ctx, b.groups.Admin(), coordinator.Admin.UpdateGroup, req)
}

// requireQueueFeatures fails if a request has a setting that a coordinator of release 1 would ignore.
func (b *Broker) requireQueueFeatures(config *arusv1.GroupConfig, bindings []*arusv1.Binding) error {
	if config.GetTtl() != nil {
		return b.node.Require(feature.Release2, "a queue's time to live")
	}
	if slices.ContainsFunc(bindings, func(b *arusv1.Binding) bool { return b.Priority != nil }) {
		return b.node.Require(feature.Release2, "a binding's priority")
	}
	return nil
}

// mayBind fails unless the caller administers the group, and may either administer each topic or read all of it. A
// binding needs that because it reveals how many records match, and can make an until-acked topic drop them.
func mayBind(caller *auth.Caller, group string, bindings []*arusv1.Binding) error {
	if err := caller.OnGroup(auth.Admin, group); err != nil {
		return err
	}
	for _, binding := range bindings {
		if caller.OnTopic(auth.Admin, binding.GetTopic()) == nil {
			continue
		}
		if err := caller.ReadsAll(binding.GetTopic()); err != nil {
			return err
		}
	}
	return nil
}

// DeleteGroup removes a group that has no connected member.
func (b *Broker) DeleteGroup(ctx context.Context, name string) error {
	if err := auth.CallerOf(ctx).OnGroup(auth.Admin, name); err != nil {
		return err
	}
	_, err := cluster.Mutate(ctx, b.groups.Admin(), coordinator.Admin.DeleteGroup, &arusv1.DeleteGroupRequest{Name: name})
	return err
}

// ListGroups returns a page of the groups that the caller has a grant on. The token is "" for the first page, and next
// is "" after the last.
func (b *Broker) ListGroups(ctx context.Context, token string) (groups []*arusv1.GroupSummary, next string, err error) {
	caller := auth.CallerOf(ctx)
	if err := caller.OnSomeGroup(auth.Any); err != nil {
		return nil, "", err
	}
	for {
		page, err := cluster.Query(ctx, b.groups.Admin(), coordinator.Admin.ListGroups, &arusv1.ListGroupsRequest{PageToken: token})
		if err != nil {
			return nil, "", err
		}
		groups = slices.DeleteFunc(page.GetGroups(), func(g *arusv1.GroupSummary) bool {
			return caller.OnGroup(auth.Any, g.GetGroup().GetName()) != nil
		})
		token = page.GetNextPageToken()
		switch {
		case token == "":
			return groups, "", nil
		// The coordinator's token names a group that the caller may have no grant on. So use the last name that the
		// caller gets, followed by "+", which sorts before any character of a name.
		case len(groups) > 0:
			return groups, groups[len(groups)-1].GetGroup().GetName() + "+", nil
		}
	}
}

// DescribeGroup returns a group's members, offsets and lag.
func (b *Broker) DescribeGroup(ctx context.Context, name string) (*arusv1.DescribeGroupResponse, error) {
	caller := auth.CallerOf(ctx)
	if err := caller.OnGroup(auth.Any, name); err != nil {
		return nil, err
	}
	res, err := cluster.Query(ctx, b.groups.Admin(), coordinator.Admin.DescribeGroup, &arusv1.DescribeGroupRequest{Name: name})
	for _, p := range res.GetPartitions() {
		if caller.ReadsAll(p.GetTopic()) != nil { // Keys are part of records, and errors often quote them.
			p.LastError = ""
			if p.Blocker != nil {
				p.Blocker.Key, p.Blocker.LastError = nil, ""
			}
		}
	}
	return res, err
}

// SeekGroup moves a group's offsets, or previews that.
func (b *Broker) SeekGroup(ctx context.Context, req *arusv1.SeekGroupRequest) (*arusv1.SeekGroupResponse, error) {
	if err := auth.CallerOf(ctx).OnGroup(auth.Admin, req.GetName()); err != nil {
		return nil, err
	}
	if req.GetCount() || len(req.GetMoves()) > 0 {
		if err := b.node.Require(feature.Release2, "counting or confirming a seek"); err != nil {
			return nil, err
		}
	}
	if req.GetDryRun() {
		return cluster.Query(ctx, b.groups.Admin(), coordinator.Admin.SeekGroup, req)
	}
	return cluster.Mutate(ctx, b.groups.Admin(), coordinator.Admin.SeekGroup, req)
}

// RejectRecord makes one record a dead letter of a group.
func (b *Broker) RejectRecord(ctx context.Context, req *arusv1.RejectRecordRequest) (*arusv1.RejectRecordResponse, error) {
	if err := auth.CallerOf(ctx).OnGroup(auth.Admin, req.GetGroup()); err != nil {
		return nil, err
	}
	if err := b.node.Require(feature.Release2, "rejecting a record"); err != nil {
		return nil, err
	}
	return cluster.Mutate(ctx, b.groups.Admin(), coordinator.Admin.RejectRecord, req)
}
