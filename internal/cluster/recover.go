package cluster

import (
	"cmp"
	"context"
	"slices"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/peerpb"
	"github.com/arusmq/arus/internal/peerpb/peerpbconnect"
	"github.com/arusmq/arus/internal/stored"
)

// A rescue is what a recovery does to the ledgers, or to the partitions.
type rescue struct {
	usurpers map[uint64][]string // by broker, the logs that go on from its replica
	restored int32
	empty    []string // logs of which nothing is left
}

// RecoverCluster implements the call of that name. Every step can be done again, so
// one that fails half way is finished by the next.
func (a Admin) RecoverCluster(ctx context.Context, req *arusv1.RecoverClusterRequest) (*arusv1.RecoverClusterResponse, error) {
	n := a.node
	if err := n.Freshen(ctx); err != nil {
		return nil, err
	}
	s, lost, err := n.surveySurvivors(ctx, req)
	if err != nil {
		return nil, err
	}
	ledgers, partitions := n.planRescue(s, true), n.planRescue(s, false)
	if !req.GetDryRun() {
		// The lost brokers are shut out first, and the catalog that survives says which partitions there are.
		if err := n.rescue(ctx, ledgers, lost); err != nil {
			return nil, err
		}
		if s, _, err = n.surveySurvivors(ctx, req); err != nil {
			return nil, err
		}
		partitions = n.planRescue(s, false)
		if err := n.rescue(ctx, partitions, nil); err != nil {
			return nil, err
		}
	}
	return &arusv1.RecoverClusterResponse{
		Lost: lost, Controller: ledgers.restored > 0, Restored: partitions.restored, Emptied: int32(len(partitions.empty)),
	}, nil
}

// surveySurvivors fails unless the brokers that do not answer are those that the operator gives up.
func (n *Node) surveySurvivors(ctx context.Context, req *arusv1.RecoverClusterRequest) (s *survey, lost []uint64, err error) {
	s = n.survey(ctx, "")
	for _, b := range n.Catalog.Brokers() {
		switch node := b.GetNodeId(); {
		case !b.Joined():
		case s.answered(node) && slices.Contains(req.GetLost(), node):
			return nil, nil, errs.InvalidRequest.New("broker %d is up, so it cannot be given up; look at `arus cluster status` again", node)
		case s.answered(node):
		case req.GetDryRun() || slices.Contains(req.GetLost(), node):
			lost = append(lost, node)
		default:
			return nil, nil, errs.InvalidRequest.New("broker %d is down, and may have records that the others lack; start it, or give it up too", node)
		}
	}
	return s, lost, ctx.Err()
}

func (n *Node) planRescue(s *survey, ledgers bool) rescue {
	r := rescue{usurpers: map[uint64][]string{}}
	for log := range n.Catalog.View().Placements {
		if stored.IsLedger(log) != ledgers {
			continue
		}
		failed := func(r *peerpb.ReplicaStatus) bool { return r.GetError() != nil }
		survivors := slices.DeleteFunc(slices.Clone(s.replicas[log]), func(r *peerpb.ReplicaStatus) bool { return failed(r) || r.GetLastIndex() == 0 })
		if len(survivors) == 0 {
			if !slices.ContainsFunc(s.replicas[log], failed) { // A repair may yet save a damaged one.
				r.empty = append(r.empty, log)
			}
			continue
		}
		best := slices.MaxFunc(survivors, func(a, b *peerpb.ReplicaStatus) int {
			return cmp.Or(cmp.Compare(a.GetLastTerm(), b.GetLastTerm()), cmp.Compare(a.GetLastIndex(), b.GetLastIndex()))
		})
		if !s.hasMajority(log, best) {
			node := stored.NodeOf(best.GetId())
			r.usurpers[node], r.restored = append(r.usurpers[node], log), r.restored+1
		}
	}
	return r
}

func (n *Node) rescue(ctx context.Context, r rescue, lost []uint64) error {
	for node, logs := range r.usurpers {
		if err := n.To(ctx, node, nodeCall(n, peerpbconnect.NodeServiceClient.Usurp, &peerpb.Logs{Logs: logs}, nil)); err != nil {
			return err
		}
	}
	_, err := n.enact(ctx, &peerpb.Decision{Kind: &peerpb.Decision_WriteOff{WriteOff: &peerpb.WriteOff{Lost: lost, Empty: r.empty}}})
	return err
}
