package connect

import (
	"context"
	"slices"

	"connectrpc.com/connect/v2"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/server/internal/auth"
)

// admin is a client of the coordinator, which is either local or behind another broker's peer port.
type admin = arusv1connect.AdminServiceClient

// Whether a call changes anything.
const (
	query    = false
	mutation = true
)

// coordinated runs a call about groups on the coordinator, wherever that is.
func coordinated[Req, Res any](
	ctx context.Context, a adminService, mutates bool, method func(admin, context.Context, *Req) (*Res, error), req *Req,
) (res *Res, err error) {
	err = a.Node.ToLeader(ctx, stored.GroupsLog, cluster.Relay{
		Mutates: mutates,
		Local: func(ctx context.Context) (err error) {
			res, err = method(localGroups{Coordinator: a.Groups}, ctx, req)
			return err
		},
		Remote: func(ctx context.Context, c *connect.Client) (err error) {
			res, err = method(arusv1connect.NewAdminServiceClient(c), ctx, req)
			return err
		},
	})
	return res, err
}

func (a adminService) CreateGroup(ctx context.Context, req *arusv1.CreateGroupRequest) (*arusv1.CreateGroupResponse, error) {
	return coordinated(ctx, a, mutation, admin.CreateGroup, req)
}

func (a adminService) ListGroups(ctx context.Context, req *arusv1.ListGroupsRequest) (*arusv1.ListGroupsResponse, error) {
	for caller := auth.CallerOf(ctx); ; {
		page, err := coordinated(ctx, a, query, admin.ListGroups, req)
		if err != nil {
			return nil, err
		}
		page.Groups = slices.DeleteFunc(page.Groups, func(g *arusv1.GroupSummary) bool { return caller.OnGroup(auth.Any, g.GetGroup().GetName()) != nil })
		switch n := len(page.Groups); {
		case page.NextPageToken == "":
			return page, nil
		// Replace the coordinator's token, which names a group that the caller may have no grant on.
		case n > 0:
			page.NextPageToken = page.Groups[n-1].GetGroup().GetName() + "+" // "+" sorts before any character of a name.
			return page, nil
		}
		req.PageToken = page.NextPageToken
	}
}

func (a adminService) DescribeGroup(ctx context.Context, req *arusv1.DescribeGroupRequest) (*arusv1.DescribeGroupResponse, error) {
	res, err := coordinated(ctx, a, query, admin.DescribeGroup, req)
	caller := auth.CallerOf(ctx)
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

func (a adminService) UpdateGroup(ctx context.Context, req *arusv1.UpdateGroupRequest) (*arusv1.UpdateGroupResponse, error) {
	return coordinated(ctx, a, mutation, admin.UpdateGroup, req)
}

func (a adminService) DeleteGroup(ctx context.Context, req *arusv1.DeleteGroupRequest) (*arusv1.DeleteGroupResponse, error) {
	return coordinated(ctx, a, mutation, admin.DeleteGroup, req)
}

func (a adminService) RecoverCluster(ctx context.Context, req *arusv1.RecoverClusterRequest) (*arusv1.RecoverClusterResponse, error) {
	return a.Admin.RecoverCluster(ctx, req, a.Groups)
}
