package route

import (
	"context"
	"sync/atomic"

	"connectrpc.com/connect/v2"
)

// A PeerService is a set of calls that every broker serves. API is the interface that has them. This file is the only
// place that decides whether such a call runs on this broker or is sent to another.
type PeerService[API any] struct {
	router *Router
	local  API
	remote func(*connect.Client) API
}

// NewPeerService returns a service that this broker serves with local, and reaches on others through remote.
func NewPeerService[API any](r *Router, local API, remote func(*connect.Client) API) PeerService[API] {
	return PeerService[API]{router: r, local: local, remote: remote}
}

// On returns the service on the broker with this node id, which may be this broker.
func (s PeerService[API]) On(node uint64) Target[API] { return Target[API]{service: s, node: node} }

// OnLeader returns the service on whichever broker leads a log when a call is made. If there is no leader, the call
// waits briefly for one.
func (s PeerService[API]) OnLeader(log string) Target[API] {
	return Target[API]{service: s, log: log, lastLeader: new(atomic.Uint64)}
}

// A Target is a service on one broker, or on a log's leader. It is safe for concurrent use.
type Target[API any] struct {
	service    PeerService[API]
	node       uint64         // 0 for a log's leader
	log        string         // "" for one broker
	lastLeader *atomic.Uint64 // the broker that last answered as the log's leader
}

// Query makes a call that is safe to repeat. The method is one of API's, such as API.Describe.
func Query[API, Req, Res any](ctx context.Context, to Target[API], method func(API, context.Context, Req) (Res, error), req Req) (Res, error) {
	res, _, err := call(ctx, to, false, method, req)
	return res, err
}

// Mutate makes a call that changes state, so it is never sent again once it may have arrived. If the reply is lost, it
// fails with OutcomeUnknown.
func Mutate[API, Req, Res any](ctx context.Context, to Target[API], method func(API, context.Context, Req) (Res, error), req Req) (Res, error) {
	res, _, err := call(ctx, to, true, method, req)
	return res, err
}

// call is Query or Mutate. It also returns the node id of the broker that answered.
func call[API, Req, Res any](
	ctx context.Context, to Target[API], mutates bool, method func(API, context.Context, Req) (Res, error), req Req,
) (res Res, node uint64, err error) {
	network := to.service.router.Network
	send := network.Query
	if mutates {
		send = network.Mutate
	}
	here := func() (err error) {
		res, err = method(to.service.local, ctx, req)
		return err
	}
	there := func(node uint64) error {
		return send(ctx, node, func(ctx context.Context, c *connect.Client) (err error) {
			res, err = method(to.service.remote(c), ctx, req)
			return err
		})
	}
	node, err = to.Reach(ctx, here, there)
	return res, node, err
}

// Reach calls the function here if the target is this broker, and otherwise calls the function there with the target's
// node id. For a log's leader it tries each broker that may lead, until one returns something other than Unavailable or
// Draining. It returns the last broker that it tried.
//
// Use it to open a stream that outlives ctx. For anything else, use Query or Mutate.
func (t Target[API]) Reach(ctx context.Context, here func() error, there func(node uint64) error) (tried uint64, err error) {
	router := t.service.router
	try := func(node uint64) error {
		tried = node
		if node == router.Host.Node {
			return here()
		}
		return there(node)
	}
	if t.log == "" {
		return t.node, try(t.node)
	}
	err = router.atLeader(ctx, t.log, t.lastLeader.Load(), try)
	if err == nil {
		t.lastLeader.Store(tried)
	}
	return tried, err
}
