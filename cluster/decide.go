package cluster

import (
	"context"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/arusmq/arus/cluster/controller"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/version"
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

// To runs a call on the broker with that node id, which may be this one.
func (n *Node) To(ctx context.Context, node uint64, call Relay) error {
	switch {
	case node == n.ID():
		return call.Local(ctx)
	case call.Mutates:
		return n.Network.Mutate(ctx, node, call.Remote)
	}
	return n.Network.Query(ctx, node, call.Remote)
}

// ToLeader runs a call on the leader of a key-value store's log. If there is no leader, it waits briefly for one.
func (n *Node) ToLeader(ctx context.Context, log string, call Relay) error {
	return n.AtLeader(ctx, log, func(node uint64) error { return n.To(ctx, node, call) })
}

// AtLeader calls try with each broker that may lead a key-value store's log. It continues while try returns
// Unavailable and a leader may still be found.
func (n *Node) AtLeader(ctx context.Context, log string, try func(node uint64) error) error {
	return n.router.AtLeader(ctx, log, 0, try)
}

// nodeCall returns a Relay for a method of NodeService. If res is not nil, the call stores its response there.
func nodeCall[Req, Res any](
	n *Node, method func(peerpbconnect.NodeServiceClient, context.Context, *Req) (*Res, error), req *Req, res **Res,
) Relay {
	through := func(ctx context.Context, to peerpbconnect.NodeServiceClient) error {
		response, err := method(to, ctx, req)
		if res != nil {
			*res = response
		}
		return err
	}
	return Relay{
		Local: func(ctx context.Context) error { return through(ctx, nodeService{n}) },
		Remote: func(ctx context.Context, c *connect.Client) error {
			return through(ctx, peerpbconnect.NewNodeServiceClient(c))
		},
	}
}

// decide sends a request to the controller and returns its result. An empty Decision changes nothing, and only returns
// the index that the controller's catalog has applied.
func (n *Node) decide(ctx context.Context, d *peerpb.Decision) (decided *peerpb.Decided, err error) {
	call := nodeCall(n, peerpbconnect.NodeServiceClient.Decide, d, &decided)
	call.Mutates = d.GetKind() != nil
	err = n.ToLeader(ctx, stored.CatalogLog, call)
	return decided, err
}

// decideAndPropagate calls decide, and then waits until every live broker has applied the change, so that a client
// sees it through any broker. If a topic changed and a broker could not be told, it also waits for that broker's lease
// on the catalog to end.
func (n *Node) decideAndPropagate(ctx context.Context, d *peerpb.Decision) (*peerpb.Decided, error) {
	decided, err := n.decide(ctx, d)
	if err != nil {
		return nil, err
	}
	changed := time.Now()
	changesTopic := d.GetCreateTopic() != nil || d.GetUpdateTopic() != nil || d.GetDeleteTopic() != ""
	brokers := n.Catalog.Brokers()
	_ = ForEach(ctx, len(brokers), func(ctx context.Context, i int) error {
		// A broker that misses this call applies the change later. Until then it asks the controller for what it
		// lacks.
		node := brokers[i].GetNodeId()
		err := n.To(ctx, node, nodeCall(n, peerpbconnect.NodeServiceClient.Follow, decided, nil))
		if err != nil && changesTopic {
			n.AwaitLeaseEnd(ctx, node, changed)
		}
		return nil
	})
	return decided, nil
}

// nodeService implements NodeService of peer.proto.
type nodeService struct{ node *Node }

func (s nodeService) Decide(ctx context.Context, d *peerpb.Decision) (*peerpb.Decided, error) {
	return s.node.controller.Decide(ctx, d)
}

// Follow returns once this broker has applied a decision to its catalog and its replicas.
func (s nodeService) Follow(ctx context.Context, decided *peerpb.Decided) (*peerpb.Empty, error) {
	n := s.node
	if err := n.followCatalog(ctx, decided.GetIndex()); err != nil {
		return nil, err
	}
	n.replicas.Reconcile(n.ctx)
	if decided.GetTopic() != nil {
		n.replicas.AwaitLeaders(ctx, decided.GetTopic().GetId())
	}
	return new(peerpb.Empty), nil
}

func (s nodeService) Survey(_ context.Context, req *peerpb.SurveyRequest) (*peerpb.SurveyResponse, error) {
	replicas := s.node.replicas.Survey(req.GetTopicId())
	for _, spec := range s.node.specs {
		if g := s.node.host.Group(spec.Log); g != nil && req.GetTopicId() == "" {
			replicas = append(replicas, g.Status())
		}
	}
	res := &peerpb.SurveyResponse{Replicas: replicas, Version: version.String()}
	// The error is ignored because writes fail for the same reason, and report it.
	res.FreeBytes, _, _ = s.node.Space()
	if traffic := s.node.options.Traffic; traffic != nil {
		res.Traffic = traffic()
	}
	return res, nil
}

// Usurp is the protocol's name for forcing a new Raft configuration, in which this broker's replica is the only voter.
func (s nodeService) Usurp(ctx context.Context, req *peerpb.Logs) (*peerpb.Empty, error) {
	return new(peerpb.Empty), ForEach(ctx, len(req.GetLogs()), func(_ context.Context, i int) error {
		if g := s.node.host.Group(req.GetLogs()[i]); g != nil {
			return g.ForceConfiguration()
		}
		return errs.Unavailable.New("a replica on broker %d has just gone; run the recovery again", s.node.ID())
	})
}

func (s nodeService) Stop(context.Context, *peerpb.Empty) (*peerpb.Empty, error) {
	s.node.dismiss("the broker has been asked to stop")
	return new(peerpb.Empty), nil
}

func (n *Node) checkBroker(node uint64) error {
	if b := n.Catalog.Broker(node); b == nil || b.GetRemoved() {
		return controller.NoBroker(node)
	}
	return nil
}
