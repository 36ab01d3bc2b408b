package coordinator

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/filter"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// seekCountedBytes is how many bytes of records are filtered to count one seek, in all of its partitions.
const seekCountedBytes = 32 << 20

// countEffects returns how many records each move skips and repeats. It must not fail, since the group may have moved
// already. So records that cannot be filtered are counted as matching, and the count is marked as an upper bound.
func (s seekPlanner) countEffects(ctx context.Context, moves []consumergroup.Move, targets []seekTarget) []*arusv1.MoveEffect {
	budget := new(atomic.Int64)
	budget.Store(seekCountedBytes)
	effects := make([]*arusv1.MoveEffect, len(moves))
	_ = cluster.ForEach(ctx, len(moves), func(ctx context.Context, i int) error {
		counter := moveCounter{logs: s.logs, move: moves[i], budget: budget}
		effects[i] = counter.count(ctx, targets[i].bounds)
		return nil
	})
	return effects
}

// A moveCounter counts the effect of one move.
type moveCounter struct {
	logs   logReader
	move   consumergroup.Move
	budget *atomic.Int64 // the bytes that the seek may still filter
}

func (m moveCounter) count(ctx context.Context, bounds cluster.Bounds) *arusv1.MoveEffect {
	move := m.move
	first := max(bounds.Start, move.Floor) // Earlier records are gone, or about to be.
	unread := m.tally(ctx, max(first, move.Cursor), move.Offset)
	effect := &arusv1.MoveEffect{
		Skipped:       move.Pending.Count(first, move.Offset) + unread.chosen + unread.unknown,
		SkippedAtMost: unread.unknown > 0,
		InFlight:      move.InFlight,
	}
	if move.Forward {
		return effect
	}
	end := min(move.Cursor, m.endOfLog(ctx, bounds))
	// A queue's pending records, which it has read and not yet processed, are all at or after the committed offset.
	// That part of the range is counted first, so that the budget seldom runs out among the pending records.
	middle := min(max(move.Offset, move.Committed), end)
	for _, t := range []tally{m.tally(ctx, max(move.Offset, middle), end), m.tally(ctx, move.Offset, middle)} {
		effect.Repeated += t.chosen + t.unknown
		effect.RepeatedAtMost = effect.RepeatedAtMost || t.unknown > 0
		// After the seek a queue reads the records again, so it drops the pending records that no longer match a
		// binding.
		effect.Skipped += t.pendingLeftOut + t.pendingUnknown
		effect.SkippedAtMost = effect.SkippedAtMost || t.pendingUnknown > 0
	}
	return effect
}

// endOfLog returns the partition's end offset, or the group's cursor if the end cannot be learned. bounds might be out
// of date, so if the cursor is past them, it asks for them again. That happens if the group has read further since, or
// if a repair has truncated the log.
func (m moveCounter) endOfLog(ctx context.Context, bounds cluster.Bounds) int64 {
	if m.move.Cursor <= bounds.End {
		return bounds.End
	}
	p, err := m.logs.node.Partition(ctx, m.move.TopicID, m.move.Partition)
	if err == nil {
		bounds, err = p.Bounds(ctx)
	}
	if err != nil {
		return m.move.Cursor
	}
	return bounds.End
}

// A tally counts a range of records by whether they match the group's filters. A record is chosen if it matches, left
// out if it does not, and unknown if it was not examined.
type tally struct {
	chosen, unknown                int64 // these count only the records that are not pending
	pendingLeftOut, pendingUnknown int64
}

// tally filters the records from one offset up to another, for as long as the budget lasts and they can be read.
func (m moveCounter) tally(ctx context.Context, from, to int64) tally {
	if from >= to {
		return tally{}
	}
	pending := m.move.Pending.Count(from, to)
	if m.move.Filters == nil && !m.logs.node.MayHaveHoles(m.move.TopicID) {
		return tally{chosen: to - from - pending}
	}
	t := tally{unknown: to - from - pending, pendingUnknown: pending}
	matcher, err := filter.NewAny(m.move.Filters)
	if err != nil || m.budget.Load() <= 0 {
		return t
	}
	for item, err := range m.logs.records(ctx, m.move.TopicID, m.move.Partition, []*stored.Range{{Start: from, End: to}}) {
		if err != nil || m.budget.Add(-1-int64(len(item.Encoded))) < 0 {
			return t
		}
		t.add(m.move.Pending.Contains(item.Offset), matcher.Matches(item.Encoded))
	}
	t.unknown = 0 // The other offsets have no record.
	return t
}

// add counts one record that has been examined, so it is no longer unknown.
func (t *tally) add(pending, chosen bool) {
	if pending {
		t.pendingUnknown--
		if !chosen {
			t.pendingLeftOut++
		}
		return
	}
	t.unknown--
	if chosen {
		t.chosen++
	}
}

// countRedriven returns how many redriven records a group has yet to settle, or nil if that is unknown.
func (s seekPlanner) countRedriven(ctx context.Context, view consumergroup.View) *int64 {
	at := slices.IndexFunc(view.Partitions, func(p consumergroup.PartitionView) bool { return names.IsRetryTopic(p.Topic) })
	if at < 0 {
		return new(int64(0))
	}
	retry := view.Partitions[at]
	bounds, err := s.logs.boundsOf(ctx, retry)
	if err != nil {
		return nil
	}
	return new(retry.Lag + max(0, bounds.End-max(retry.Unseen, bounds.Start)))
}
