package coordinator

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

const (
	// countedBytes is how many bytes of backlog are filtered to describe a group, or to list all groups. Every record
	// beyond that is counted as matching.
	countedBytes = 8 << 20
	// minReadCost is the least that a read is charged to that budget, which also bounds the number of reads.
	minReadCost = 4 << 10
)

// A lagMeter completes a group's view with what only the logs know: its lag, and the keys of its blockers.
type lagMeter struct{ logs logReader }

// An unreadBacklog is a group's view, with the ranges of the records that the group has yet to read. Finding the
// ranges needs only the partitions' bounds. Counting the records that match filters needs reads.
type unreadBacklog struct {
	view   consumergroup.View
	ranges []*stored.Range // by partition; nil for one that cannot be read
	// How many records, in how many partitions, must be filtered to be counted.
	filteredRecords    int64
	filteredPartitions int
}

// findUnread asks each partition for its bounds. If a partition fails to answer, the error is recorded in that
// partition's view.
func (m lagMeter) findUnread(ctx context.Context, view consumergroup.View) (*unreadBacklog, error) {
	backlog := &unreadBacklog{view: view, ranges: make([]*stored.Range, len(view.Partitions))}
	err := cluster.ForEach(ctx, len(view.Partitions), func(ctx context.Context, i int) error {
		status := view.Partitions[i]
		bounds, err := m.logs.boundsOf(ctx, status)
		status.Error = errs.ToProto(err)
		if err == nil {
			status.EndOffset = bounds.End
			backlog.ranges[i] = &stored.Range{Start: max(status.Unseen, bounds.Start), End: bounds.End}
		}
		return context.Cause(ctx)
	})
	for i, r := range backlog.ranges {
		if r.GetEnd() > r.GetStart() && m.logs.mustReadToCount(view.Partitions[i]) {
			backlog.filteredRecords += r.End - r.Start
			backlog.filteredPartitions++
		}
	}
	return backlog, err
}

// measureLag fills in the view's lag. It reads about budget bytes of the backlog to apply the group's filters, and
// returns how many bytes it read.
func (m lagMeter) measureLag(ctx context.Context, backlog *unreadBacklog, budget int) (int, error) {
	share := budget / max(backlog.filteredPartitions, 1)
	var spent atomic.Int64
	err := cluster.ForEach(ctx, len(backlog.ranges), func(ctx context.Context, i int) error {
		if backlog.ranges[i] == nil {
			return nil
		}
		status := backlog.view.Partitions[i]
		chosen, err := m.logs.countMatching(ctx, status, backlog.ranges[i], share)
		spent.Add(int64(chosen.bytesRead))
		if err == nil {
			err = m.addLag(ctx, status, chosen)
		}
		status.Error = errs.ToProto(err)
		return context.Cause(ctx)
	})
	return int(spent.Load()), err
}

// addLag adds the matching records that the group has yet to read to status.Lag, and sets LagTime to the age of the
// oldest outstanding record.
func (m lagMeter) addLag(ctx context.Context, status consumergroup.PartitionView, chosen matchCount) error {
	oldest := chosen.first
	if status.Lag > 0 {
		oldest = status.CommittedOffset
	}
	status.Lag += chosen.records
	status.LagAtMost = chosen.atMost
	status.LagTime = durationpb.New(0)
	if status.Backlog != nil {
		status.Backlog.Ready += chosen.records
	}
	if status.Lag == 0 {
		return nil
	}
	appended, err := m.logs.timeAt(ctx, status, oldest)
	if !appended.IsZero() {
		status.LagTime = durationpb.New(max(0, time.Since(appended).Truncate(time.Millisecond)))
	}
	return errors.Join(err, m.addBlockerKey(ctx, status))
}

// addBlockerKey reads the key of a partition's blocker from the log, since the queue keeps only the key's hash.
func (m lagMeter) addBlockerKey(ctx context.Context, status consumergroup.PartitionView) error {
	b := status.Blocker
	if b == nil {
		return nil
	}
	for item, err := range m.logs.records(ctx, status.TopicID, status.Partition, []*stored.Range{{Start: b.Offset, End: b.Offset + 1}}) {
		if err != nil {
			return err
		}
		key := item.Key()
		b.Key = bytes.Clone(key[:min(len(key), shownKeyBytes)])
	}
	return nil
}
