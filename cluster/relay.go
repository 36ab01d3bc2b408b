package cluster

import (
	"context"

	"connectrpc.com/connect/v2"

	"github.com/arusmq/arus/cluster/internal/route"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peer"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
)

// A Relay is one call in two forms: Local runs it on this broker, and Remote sends it to another.
type Relay struct {
	// Mutates means that the call changes state, so it is never sent again once it may have arrived.
	Mutates bool
	Local   func(context.Context) error
	Remote  peer.Call
}

// A relayer runs calls on other brokers, or on this one, without the caller having to know which.
type relayer struct {
	network *peer.Network
	router  *route.Router

	nodeID uint64
	local  peerpbconnect.NodeServiceClient // this broker's own service
}

// To runs a call on the broker with that node id, which may be this one.
func (r *relayer) To(ctx context.Context, node uint64, call Relay) error {
	switch {
	case node == r.nodeID:
		return call.Local(ctx)
	case call.Mutates:
		return r.network.Mutate(ctx, node, call.Remote)
	}
	return r.network.Query(ctx, node, call.Remote)
}

// ToLeader runs a call on the leader of a key-value store's log. If there is no leader, it waits briefly for one.
func (r *relayer) ToLeader(ctx context.Context, log string, call Relay) error {
	return r.AtLeader(ctx, log, func(node uint64) error { return r.To(ctx, node, call) })
}

// AtLeader calls try with each broker that may lead a key-value store's log. It continues while try returns
// Unavailable and a leader may still be found.
func (r *relayer) AtLeader(ctx context.Context, log string, try func(node uint64) error) error {
	return r.router.AtLeader(ctx, log, 0, try)
}

// nodeCall returns a Relay for a method of NodeService. If res is not nil, the call stores its response there.
func nodeCall[Req, Res any](
	r *relayer, method func(peerpbconnect.NodeServiceClient, context.Context, *Req) (*Res, error), req *Req, res **Res,
) Relay {
	through := func(ctx context.Context, to peerpbconnect.NodeServiceClient) error {
		response, err := method(to, ctx, req)
		if res != nil {
			*res = response
		}
		return err
	}
	return Relay{
		Local: func(ctx context.Context) error { return through(ctx, r.local) },
		Remote: func(ctx context.Context, c *connect.Client) error {
			return through(ctx, peerpbconnect.NewNodeServiceClient(c))
		},
	}
}

// decide sends a request to the controller and returns its result. An empty Decision changes nothing, and only returns
// the index that the controller's catalog has applied.
func (r *relayer) decide(ctx context.Context, d *peerpb.Decision) (decided *peerpb.Decided, err error) {
	call := nodeCall(r, peerpbconnect.NodeServiceClient.Decide, d, &decided)
	call.Mutates = d.GetKind() != nil
	err = r.ToLeader(ctx, stored.CatalogLog, call)
	return decided, err
}
