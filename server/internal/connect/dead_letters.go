package connect

import (
	"context"

	"connectrpc.com/connect/v2"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup/coordinator"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/server/internal/auth"
)

// readerHeader tells the coordinator which topics the caller may read. Only the peer port looks at it.
const readerHeader = "Arus-Reader"

// A deadLetterCall is a call about dead letters, in its forms for the coordinator here and for another broker's.
type deadLetterCall[Req, Res any] struct {
	mutates bool
	local   func(*coordinator.Coordinator, context.Context, *Req, coordinator.Reader) (*Res, error)
	remote  func(admin, context.Context, *Req) (*Res, error)
}

// relay has the coordinator serve the call, within what the caller may read.
func (call deadLetterCall[Req, Res]) relay(ctx context.Context, a adminService, req *Req) (res *Res, err error) {
	// The coordinator checks this too, unless it is of release 1.
	if err := a.Groups.CheckLetterRequest(req); err != nil {
		return nil, err
	}
	reader := auth.CallerOf(ctx).Reader()
	err = a.Node.ToLeader(ctx, stored.GroupsLog, cluster.Relay{
		Mutates: call.mutates,
		Local: func(ctx context.Context) (err error) {
			res, err = call.local(a.Groups, ctx, req, reader)
			return err
		},
		Remote: func(ctx context.Context, c *connect.Client) (err error) {
			ctx, info := connect.NewClientContext(ctx)
			info.RequestHeader().Set(readerHeader, reader.Encode())
			res, err = call.remote(arusv1connect.NewAdminServiceClient(c), ctx, req)
			return err
		},
	})
	return res, err
}

func (a adminService) ListDeadLetters(ctx context.Context, req *arusv1.ListDeadLettersRequest) (*arusv1.ListDeadLettersResponse, error) {
	call := deadLetterCall[arusv1.ListDeadLettersRequest, arusv1.ListDeadLettersResponse]{query, (*coordinator.Coordinator).ListDeadLetters, admin.ListDeadLetters}
	page, err := call.relay(ctx, a, req)
	for _, letter := range page.GetDeadLetters() {
		if err := auth.CallerOf(ctx).ReadsAll(letter.GetSourceTopic()); err != nil {
			return nil, err
		}
	}
	return page, err
}

func (a adminService) CountDeadLetters(ctx context.Context, req *arusv1.CountDeadLettersRequest) (*arusv1.CountDeadLettersResponse, error) {
	call := deadLetterCall[arusv1.CountDeadLettersRequest, arusv1.CountDeadLettersResponse]{query, (*coordinator.Coordinator).CountDeadLetters, admin.CountDeadLetters}
	return call.relay(ctx, a, req)
}

func (a adminService) RedriveDeadLetters(ctx context.Context, req *arusv1.RedriveDeadLettersRequest) (*arusv1.RedriveDeadLettersResponse, error) {
	call := deadLetterCall[arusv1.RedriveDeadLettersRequest, arusv1.RedriveDeadLettersResponse]{mutation, (*coordinator.Coordinator).RedriveDeadLetters, admin.RedriveDeadLetters}
	return call.relay(ctx, a, req)
}

func (a adminService) PurgeDeadLetters(ctx context.Context, req *arusv1.PurgeDeadLettersRequest) (*arusv1.PurgeDeadLettersResponse, error) {
	call := deadLetterCall[arusv1.PurgeDeadLettersRequest, arusv1.PurgeDeadLettersResponse]{mutation, (*coordinator.Coordinator).PurgeDeadLetters, admin.PurgeDeadLetters}
	return call.relay(ctx, a, req)
}

// relayedReader returns the reader that another broker sent with a call to the peer port.
func relayedReader(ctx context.Context) auth.Reader {
	info, ok := connect.CallInfoForServerContext(ctx)
	if !ok {
		return auth.Reader{}
	}
	return auth.DecodeReader(info.RequestHeader().Get(readerHeader))
}

func (g localGroups) ListDeadLetters(ctx context.Context, req *arusv1.ListDeadLettersRequest) (*arusv1.ListDeadLettersResponse, error) {
	return g.Coordinator.ListDeadLetters(ctx, req, relayedReader(ctx))
}

func (g localGroups) CountDeadLetters(ctx context.Context, req *arusv1.CountDeadLettersRequest) (*arusv1.CountDeadLettersResponse, error) {
	return g.Coordinator.CountDeadLetters(ctx, req, relayedReader(ctx))
}

func (g localGroups) RedriveDeadLetters(ctx context.Context, req *arusv1.RedriveDeadLettersRequest) (*arusv1.RedriveDeadLettersResponse, error) {
	return g.Coordinator.RedriveDeadLetters(ctx, req, relayedReader(ctx))
}

func (g localGroups) PurgeDeadLetters(ctx context.Context, req *arusv1.PurgeDeadLettersRequest) (*arusv1.PurgeDeadLettersResponse, error) {
	return g.Coordinator.PurgeDeadLetters(ctx, req, relayedReader(ctx))
}

// mayCountDeadLetters lets whoever may describe a group count its dead letters.
// Looking at their errors or keys needs what listing them does.
func mayCountDeadLetters(c *auth.Caller, req *arusv1.CountDeadLettersRequest) error {
	if req.GetByError() || coordinator.ReadsRecords(req.GetFilter()) {
		return c.OnGroup(auth.Consume, req.GetGroup())
	}
	return c.OnGroup(auth.Any, req.GetGroup())
}

// mayTakeDeadLetters is the rule of a redrive and of a purge.
func mayTakeDeadLetters(c *auth.Caller, request any) error {
	req := request.(interface {
		GetGroup() string
		GetSelection() *arusv1.DeadLetterSelection
	})
	if err := c.OnGroup(auth.Admin, req.GetGroup()); err != nil {
		return err
	}
	if coordinator.ReadsRecords(req.GetSelection().GetFilter()) {
		return c.OnGroup(auth.Consume, req.GetGroup())
	}
	return nil
}
