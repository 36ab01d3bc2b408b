package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/ctxtime"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peer"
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

// A bootstrapper founds or joins a cluster for a broker whose data folder does not belong to a cluster yet.
type bootstrapper struct {
	folder  *dataFolder
	life    *lifecycle
	logger  *slog.Logger
	network *peer.Network
}

// bootstrap returns once the broker has founded or joined a cluster and stored its identity.
func (b *bootstrapper) bootstrap() error {
	lastWarning, nextWarning := "", time.Now().Add(time.Second)
	for began := time.Now(); ; {
		identity, err := b.seekCluster()
		if err == nil {
			return b.folder.saveIdentity(identity)
		}
		// Limit the warnings about unavailable peers. Brokers that start together miss each other at first, and the
		// text of a network error differs each time.
		if err.Error() != lastWarning && (!errors.Is(err, errs.Unavailable) || time.Now().After(nextWarning)) && b.life.ctx.Err() == nil {
			lastWarning, nextWarning = err.Error(), time.Now().Add(3*time.Second)
			b.logger.Warn("waiting to found or join a cluster", "cause", err)
		}
		if !ctxtime.Sleep(b.life.ctx, min(bootstrapInterval+time.Since(began)/20, time.Second)) {
			return errClosed
		}
	}
}

// seekCluster makes one attempt to found or join a cluster, and returns the identity to store.
func (b *bootstrapper) seekCluster() (*stored.Identity, error) {
	self, nodes := b.folder.self(), slices.Sorted(maps.Keys(b.folder.options.Peers))
	others := slices.DeleteFunc(slices.Clone(nodes), func(node uint64) bool { return node == b.folder.ID() })
	greetings, failures := make([]*peerpb.Greeting, len(others)), make([]error, len(others))
	_ = ForEach(b.life.ctx, len(others), func(ctx context.Context, i int) error {
		greetings[i], failures[i] = b.probe(ctx, others[i], b.folder.options.Peers[others[i]])
		return nil
	})
	self.FoundingLevel = uint32(feature.Latest)
	founders := []*stored.Broker{self}
	var refusal error
	for i, g := range greetings {
		theirs := g.GetIdentity()
		if at := slices.IndexFunc(theirs.GetFounders(), func(broker *stored.Broker) bool { return broker.GetToken() == self.GetToken() }); at >= 0 {
			return b.founder(theirs.GetClusterId(), theirs.GetFounders(), at), nil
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
		identity, err := b.join(others[i])
		if err == nil {
			return identity, nil
		}
		refusal = cmp.Or(refusal, err)
	}
	switch err := cmp.Or(refusal, cmp.Or(failures...)); {
	case err != nil:
		return nil, err
	case len(others) > 0 && others[0] < b.folder.ID():
		return nil, errs.Unavailable.New("broker %d has yet to hear from every peer, and to found the cluster", others[0])
	}
	for _, broker := range founders {
		broker.RaftId = stored.RaftID(1, broker.GetNodeId())
	}
	return b.founder(rand.Text(), founders, 0), nil
}

func (b *bootstrapper) founder(clusterID string, founders []*stored.Broker, at int) *stored.Identity {
	self := founders[at]
	return &stored.Identity{NodeId: b.folder.ID(), Token: self.GetToken(), ClusterId: clusterID, RaftId: self.GetRaftId(), Founders: founders}
}

func (b *bootstrapper) probe(ctx context.Context, node uint64, address string) (g *peerpb.Greeting, err error) {
	err = b.network.Probe(ctx, node, address, func(ctx context.Context, c *connect.Client) (err error) {
		g, err = peerpbconnect.NewDoorServiceClient(c).Greet(ctx, new(peerpb.Empty))
		return err
	})
	return g, err
}

func (b *bootstrapper) join(through uint64) (identity *stored.Identity, err error) {
	err = b.network.Probe(b.life.ctx, through, b.folder.options.Peers[through], func(ctx context.Context, c *connect.Client) (err error) {
		identity, err = peerpbconnect.NewDoorServiceClient(c).Join(ctx, b.folder.self())
		return err
	})
	return identity, err
}

// bootstrapService serves brokers that are not in a cluster yet. In peer.proto the service is named DoorService, and
// the probe is its Greet call.
type bootstrapService struct {
	folder *dataFolder
	nodes  nodes
}

func (s bootstrapService) Greet(context.Context, *peerpb.Empty) (*peerpb.Greeting, error) {
	return &peerpb.Greeting{
		Identity: proto.CloneOf(s.folder.identity.Load()), PeerAddress: s.folder.self().GetPeerAddress(), Peers: slices.Sorted(maps.Keys(s.folder.options.Peers)),
		Address: s.folder.options.Address, FeatureLevel: uint32(feature.Latest),
	}, nil
}

func (s bootstrapService) Join(ctx context.Context, joiner *stored.Broker) (*stored.Identity, error) {
	_, listed := s.folder.options.Peers[joiner.GetNodeId()]
	decided, err := s.nodes.decide(ctx, &peerpb.Decision{Kind: &peerpb.Decision_Admit{Admit: &peerpb.Admit{Broker: joiner, Listed: listed}}})
	return &stored.Identity{NodeId: joiner.GetNodeId(), Token: joiner.GetToken(), ClusterId: s.folder.ClusterID(), RaftId: decided.GetRaftId()}, err
}
