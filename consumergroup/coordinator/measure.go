package coordinator

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/filter"
	"github.com/arusmq/arus/internal/stored"
)

const (
	// countedBytes is how many bytes of backlog are filtered to describe a group, or to list all groups. Every record
	// beyond that is counted as matching.
	countedBytes = 8 << 20
	// minReadCost is the least that a read is charged to that budget, which also bounds the number of reads.
	minReadCost = 4 << 10
)

// An unreadBacklog is a group's view, with the ranges of the records that the group has yet to read. Finding the
// ranges needs only the partitions' bounds. Counting the records that match filters needs reads.
type unreadBacklog struct {
	view   consumergroup.View
	ranges []*stored.Range // by partition; nil for one that cannot be read
	// How many records, in how many partitions, must be filtered to be counted.
	filteredRecords    int64
	filteredPartitions int
}

// findUnread asks each partition for its bounds. One that fails gets an error in the view.
func (c *Coordinator) findUnread(ctx context.Context, view consumergroup.View) (*unreadBacklog, error) {
	backlog := &unreadBacklog{view: view, ranges: make([]*stored.Range, len(view.Partitions))}
	err := cluster.ForEach(ctx, len(view.Partitions), func(ctx context.Context, i int) error {
		status := view.Partitions[i]
		bounds, err := c.boundsOf(ctx, status)
		status.Error = errs.ToProto(err)
		if err == nil {
			status.EndOffset = bounds.End
			backlog.ranges[i] = &stored.Range{Start: max(status.Unseen, bounds.Start), End: bounds.End}
		}
		return context.Cause(ctx)
	})
	for i, r := range backlog.ranges {
		if r.GetEnd() > r.GetStart() && view.Partitions[i].Filtered {
			backlog.filteredRecords += r.End - r.Start
			backlog.filteredPartitions++
		}
	}
	return backlog, err
}

func (c *Coordinator) boundsOf(ctx context.Context, status consumergroup.PartitionView) (cluster.Bounds, error) {
	p, err := c.node.Partition(ctx, status.TopicID, status.Partition)
	if err != nil {
		return cluster.Bounds{}, err
	}
	return p.Bounds(ctx)
}

// measureLag fills in the view's lag. It filters about budget bytes of the backlog, and returns how many it read to do so.
func (c *Coordinator) measureLag(ctx context.Context, backlog *unreadBacklog, budget int) (int, error) {
	share := budget / max(backlog.filteredPartitions, 1)
	var spent atomic.Int64
	err := cluster.ForEach(ctx, len(backlog.ranges), func(ctx context.Context, i int) error {
		if backlog.ranges[i] == nil {
			return nil
		}
		status := backlog.view.Partitions[i]
		chosen, err := c.countMatching(ctx, status, backlog.ranges[i], share)
		spent.Add(int64(chosen.bytesRead))
		if err == nil {
			err = c.addLag(ctx, status, chosen)
		}
		status.Error = errs.ToProto(err)
		return context.Cause(ctx)
	})
	return int(spent.Load()), err
}

// addLag adds unread records to those that a queue has read and not settled, and finds the age of the oldest.
func (c *Coordinator) addLag(ctx context.Context, status consumergroup.PartitionView, chosen matchCount) error {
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
	appended, err := c.timeAt(ctx, status, oldest)
	if !appended.IsZero() {
		status.LagTime = durationpb.New(max(0, time.Since(appended).Truncate(time.Millisecond)))
	}
	return errors.Join(err, c.addBlockerKey(ctx, status))
}

func (c *Coordinator) timeAt(ctx context.Context, status consumergroup.PartitionView, offset int64) (time.Time, error) {
	p, err := c.node.Partition(ctx, status.TopicID, status.Partition)
	if err != nil {
		return time.Time{}, err
	}
	return p.TimeAt(ctx, offset)
}

// A matchCount is how many records of a range match a group's bindings.
type matchCount struct {
	records   int64
	first     int64 // the offset of the oldest of them
	atMost    bool  // some were counted without being filtered
	bytesRead int
}

// countMatching filters up to budget bytes of a range, and counts every record after that as matching. With no budget
// it reads nothing.
func (c *Coordinator) countMatching(ctx context.Context, status consumergroup.PartitionView, r *stored.Range, budget int) (matchCount, error) {
	if !status.Filtered || r.Start >= r.End {
		return matchCount{records: max(0, r.End-r.Start), first: r.Start}, nil
	}
	count := matchCount{first: r.End}
	matcher, err := filter.NewAny(status.Filters)
	if err != nil {
		return count, err
	}
	p, err := c.node.Partition(ctx, status.TopicID, status.Partition)
	if err != nil {
		return count, err
	}
	next := r.Start
	for next < r.End && budget > 0 {
		frames, err := readRetained(ctx, p, next, min(budget, pageBytes))
		if err != nil || len(frames) == 0 {
			return count, err
		}
		size := 0 // with the records before next, which had to be read too
		for item, err := range batch.Items(frames, 0) {
			if err != nil {
				return count, err
			}
			size += 1 + len(item.Encoded)
			if item.Offset < next {
				continue
			}
			if item.Offset >= r.End || budget <= 0 {
				next = item.Offset
				break
			}
			next = item.Offset + 1
			budget -= 1 + len(item.Encoded)
			if matcher.Chooses(item.Encoded) {
				count.records++
				count.first = min(count.first, item.Offset)
			}
		}
		count.bytesRead += max(size, len(frames), minReadCost)
	}
	if next < r.End {
		count.records += r.End - next
		count.first = min(count.first, next)
		count.atMost = true
	}
	return count, nil
}

// readRetained returns the first batches that still exist at or after an offset, or none if there are none.
func readRetained(ctx context.Context, p *cluster.Partition, from int64, maxBytes int) ([]byte, error) {
	confirmed := false
	for {
		frames, bounds, err := p.Read(ctx, nil, from, maxBytes)
		switch {
		case err != nil || len(frames) > 0:
			return frames, err
		case from < bounds.Start:
			from = bounds.Start
		case confirmed:
			return nil, nil
		default: // This broker may only be behind.
			if _, err := p.Bounds(ctx); err != nil {
				return nil, err
			}
			confirmed = true
		}
	}
}
