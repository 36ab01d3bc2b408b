package coordinator

import (
	"context"

	"connectrpc.com/connect/v2"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
)

// Service returns the coordinator as peer.proto describes it.
func (c *Coordinator) Service() peerpbconnect.GroupServiceHandler { return service{c} }

// service implements the calls that other brokers make to the coordinator.
type service struct{ coordinator *Coordinator }

// callCoordinator calls a GroupService method on the broker that coordinates the groups. It takes the
// method twice: as the client has it, for another broker, and as service has it, for this one.
// The call must be harmless to repeat.
func callCoordinator[Request, Response any](
	ctx context.Context, c *Coordinator, req Request,
	remote func(peerpbconnect.GroupServiceClient, context.Context, Request) (Response, error),
	local func(service, context.Context, Request) (Response, error),
) (Response, error) {
	var res Response
	err := c.node.ToLeader(ctx, stored.GroupsLog, cluster.Relay{
		Local: func(ctx context.Context) (err error) {
			res, err = local(service{c}, ctx, req)
			return err
		},
		Remote: func(ctx context.Context, client *connect.Client) (err error) {
			res, err = remote(peerpbconnect.NewGroupServiceClient(client), ctx, req)
			return err
		},
	})
	return res, err
}
