package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
)

// A recoveryPlan is what a recovery does to the ledgers, or to the partitions.
type recoveryPlan struct {
	forced   map[uint64][]string // by broker, the logs that go on from its replica
	restored int32
	empty    map[string]uint64 // logs of which nothing is left, and their placements' versions
	ends     map[string]int64  // the offset that each of these logs goes on from
}

// GroupReconciler moves the consumer groups back to what a recovery leaves of the logs.
type GroupReconciler interface {
	// MendAhead takes the offsets that offline partitions are about to go on from, by log.
	MendAhead(ctx context.Context, ends map[string]int64) error
	// Mend reads the ends from the partitions' leaders.
	Mend(ctx context.Context) error
}

// survivors are a survey, and the placements that it was to find replicas of.
type survivors struct {
	*survey
	placements map[string]*stored.Placement
}

// RecoverCluster implements the call of that name. Every step can be done again, so
// one that fails half way is finished by the next.
func (a Admin) RecoverCluster(ctx context.Context, req *arusv1.RecoverClusterRequest, groups GroupReconciler) (*arusv1.RecoverClusterResponse, error) {
	n := a.node
	if err := n.freshenIfPossible(ctx); err != nil {
		return nil, err
	}
	s, lost, err := n.surveySurvivors(ctx, req)
	if err != nil {
		return nil, err
	}
	stores, partitions := s.planRecovery(true), s.planRecovery(false)
	if !req.GetDryRun() {
		// The lost brokers are shut out first, and the catalog that survives says which partitions there are.
		if err := n.applyRecovery(ctx, stores, lost); err != nil {
			return nil, err
		}
		if s, _, err = n.surveySurvivors(ctx, req); err != nil {
			return nil, err
		}
		partitions = s.planRecovery(false)
		if err := n.recoverPartitions(ctx, partitions, groups); err != nil {
			return nil, err
		}
	}
	return &arusv1.RecoverClusterResponse{
		Lost: lost, Controller: stores.restored > 0, Restored: partitions.restored, Emptied: int32(len(partitions.empty)),
	}, nil
}

// recoverPartitions moves the groups back before the partitions take records again. Lost offsets
// are used again, so a group that was still past one would skip the new record there.
func (n *Node) recoverPartitions(ctx context.Context, r recoveryPlan, groups GroupReconciler) error {
	if n.Level() >= feature.Release2 {
		if err := groups.MendAhead(ctx, r.ends); err != nil {
			return errs.OutcomeUnknown.New("the groups could not be moved back, so the partitions are still offline; run the recovery again: %v", err)
		}
		return n.applyRecovery(ctx, r, nil)
	}
	// The coordinator may be of release 1, which can only ask the partitions once they are back.
	if err := n.applyRecovery(ctx, r, nil); err != nil {
		return err
	}
	if err := groups.Mend(ctx); err != nil {
		return errs.OutcomeUnknown.New("the logs are recovered, but the groups may be past their ends; run the recovery again: %v", err)
	}
	return nil
}

// surveySurvivors fails unless the brokers that do not answer are those that the operator gives up.
func (n *Node) surveySurvivors(ctx context.Context, req *arusv1.RecoverClusterRequest) (s *survivors, lost []uint64, err error) {
	s = &survivors{placements: n.Catalog.View().Placements}
	// Replicas that are placed and not yet opened would pass for lost. With no controller, none is new.
	_, _ = n.decideAndPropagate(ctx, new(peerpb.Decision))
	s.survey = n.survey(ctx, "")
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

func (s *survivors) planRecovery(stores bool) recoveryPlan {
	r := recoveryPlan{forced: map[uint64][]string{}, empty: map[string]uint64{}, ends: map[string]int64{}}
	for log, placement := range s.placements {
		if stored.IsLedger(log) != stores {
			continue
		}
		failed := func(r *peerpb.ReplicaStatus) bool { return r.GetError() != nil }
		usable := slices.DeleteFunc(slices.Clone(s.replicas[log]), func(r *peerpb.ReplicaStatus) bool { return failed(r) || r.GetLastIndex() == 0 })
		repairable := slices.ContainsFunc(s.replicas[log], failed) // It must not give way to less than a voter.
		if len(usable) == 0 {
			if !repairable {
				r.empty[log] = placement.GetVersion()
				r.ends[log] = 0
			}
			continue
		}
		best := slices.MaxFunc(usable, func(a, b *peerpb.ReplicaStatus) int {
			return cmp.Or(cmp.Compare(a.GetLastTerm(), b.GetLastTerm()), cmp.Compare(a.GetLastIndex(), b.GetLastIndex()))
		})
		if !s.hasMajority(log, best) && (!repairable || slices.Contains(best.GetVoters(), best.GetId())) {
			node := stored.NodeOf(best.GetId())
			r.forced[node], r.restored = append(r.forced[node], log), r.restored+1
			r.ends[log] = best.GetLogEnd()
		}
	}
	return r
}

func (n *Node) applyRecovery(ctx context.Context, r recoveryPlan, lost []uint64) error {
	for node, logs := range r.forced {
		if err := n.To(ctx, node, nodeCall(n, peerpbconnect.NodeServiceClient.Usurp, &peerpb.Logs{Logs: logs}, nil)); err != nil {
			return err
		}
	}
	if _, err := n.decideAndPropagate(ctx, &peerpb.Decision{Kind: &peerpb.Decision_WriteOff{WriteOff: &peerpb.WriteOff{Lost: lost, Empty: r.empty}}}); err != nil {
		return err
	}
	return n.Sync(ctx)
}

// Ends returns the offset after each partition's last record, by log. One that has no leader is left out.
func (n *Node) Ends(ctx context.Context) (map[string]int64, error) {
	if err := n.Sync(ctx); err != nil {
		return nil, err
	}
	logs := slices.DeleteFunc(slices.Collect(maps.Keys(n.Catalog.View().Placements)), stored.IsLedger)
	ends := map[string]int64{}
	var mu sync.Mutex
	return ends, ForEach(ctx, len(logs), func(ctx context.Context, i int) error {
		if p := n.router.Partition(logs[i]); p != nil {
			if bounds, err := p.Bounds(ctx); err == nil {
				mu.Lock()
				defer mu.Unlock()
				ends[logs[i]] = bounds.End
			}
		}
		return ctx.Err()
	})
}
