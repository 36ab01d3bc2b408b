package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"time"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
)

// A broker with an empty data folder may be new, or may have lost its data, including its Raft votes. It cannot tell
// which, so it never chooses a Raft id by itself. It probes its peers, and acts on what it finds:
//
//	a peer's cluster lists this folder as a founder  it uses the id that it has in that list
//	a peer is in any other cluster                   it joins, and the controller gives it a new id
//	every peer answers, and none is in a cluster     the lowest node id founds a cluster
//	otherwise                                        it waits

const bootstrapInterval = 100 * time.Millisecond

// bootstrap returns once the broker has founded or joined a cluster and stored its identity.
func (n *Node) bootstrap() error {
	lastWarning, nextWarning := "", time.Now().Add(time.Second)
	for began := time.Now(); ; {
		identity, err := n.seekCluster()
		if err == nil {
			return n.saveIdentity(identity)
		}
		// Limit the warnings about unavailable peers. Brokers that start together miss each other at first, and the
		// text of a network error differs each time.
		if err.Error() != lastWarning && (!errors.Is(err, errs.Unavailable) || time.Now().After(nextWarning)) && n.ctx.Err() == nil {
			lastWarning, nextWarning = err.Error(), time.Now().Add(3*time.Second)
			n.options.Logger.Warn("waiting to found or join a cluster", "cause", err)
		}
		select {
		case <-time.After(min(bootstrapInterval+time.Since(began)/20, time.Second)):
		case <-n.ctx.Done():
			return errClosed
		}
	}
}

// seekCluster makes one attempt to found or join a cluster, and returns the identity to store.
func (n *Node) seekCluster() (*stored.Identity, error) {
	self, nodes := n.self(), slices.Sorted(maps.Keys(n.options.Peers))
	others := slices.DeleteFunc(slices.Clone(nodes), func(node uint64) bool { return node == n.ID() })
	greetings, failures := make([]*peerpb.Greeting, len(others)), make([]error, len(others))
	_ = ForEach(n.ctx, len(others), func(ctx context.Context, i int) error {
		greetings[i], failures[i] = n.probe(ctx, others[i], n.options.Peers[others[i]])
		return nil
	})
	self.FoundingLevel = uint32(feature.Latest)
	founders := []*stored.Broker{self}
	var refusal error
	for i, g := range greetings {
		theirs := g.GetIdentity()
		if at := slices.IndexFunc(theirs.GetFounders(), func(b *stored.Broker) bool { return b.GetToken() == self.GetToken() }); at >= 0 {
			return n.founder(theirs.GetClusterId(), theirs.GetFounders(), at), nil
		}
		if g != nil && theirs.GetClusterId() == "" && !slices.Equal(g.GetPeers(), nodes) {
			failures[i] = errs.InvalidRequest.New("broker %d lists the peers %v and this one %v; founders must list the same", others[i], g.GetPeers(), nodes)
		}
		founders = append(founders, &stored.Broker{
			NodeId: others[i], Token: theirs.GetToken(), PeerAddress: g.GetPeerAddress(), Address: g.GetAddress(), FoundingLevel: g.GetFeatureLevel(),
		})
	}
	for i, g := range greetings {
		if g.GetIdentity().GetClusterId() == "" {
			continue
		}
		identity, err := n.join(others[i])
		if err == nil {
			return identity, nil
		}
		refusal = cmp.Or(refusal, err)
	}
	switch err := cmp.Or(refusal, cmp.Or(failures...)); {
	case err != nil:
		return nil, err
	case len(others) > 0 && others[0] < n.ID():
		return nil, errs.Unavailable.New("broker %d has yet to hear from every peer, and to found the cluster", others[0])
	}
	for _, b := range founders {
		b.RaftId = stored.RaftID(1, b.GetNodeId())
	}
	return n.founder(rand.Text(), founders, 0), nil
}

func (n *Node) founder(clusterID string, founders []*stored.Broker, at int) *stored.Identity {
	self := founders[at]
	return &stored.Identity{NodeId: n.ID(), Token: self.GetToken(), ClusterId: clusterID, RaftId: self.GetRaftId(), Founders: founders}
}

func (n *Node) probe(ctx context.Context, node uint64, address string) (g *peerpb.Greeting, err error) {
	err = n.Network.Probe(ctx, node, address, func(ctx context.Context, c *connect.Client) (err error) {
		g, err = peerpbconnect.NewDoorServiceClient(c).Greet(ctx, new(peerpb.Empty))
		return err
	})
	return g, err
}

func (n *Node) join(through uint64) (identity *stored.Identity, err error) {
	err = n.Network.Probe(n.ctx, through, n.options.Peers[through], func(ctx context.Context, c *connect.Client) (err error) {
		identity, err = peerpbconnect.NewDoorServiceClient(c).Join(ctx, n.self())
		return err
	})
	return identity, err
}

// bootstrapService serves brokers that are not in a cluster yet. peer.proto calls it DoorService, and calls a probe
// Greet.
type bootstrapService struct{ node *Node }

func (d bootstrapService) Greet(context.Context, *peerpb.Empty) (*peerpb.Greeting, error) {
	n := d.node
	return &peerpb.Greeting{
		Identity: proto.CloneOf(n.identity.Load()), PeerAddress: n.self().GetPeerAddress(), Peers: slices.Sorted(maps.Keys(n.options.Peers)),
		Address: n.options.Address, FeatureLevel: uint32(feature.Latest),
	}, nil
}

func (d bootstrapService) Join(ctx context.Context, joiner *stored.Broker) (*stored.Identity, error) {
	_, listed := d.node.options.Peers[joiner.GetNodeId()]
	decided, err := d.node.decide(ctx, &peerpb.Decision{Kind: &peerpb.Decision_Admit{Admit: &peerpb.Admit{Broker: joiner, Listed: listed}}})
	return &stored.Identity{NodeId: joiner.GetNodeId(), Token: joiner.GetToken(), ClusterId: d.node.ClusterID(), RaftId: decided.GetRaftId()}, err
}
