package cluster

import (
	"cmp"
	"context"
	"slices"

	"github.com/arusmq/arus/cluster/internal/catalog"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
)

// A recoveryPlan is what a recovery will do, either to the key-value stores or to the partitions.
type recoveryPlan struct {
	forced   map[uint64][]string // by broker, the logs whose replica there becomes the only voter
	restored int32
	empty    map[string]uint64 // the logs with no surviving replica, and their placements' versions
	ends     map[string]int64  // the offset at which each forced or empty log resumes
}

// A GroupReconciler moves the consumer groups' positions back to the ends of logs that lost records in a recovery.
type GroupReconciler interface {
	// ReconcileAhead runs before the partitions are recovered. ends has the offset at which each will resume, by log.
	ReconcileAhead(ctx context.Context, ends map[string]int64) error
	// Reconcile runs after the partitions are recovered, and reads the ends from their leaders.
	Reconcile(ctx context.Context) error
}

// survivors is a survey of the remaining brokers, with the placements as they were before it began.
type survivors struct {
	*survey
	placements map[string]*stored.Placement
}

// RecoverCluster implements the call of that name. Every step is idempotent, so running it again finishes a recovery
// that failed half way.
func (a Admin) RecoverCluster(ctx context.Context, req *arusv1.RecoverClusterRequest, groups GroupReconciler) (*arusv1.RecoverClusterResponse, error) {
	return a.node.recovery.recoverCluster(ctx, req, groups)
}

// A recovery brings back the logs that have lost their majority for good, from the replicas that are left.
type recovery struct {
	catalogSync *catalogSync
	features    *featureGate
	catalog     *catalog.Catalog
	surveyor    *surveyor
	nodes       nodes
}

func (r *recovery) recoverCluster(ctx context.Context, req *arusv1.RecoverClusterRequest, groups GroupReconciler) (*arusv1.RecoverClusterResponse, error) {
	if err := r.catalogSync.freshenIfPossible(ctx); err != nil {
		return nil, err
	}
	s, lost, err := r.surveySurvivors(ctx, req)
	if err != nil {
		return nil, err
	}
	stores, partitions := s.planRecovery(true), s.planRecovery(false)
	if !req.GetDryRun() {
		// Recover the key-value stores first. That shuts out the lost brokers, and the recovered catalog says which
		// partitions exist.
		if err := r.applyRecovery(ctx, stores, lost); err != nil {
			return nil, err
		}
		s, _, err = r.surveySurvivors(ctx, req)
		if err != nil {
			return nil, err
		}
		partitions = s.planRecovery(false)
		if err := r.recoverPartitions(ctx, partitions, groups); err != nil {
			return nil, err
		}
	}
	return &arusv1.RecoverClusterResponse{
		Lost: lost, Controller: stores.restored > 0, Restored: partitions.restored, Emptied: int32(len(partitions.empty)),
	}, nil
}

// recoverPartitions moves the groups back before the partitions accept records again. Lost offsets are reused, so a
// group that was still past a lost offset would skip the new record at that offset.
func (r *recovery) recoverPartitions(ctx context.Context, plan recoveryPlan, groups GroupReconciler) error {
	if r.features.Level() >= feature.Release2 {
		if err := groups.ReconcileAhead(ctx, plan.ends); err != nil {
			return errs.OutcomeUnknown.New("the groups could not be moved back, so the partitions are still offline; run the recovery again: %v", err)
		}
		return r.applyRecovery(ctx, plan, nil)
	}
	// The coordinator might run release 1, which can learn the partitions' ends only by asking their leaders. So the
	// partitions must be recovered first.
	if err := r.applyRecovery(ctx, plan, nil); err != nil {
		return err
	}
	if err := groups.Reconcile(ctx); err != nil {
		return errs.OutcomeUnknown.New("the logs are recovered, but the groups may be past their ends; run the recovery again: %v", err)
	}
	return nil
}

// surveySurvivors surveys the brokers and returns those that are lost. It fails unless the brokers that do not answer
// are exactly the brokers that the request lists as lost. A dry run need not list them.
func (r *recovery) surveySurvivors(ctx context.Context, req *arusv1.RecoverClusterRequest) (s *survivors, lost []uint64, err error) {
	s = &survivors{placements: r.catalog.View().Placements}
	// Have every broker open its replicas first, or a replica that was just placed would look lost. The error is
	// ignored because without a controller no replica has just been placed.
	_, _ = r.catalogSync.decideAndPropagate(ctx, new(peerpb.Decision))
	s.survey = r.surveyor.survey(ctx, "")
	for _, b := range r.catalog.Brokers() {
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

// planRecovery plans for the key-value stores if stores is set, and otherwise for the partitions. A log that has lost
// its majority continues from its most up-to-date replica. A log with no replica left starts again empty.
func (s *survivors) planRecovery(stores bool) recoveryPlan {
	r := recoveryPlan{forced: map[uint64][]string{}, empty: map[string]uint64{}, ends: map[string]int64{}}
	for log, placement := range s.placements {
		if stored.IsKVStore(log) != stores {
			continue
		}
		failed := func(r *peerpb.ReplicaStatus) bool { return r.GetError() != nil }
		usable := slices.DeleteFunc(slices.Clone(s.replicas[log]), func(r *peerpb.ReplicaStatus) bool { return failed(r) || r.GetLastIndex() == 0 })
		// A replica that has an error may still be repaired. So its log is never emptied, and another replica is made
		// the log's only voter only if that replica is a voter already.
		repairable := slices.ContainsFunc(s.replicas[log], failed)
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

func (r *recovery) applyRecovery(ctx context.Context, plan recoveryPlan, lost []uint64) error {
	for node, logs := range plan.forced {
		if _, err := Query(ctx, r.nodes.On(node), nodeAPI.Usurp, &peerpb.Logs{Logs: logs}); err != nil {
			return err
		}
	}
	if _, err := r.catalogSync.decideAndPropagate(ctx, &peerpb.Decision{Kind: &peerpb.Decision_WriteOff{WriteOff: &peerpb.WriteOff{Lost: lost, Empty: plan.empty}}}); err != nil {
		return err
	}
	return r.catalogSync.Sync(ctx)
}
