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

// A Relay is one call in its two forms: for this broker, and for another.
type Relay struct {
	// Mutates means that it must not be repeated once it may have arrived.
	Mutates bool
	Local   func(context.Context) error
	Remote  peer.Call
}

// To has a broker serve a call.
func (n *Node) To(ctx context.Context, node uint64, call Relay) error {
	switch {
	case node == n.ID():
		return call.Local(ctx)
	case call.Mutates:
		return n.Network.Mutate(ctx, node, call.Remote)
	}
	return n.Network.Query(ctx, node, call.Remote)
}

// ToLeader has a ledger's leader serve a call, waiting a little for there to be one.
func (n *Node) ToLeader(ctx context.Context, log string, call Relay) error {
	return n.AtLeader(ctx, log, func(node uint64) error { return n.To(ctx, node, call) })
}

// AtLeader calls try with each broker that may lead a ledger, for as long as that is Unavailable and a leader may yet be found.
func (n *Node) AtLeader(ctx context.Context, log string, try func(node uint64) error) error {
	return n.router.AtLeader(ctx, log, 0, try)
}

// nodeCall returns the relay of a method of NodeService, which leaves its response in res.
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

// decide takes a decision to the controller.
func (n *Node) decide(ctx context.Context, d *peerpb.Decision) (decided *peerpb.Decided, err error) {
	call := nodeCall(n, peerpbconnect.NodeServiceClient.Decide, d, &decided)
	call.Mutates = d.GetKind() != nil
	err = n.ToLeader(ctx, stored.CatalogLog, call)
	return decided, err
}

// decideAndPropagate is decide, and returns once every broker that is up has acted on it. So
// a client that goes on through another broker finds it there. After a change to a
// topic, it also waits until the other brokers have stopped answering from their catalogs.
func (n *Node) decideAndPropagate(ctx context.Context, d *peerpb.Decision) (*peerpb.Decided, error) {
	decided, err := n.decide(ctx, d)
	if err != nil {
		return nil, err
	}
	changed := time.Now()
	changesTopic := d.GetCreateTopic() != nil || d.GetUpdateTopic() != nil || d.GetDeleteTopic() != ""
	brokers := n.Catalog.Brokers()
	_ = ForEach(ctx, len(brokers), func(ctx context.Context, i int) error {
		// One that fails follows when it can, and asks the controller for what it lacks meanwhile.
		node := brokers[i].GetNodeId()
		err := n.To(ctx, node, nodeCall(n, peerpbconnect.NodeServiceClient.Follow, decided, nil))
		if err != nil && changesTopic {
			n.AwaitLeaseEnd(ctx, node, changed)
		}
		return nil
	})
	return decided, nil
}

// nodeService is the node as peer.proto describes it.
type nodeService struct{ node *Node }

func (s nodeService) Decide(ctx context.Context, d *peerpb.Decision) (*peerpb.Decided, error) {
	return s.node.controller.Decide(ctx, d)
}

func (s nodeService) Follow(ctx context.Context, decided *peerpb.Decided) (*peerpb.Empty, error) {
	n := s.node
	if err := n.followCatalog(ctx, decided.GetIndex()); err != nil {
		return nil, err
	}
	if n.replicas.Reconcile(n.ctx); decided.GetTopic() != nil {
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
	res.FreeBytes, _, _ = s.node.Space() // If that fails, so do writes, which say why.
	if traffic := s.node.options.Traffic; traffic != nil {
		res.Traffic = traffic()
	}
	return res, nil
}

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
