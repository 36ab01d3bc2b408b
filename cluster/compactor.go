package cluster

import (
	"context"
	"log/slog"
	"maps"
	"math"
	"slices"

	"github.com/arusmq/arus/cluster/internal/catalog"
	"github.com/arusmq/arus/cluster/internal/clocks"
	"github.com/arusmq/arus/cluster/internal/replicamanager"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/replica"
)

// A CompactionApprover lowers each partition's offset to that of the oldest record that must not be compacted. Both maps are by log.
type CompactionApprover func(ctx context.Context, offsets map[string]int64) (map[string]int64, error)

// A compactor decides when to compact the partitions that this broker leads. It compacts only as far as its CompactionApprover
// allows, and not at all if approval fails.
type compactor struct {
	replicas *replicamanager.Manager
	catalog  *catalog.Catalog
	surveyor *surveyor
	clock    *clocks.Clock
	logger   *slog.Logger
	approve  CompactionApprover
}

// ApproveCompactionWith sets the function that must approve before records are compacted. Call it before Start. Without it,
// no compaction begins by itself.
func (n *Node) ApproveCompactionWith(approve CompactionApprover) { n.compactor.approve = approve }

// run makes the decisions that are due, about once a second, until ctx ends.
func (c *compactor) run(ctx context.Context) {
	every(ctx, retentionInterval, func() {
		ctx, cancel := context.WithTimeout(ctx, expiryTimeout)
		defer cancel()
		replicas := c.replicas.Compacted()
		c.startTombstoneRetention(ctx, replicas)
		if err := c.beginCompactions(ctx, replicas); err != nil {
			c.logger.Debug("compaction has to wait", "error", err)
		}
	})
}

func (c *compactor) beginCompactions(ctx context.Context, replicas map[string]*replica.Replica) error {
	due := map[string]int64{}
	for log, r := range replicas {
		if plan := c.plan(r, math.MaxInt64); plan != nil && len(due) < expiredPerCall {
			due[log] = max(plan.GetBelow(), plan.GetTombstonesBelow())
		}
	}
	if len(due) == 0 || c.approve == nil {
		return nil
	}
	allowed, err := c.approve(ctx, due)
	if err != nil {
		return err
	}
	for log := range due {
		if plan := c.plan(replicas[log], allowed[log]); plan != nil {
			replicas[log].BeginCompaction(plan)
		}
	}
	return nil
}

func (c *compactor) plan(r *replica.Replica, limit int64) *stored.Compaction {
	plan, err := r.PlanCompaction(limit, c.replicas.ExpiryTime)
	if err != nil { // Damage is logged and mended elsewhere.
		c.logger.Debug("compaction could not be planned", "error", err)
	}
	return plan
}

// startTombstoneRetention tells each leader how far all of its replicas have compacted, if it waits to know that.
//
// A replica that is down counts as having compacted nothing, so tombstones outlast any outage. Otherwise a reader could get
// an old value from that replica when it is back, and then find no tombstone on another.
func (c *compactor) startTombstoneRetention(ctx context.Context, replicas map[string]*replica.Replica) {
	var waiting []string
	topicIDs := map[string]bool{}
	for log, r := range replicas {
		if r.AwaitsOtherReplicas() {
			topicID, _ := stored.SplitLog(log)
			waiting, topicIDs[topicID] = append(waiting, log), true
		}
	}
	if len(waiting) == 0 {
		return
	}
	s := c.surveyor.ask(ctx, &peerpb.SurveyRequest{WithStores: true, TopicIds: slices.Collect(maps.Keys(topicIDs))})
	for _, log := range waiting {
		everywhere := int64(math.MaxInt64)
		for _, id := range slices.Concat(c.catalog.Placement(log).All(), []uint64{replicas[log].ID()}) {
			everywhere = min(everywhere, s.replica(log, id).GetCompactedOffset())
		}
		replicas[log].NoteCompactedEverywhere(everywhere, c.clock.MajorityTime())
	}
}
