package coordinator

import (
	"context"

	"connectrpc.com/connect/v2"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
)

// Admin has the calls of AdminService that the coordinator serves. They do no access checks, except that a Reader
// limits which dead letters are looked at.
type Admin interface {
	CreateGroup(context.Context, *arusv1.CreateGroupRequest) (*arusv1.CreateGroupResponse, error)
	ListGroups(context.Context, *arusv1.ListGroupsRequest) (*arusv1.ListGroupsResponse, error)
	DescribeGroup(context.Context, *arusv1.DescribeGroupRequest) (*arusv1.DescribeGroupResponse, error)
	UpdateGroup(context.Context, *arusv1.UpdateGroupRequest) (*arusv1.UpdateGroupResponse, error)
	DeleteGroup(context.Context, *arusv1.DeleteGroupRequest) (*arusv1.DeleteGroupResponse, error)
	SeekGroup(context.Context, *arusv1.SeekGroupRequest) (*arusv1.SeekGroupResponse, error)
	RejectRecord(context.Context, *arusv1.RejectRecordRequest) (*arusv1.RejectRecordResponse, error)
	TrimTopic(context.Context, *arusv1.TrimTopicRequest) (*arusv1.TrimTopicResponse, error)
	EraseKey(context.Context, *arusv1.EraseKeyRequest) (*arusv1.EraseKeyResponse, error)

	ListDeadLetters(context.Context, *arusv1.ListDeadLettersRequest, Reader) (*arusv1.ListDeadLettersResponse, error)
	CountDeadLetters(context.Context, *arusv1.CountDeadLettersRequest, Reader) (*arusv1.CountDeadLettersResponse, error)
	RedriveDeadLetters(context.Context, *arusv1.RedriveDeadLettersRequest, Reader) (*arusv1.RedriveDeadLettersResponse, error)
	PurgeDeadLetters(context.Context, *arusv1.PurgeDeadLettersRequest, Reader) (*arusv1.PurgeDeadLettersResponse, error)
}

// Admin returns the Admin of whichever broker coordinates the groups.
func (c *Coordinator) Admin() cluster.Target[Admin] { return c.admin }

// readerHeader carries a Reader between brokers. Only the peer port looks at it.
const readerHeader = "Arus-Reader"

// remoteAdmin is the Admin of another broker.
type remoteAdmin struct {
	arusv1connect.AdminServiceClient
}

func newRemoteAdmin(c *connect.Client) Admin {
	return remoteAdmin{arusv1connect.NewAdminServiceClient(c)}
}

func withReader(ctx context.Context, reader Reader) context.Context {
	ctx, info := connect.NewClientContext(ctx)
	info.RequestHeader().Set(readerHeader, reader.Encode())
	return ctx
}

func (a remoteAdmin) ListDeadLetters(ctx context.Context, req *arusv1.ListDeadLettersRequest, r Reader) (*arusv1.ListDeadLettersResponse, error) {
	return a.AdminServiceClient.ListDeadLetters(withReader(ctx, r), req)
}

func (a remoteAdmin) CountDeadLetters(ctx context.Context, req *arusv1.CountDeadLettersRequest, r Reader) (*arusv1.CountDeadLettersResponse, error) {
	return a.AdminServiceClient.CountDeadLetters(withReader(ctx, r), req)
}

func (a remoteAdmin) RedriveDeadLetters(ctx context.Context, req *arusv1.RedriveDeadLettersRequest, r Reader) (*arusv1.RedriveDeadLettersResponse, error) {
	return a.AdminServiceClient.RedriveDeadLetters(withReader(ctx, r), req)
}

func (a remoteAdmin) PurgeDeadLetters(ctx context.Context, req *arusv1.PurgeDeadLettersRequest, r Reader) (*arusv1.PurgeDeadLettersResponse, error) {
	return a.AdminServiceClient.PurgeDeadLetters(withReader(ctx, r), req)
}

// forwardedAdmin serves the calls that a remoteAdmin makes.
type forwardedAdmin struct {
	Admin
	noOtherCalls
	decodeReader func(string) Reader
}

// noOtherCalls refuses the rest of AdminService. Its methods are embedded one level deeper in forwardedAdmin than
// Admin's, so Go selects Admin's method where both have one.
type noOtherCalls struct {
	arusv1connect.UnimplementedAdminServiceHandler
}

// reader returns the Reader that came with a call. If the call has no Reader, it returns a Reader that is allowed to
// read nothing.
func (a forwardedAdmin) reader(ctx context.Context) Reader {
	info, ok := connect.CallInfoForServerContext(ctx)
	if !ok {
		return a.decodeReader("")
	}
	return a.decodeReader(info.RequestHeader().Get(readerHeader))
}

func (a forwardedAdmin) ListDeadLetters(ctx context.Context, req *arusv1.ListDeadLettersRequest) (*arusv1.ListDeadLettersResponse, error) {
	return a.Admin.ListDeadLetters(ctx, req, a.reader(ctx))
}

func (a forwardedAdmin) CountDeadLetters(ctx context.Context, req *arusv1.CountDeadLettersRequest) (*arusv1.CountDeadLettersResponse, error) {
	return a.Admin.CountDeadLetters(ctx, req, a.reader(ctx))
}

func (a forwardedAdmin) RedriveDeadLetters(ctx context.Context, req *arusv1.RedriveDeadLettersRequest) (*arusv1.RedriveDeadLettersResponse, error) {
	return a.Admin.RedriveDeadLetters(ctx, req, a.reader(ctx))
}

func (a forwardedAdmin) PurgeDeadLetters(ctx context.Context, req *arusv1.PurgeDeadLettersRequest) (*arusv1.PurgeDeadLettersResponse, error) {
	return a.Admin.PurgeDeadLetters(ctx, req, a.reader(ctx))
}
