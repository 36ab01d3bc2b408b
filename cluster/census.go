package cluster

import (
	"context"
	"time"

	"github.com/arusmq/arus/cluster/internal/catalog"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/replica"
)

// A Census is the state of every partition at about one moment.
type Census struct {
	surveyor *surveyor
	// view is the catalog as it was before the survey. If it were read afterwards, a topic created in between would
	// seem to have no leaders.
	view   catalog.View
	survey *survey
}

// Census asks each broker for the state of its replicas. It unquiesces no partition and needs no majority. A broker
// that has not answered when ctx ends counts as down.
func (v *surveyor) Census(ctx context.Context) Census {
	view := v.catalog.View()
	return Census{v, view, v.steadySurvey(ctx, "")}
}

// Cluster describes the cluster from this broker's catalog. Unlike DescribeCluster, it does not sync the catalog
// first.
func (c Census) Cluster() *arusv1.DescribeClusterResponse {
	return c.surveyor.describeCluster(c.view, c.survey)
}

// Bounds returns a partition's start and end offsets. led is false if the partition has no leader.
func (c Census) Bounds(topicID string, index int32) (_ Bounds, led bool) {
	leader := c.survey.leader(stored.Log(topicID, index))
	return replica.DecodeBounds(leader.GetBounds()), leader != nil
}

// Totals adds up the bytes and records of a topic's partitions, and counts the partitions that are offline.
func (c Census) Totals(topic *arusv1.Topic) *arusv1.TopicTotals {
	totals := new(arusv1.TopicTotals)
	for i := range topic.GetConfig().GetPartitions() {
		leader := c.survey.leader(stored.Log(topic.GetId(), i))
		if leader == nil {
			totals.Offline++
			continue
		}
		totals.Bytes += leader.GetBytes()
		totals.UncompactedBytes += leader.GetUncompactedBytes()
		bounds := replica.DecodeBounds(leader.GetBounds())
		totals.Records += bounds.End - bounds.Start
		totals.Appended += bounds.LogEnd()
		totals.Scheduled += leader.GetScheduled()
		due := nextDueIn(leader)
		if due != nil && (totals.NextDueTime == nil || due.AsTime().Before(totals.NextDueTime.AsTime())) {
			totals.NextDueTime = due
		}
	}
	return totals
}

// HeldBackSince returns when a topic's oldest open transaction began, or the zero time if it has none.
func (c Census) HeldBackSince(topic *arusv1.Topic) (oldest time.Time) {
	for i := range topic.GetConfig().GetPartitions() {
		held := heldBackBy(c.survey.leader(stored.Log(topic.GetId(), i)))
		if held != nil && (oldest.IsZero() || held.GetSince().AsTime().Before(oldest)) {
			oldest = held.GetSince().AsTime()
		}
	}
	return oldest
}
