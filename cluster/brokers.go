package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/arusmq/arus/cluster/controller"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peer"
	"github.com/arusmq/arus/replication/peerpb"
)

// Admin serves the calls of AdminService that are about brokers, as cluster.proto describes them.
type Admin struct{ node *Node }

// Admin returns the node's Admin.
func (n *Node) Admin() Admin { return Admin{n} }

// Addresses returns where clients may reach the brokers.
func (n *Node) Addresses() (addresses []*arusv1.BrokerAddress) {
	for _, b := range n.Catalog.Brokers() {
		if b.GetNodeId() == n.ID() {
			b = n.self() // The catalog might not have this broker's current address yet.
		}
		if b.Joined() && b.GetAddress() != "" {
			addresses = append(addresses, &arusv1.BrokerAddress{NodeId: b.GetNodeId(), Address: b.GetAddress()})
		}
	}
	return addresses
}

// AddBroker implements the call of that name.
func (a Admin) AddBroker(ctx context.Context, req *arusv1.AddBrokerRequest) (*arusv1.AddBrokerResponse, error) {
	if err := a.checkNewBroker(ctx, req.GetNodeId(), req.GetPeerAddress()); err != nil {
		return nil, err
	}
	_, err := a.node.decideAndPropagate(ctx, &peerpb.Decision{Kind: &peerpb.Decision_Add{Add: req}})
	return new(arusv1.AddBrokerResponse), err
}

// checkNewBroker fails if the process at address could never join the cluster under that node id. It is not an error
// if nothing runs there yet.
func (a Admin) checkNewBroker(ctx context.Context, node uint64, address string) error {
	if err := cmp.Or(peer.CheckNodeID(node), peer.CheckAddress(address), a.node.freshenIfPossible(ctx)); err != nil {
		return err
	}
	if a.node.options.PeerTLS == nil && !peer.IsLoopback(address) {
		return errs.InvalidRequest.New("%s is not on loopback, and this cluster has no peer secret or certificates; restart its brokers with them first", address)
	}
	greeting, err := a.node.bootstrapper.probe(ctx, node, address)
	if errors.Is(err, errs.Unavailable) {
		return nil
	}
	if theirs := greeting.GetIdentity().GetClusterId(); theirs != "" && theirs != a.node.ClusterID() {
		return errs.InvalidRequest.New("the broker at %s belongs to another cluster; start it with an empty data folder, "+
			"and with a broker of this cluster among its --peers", address)
	}
	return err
}

// RemoveBroker implements the call of that name.
func (a Admin) RemoveBroker(ctx context.Context, req *arusv1.RemoveBrokerRequest) (*arusv1.RemoveBrokerResponse, error) {
	decided, err := a.node.decideAndPropagate(ctx, &peerpb.Decision{Kind: &peerpb.Decision_Remove{Remove: req}})
	return &arusv1.RemoveBrokerResponse{Replicas: decided.GetReplicas(), Dropped: decided.GetHarmed()}, err
}

// ReplaceBroker implements the call of that name.
func (a Admin) ReplaceBroker(ctx context.Context, req *arusv1.ReplaceBrokerRequest) (*arusv1.ReplaceBrokerResponse, error) {
	if req.GetPeerAddress() != "" {
		if err := a.checkNewBroker(ctx, req.GetNodeId(), req.GetPeerAddress()); err != nil {
			return nil, err
		}
	}
	decided, err := a.node.decideAndPropagate(ctx, &peerpb.Decision{Kind: &peerpb.Decision_Replace{Replace: req}})
	return &arusv1.ReplaceBrokerResponse{Replicas: decided.GetReplicas(), Stranded: decided.GetHarmed()}, err
}

// StopBroker implements the call of that name.
func (a Admin) StopBroker(ctx context.Context, req *arusv1.StopBrokerRequest) (*arusv1.StopBrokerResponse, error) {
	n, node := a.node, req.GetNodeId()
	if err := cmp.Or(n.freshenIfPossible(ctx), n.checkBroker(node)); err != nil {
		return nil, err
	}
	if !n.Network.Live(node) {
		return nil, errs.InvalidRequest.New("broker %d is down already, or cut off from broker %d", node, n.ID())
	}
	reply, s := new(arusv1.StopBrokerResponse), n.steadySurvey(ctx, "")
	for log := range s.replicas {
		voters, inSync := s.leader(log).GetVoters(), s.inSync(log)
		remains := func(id uint64) bool {
			return stored.NodeOf(id) != node && slices.Contains(inSync, id) && !n.Network.State(stored.NodeOf(id)).Draining
		}
		if stored.LatestOn(node, voters) == 0 || stored.Majority(voters, remains) {
			continue
		}
		if stored.IsKVStore(log) {
			reply.ControllerStranded = true
		} else {
			reply.Stranded++
		}
	}
	if req.GetDryRun() {
		return reply, nil
	}
	_, err := Mutate(ctx, n.nodes.On(node), nodeAPI.Stop, new(peerpb.Empty))
	return reply, err
}

func (n *Node) checkBroker(node uint64) error {
	if b := n.Catalog.Broker(node); b == nil || b.GetRemoved() {
		return controller.NoBroker(node)
	}
	return nil
}
