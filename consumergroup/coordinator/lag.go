package coordinator

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
)

// Progress is a group's state, with the lag of its partitions.
type Progress struct {
	consumergroup.View
	consumergroup.Failures
}

// A LagReader reads the lag of all groups repeatedly, for metrics. Unlike DescribeGroup it does not confirm the
// leadership, and it reads a partition only if the partition or the group has moved since the last time. So idle
// partitions stay quiesced. It is not safe for concurrent use.
type LagReader struct {
	c    *Coordinator
	last map[lagKey]lag
}

type lagKey struct {
	group, topicID string
	partition      int32
}

// A lag is what was last read from a partition's log about one group's position in it.
type lag struct {
	// unseen is the range that the group has yet to read. chosen is how many of its records match filters, and first is
	// the offset of the first match.
	unseen        cluster.Bounds
	filters       []*arusv1.Filter
	chosen, first int64
	counted       bool // false if the read failed, and every unseen record was assumed to match

	// The offset of the oldest unsettled record, and when it was appended. appended is zero if there is no such record.
	oldest   int64
	appended time.Time
}

// NewLagReader returns a reader that has read nothing.
func (c *Coordinator) NewLagReader() *LagReader { return &LagReader{c: c} }

// Read returns the groups in order, if this broker coordinates them. A partition with no leader keeps its last lag.
// Once ctx has ended, records are counted without filtering and append times are not read again.
func (l *LagReader) Read(ctx context.Context, census cluster.Census) (groups []Progress, coordinates bool) {
	groups, coordinates = l.c.viewAll()
	if !coordinates {
		l.last = nil
		return nil, false
	}
	var keys []lagKey
	var views []consumergroup.PartitionView
	for _, g := range groups {
		for _, p := range g.Partitions {
			keys, views = append(keys, lagKey{g.Group.GetName(), p.TopicID, p.Partition}), append(views, p)
		}
	}
	lags := make([]lag, len(keys))
	var behind []int
	for i, p := range views {
		switch bounds, led := census.Bounds(p.TopicID, p.Partition); {
		case !led:
			lags[i] = l.last[keys[i]]
		case p.Lag > 0 || p.Unseen < bounds.End:
			behind = append(behind, i)
		}
	}
	_ = cluster.ForEach(ctx, len(behind), func(ctx context.Context, n int) error {
		i := behind[n]
		bounds, _ := census.Bounds(views[i].TopicID, views[i].Partition)
		lags[i] = l.update(ctx, l.last[keys[i]], views[i], bounds, countedBytes/len(behind))
		return nil
	})
	l.last = map[lagKey]lag{}
	for i, found := range lags {
		found.fill(views[i])
		if views[i].Lag > 0 || found.counted {
			l.last[keys[i]] = found
		}
	}
	return groups, true
}

// viewAll returns the state of every group. It takes the lock separately for each group, so that commits go on in
// between.
func (c *Coordinator) viewAll() (groups []Progress, coordinates bool) {
	lead, err := c.current()
	if err != nil {
		return nil, false
	}
	c.mu.Lock()
	names := lead.machine.Names()
	c.mu.Unlock()
	for _, name := range names {
		c.mu.Lock()
		view, failures, err := lead.machine.ViewWithoutBlockers(name)
		c.mu.Unlock()
		if err == nil { // An error means that the group has just been deleted.
			groups = append(groups, Progress{view, failures})
		}
	}
	return groups, true
}

// update returns a partition's current lag. It reads the log only for the parts of known that are out of date.
func (l *LagReader) update(ctx context.Context, known lag, p consumergroup.PartitionView, bounds cluster.Bounds, budget int) lag {
	unseen := cluster.Bounds{Start: max(p.Unseen, bounds.Start), End: bounds.End}
	if !known.counted || known.unseen != unseen || !slices.Equal(known.filters, p.Filters) {
		chosen, err := l.c.logs.countMatching(ctx, p, &stored.Range{Start: unseen.Start, End: unseen.End}, budget)
		if err != nil {
			chosen = matchCount{records: max(0, unseen.End-unseen.Start), first: unseen.Start}
		}
		known.unseen, known.filters, known.chosen, known.first, known.counted = unseen, p.Filters, chosen.records, chosen.first, err == nil
	}
	oldest := known.first
	if p.Lag > 0 {
		oldest = max(p.CommittedOffset, bounds.Start)
	}
	switch {
	case p.Lag+known.chosen == 0:
		known.appended = time.Time{}
	case known.appended.IsZero() || known.oldest != oldest:
		if appended, err := l.c.logs.timeAt(ctx, p, oldest); err == nil {
			known.oldest, known.appended = oldest, appended
		}
	}
	return known
}

func (l lag) fill(p consumergroup.PartitionView) {
	p.Lag += l.chosen
	if p.Backlog != nil {
		p.Backlog.Ready += l.chosen
	}
	if !l.appended.IsZero() {
		p.LagTime = durationpb.New(max(0, time.Since(l.appended)))
	}
}
