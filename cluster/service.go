package cluster

import (
	"context"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/version"
	"github.com/arusmq/arus/replication/multiraft"
	"github.com/arusmq/arus/replication/peerpb"
)

// networkHandler receives the peer network's callbacks. The Raft host handles most of them.
type networkHandler struct {
	*multiraft.Host
	node *Node
}

// Expelled is called when the peers no longer accept this broker. If the broker was leaving and has been accepted since
// it started, its removal is complete and it stops normally. Otherwise it fails: it was restarted after its removal, or
// its data folder was declared lost.
func (h networkHandler) Expelled(cause error) {
	n := h.node
	if n.Catalog.Broker(n.ID()).GetLeaving() && n.Network.WasEverLive() {
		n.dismiss("the broker has been removed from its cluster")
	} else {
		n.fail(cause)
	}
}

// OldCopy is called when a peer has seen a later state of this data folder. The network has already closed its links,
// so the broker can no longer vote.
func (h networkHandler) OldCopy(cause error) { h.node.oldCopyGuard.markOldCopy(cause) }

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
	var replicas []*peerpb.ReplicaStatus
	if !req.GetWithStores() {
		replicas = s.node.replicas.Survey(req.GetTopicId())
	}
	for _, id := range req.GetTopicIds() {
		replicas = append(replicas, s.node.replicas.Survey(id)...)
	}
	if req.GetTopicId() == "" {
		replicas = append(replicas, s.node.storeStatuses()...)
	}
	res := &peerpb.SurveyResponse{Replicas: replicas, Version: version.String(), KafkaAddress: s.node.options.KafkaAddress}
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
