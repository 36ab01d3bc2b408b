package cluster

import (
	"context"

	"connectrpc.com/connect/v2"

	"github.com/arusmq/arus/cluster/internal/route"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
)

// These aliases of the internal route package's types let higher layers call a broker, or a log's leader.
type (
	// A PeerService is a set of calls that every broker serves.
	PeerService[API any] = route.PeerService[API]
	// A Target is a PeerService on one broker, or on a log's leader.
	Target[API any] = route.Target[API]
)

// NewPeerService returns a service that the node serves with local, and reaches on other brokers through remote.
func NewPeerService[API any](n *Node, local API, remote func(*connect.Client) API) PeerService[API] {
	return route.NewPeerService(n.router, local, remote)
}

// Query makes a call that is safe to repeat. The method is one of API's, such as API.Describe.
func Query[API, Req, Res any](ctx context.Context, to Target[API], method func(API, context.Context, Req) (Res, error), req Req) (Res, error) {
	return route.Query(ctx, to, method, req)
}

// Mutate makes a call that changes state, so it is never sent again once it may have arrived.
func Mutate[API, Req, Res any](ctx context.Context, to Target[API], method func(API, context.Context, Req) (Res, error), req Req) (Res, error) {
	return route.Mutate(ctx, to, method, req)
}

// nodeAPI has the calls of NodeService in peer.proto.
type nodeAPI = peerpbconnect.NodeServiceClient

// nodes reaches any broker's NodeService.
type nodes struct{ PeerService[nodeAPI] }

// decide sends a request to the controller and returns its result. An empty Decision changes nothing, and only returns
// the index that the controller's catalog has applied.
func (n nodes) decide(ctx context.Context, d *peerpb.Decision) (*peerpb.Decided, error) {
	controller := n.OnLeader(stored.CatalogLog)
	if d.GetKind() == nil || d.GetDryRun() {
		return Query(ctx, controller, nodeAPI.Decide, d)
	}
	return Mutate(ctx, controller, nodeAPI.Decide, d)
}
