package replica

import (
	"context"
	"time"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/topicconfig"
	"github.com/arusmq/arus/replication/multiraft"
)

// This file has a leader's decisions on when to compact. Every replica does the work itself; see cleaning.go.

// A Clock returns the time that counts as now when deciding whether something is older than age.
type Clock func(age time.Duration) time.Time

// cutoff returns the latest time that is older than age.
func (c Clock) cutoff(age time.Duration) time.Time { return c(age).Add(-age) }

// A compactionPlanner is what a leader remembers between its decisions. Only the goroutine that plans uses it.
type compactionPlanner struct {
	lastPlanned time.Time
	// oldest caches when the first uncompacted record was appended.
	oldest struct{ offset, timeMs int64 }
}

// leadsCompacted returns the state that decisions need. ok is false unless this broker leads a compacted partition, and has
// done all the compaction that was decided.
func (r *Replica) leadsCompacted() (policy topicconfig.Compaction, bounds Bounds, wanted *stored.Compaction, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.retention.Compaction == nil || r.leader == nil || r.cleaning.compacting() {
		return policy, bounds, nil, false
	}
	return *r.retention.Compaction, r.bounds, r.cleaning.wanted, true
}

// PlanCompaction returns the compaction that is due among the records before the offset limit, or nil. Calls must not overlap.
func (r *Replica) PlanCompaction(limit int64, now Clock) (*stored.Compaction, error) {
	policy, bounds, wanted, ok := r.leadsCompacted()
	if !ok {
		return nil, nil
	}
	plan := new(stored.Compaction)
	tombstones := min(wanted.GetEverywhereBelow(), limit)
	if tombstones > wanted.GetTombstonesBelow() && !time.UnixMilli(wanted.GetEverywhereTimeMs()).After(now.cutoff(policy.TombstoneAge)) {
		plan.TombstonesBelow = tombstones
	}
	var err error
	plan.Below, err = r.dueBelow(policy, max(wanted.GetBelow(), bounds.Start), min(limit, bounds.End), now)
	if err != nil || plan.Below == 0 && plan.TombstonesBelow == 0 {
		return nil, r.storageError(err)
	}
	return plan, nil
}

// dueBelow returns how far to compact the uncompacted offsets from start up to end, or 0 if that is not worth it yet.
func (r *Replica) dueBelow(policy topicconfig.Compaction, start, end int64, now Clock) (int64, error) {
	if start >= end {
		return 0, nil
	}
	log, planner := r.storage.Log(), &r.planner
	if planner.oldest.offset != start || planner.oldest.timeMs == 0 {
		timeMs, err := log.TimeAt(start)
		if err != nil {
			return 0, err
		}
		planner.oldest.offset, planner.oldest.timeMs = start, timeMs
	}
	// Records that a queue holds back stay overdue. The second test keeps each step of such a queue from causing a pass.
	overdue := planner.oldest.timeMs <= now.cutoff(policy.MaxLag).UnixMilli() && time.Since(planner.lastPlanned) >= policy.MaxLag/2
	// The active segment is left alone, so that a consumer which keeps up sees every record.
	if base, firstMs := log.ActiveSegment(); !overdue && firstMs > now.cutoff(policy.SegmentAge).UnixMilli() {
		end = min(end, base)
	}
	if start >= end {
		return 0, nil
	}
	end, err := r.oldEnough(policy, end, now)
	if err != nil || start >= end {
		return 0, err
	}
	if overdue {
		return end, nil
	}
	compacted, err := log.SizeBefore(start)
	if err != nil {
		return 0, err
	}
	total, err := log.SizeBefore(end)
	if err != nil || float64(total-compacted) < policy.DirtyRatio*float64(total) {
		return 0, err
	}
	return end, nil
}

// oldEnough lowers end to the first record that is too new to be compacted.
func (r *Replica) oldEnough(policy topicconfig.Compaction, end int64, now Clock) (int64, error) {
	if policy.MinLag == 0 {
		return end, nil
	}
	newer, err := r.storage.Log().OffsetAt(now.cutoff(policy.MinLag).UnixMilli())
	return min(end, newer), err
}

// BeginCompaction proposes the result of PlanCompaction without waiting for it, and ignores errors. Calls must not overlap with those.
func (r *Replica) BeginCompaction(plan *stored.Compaction) {
	if plan.GetBelow() > 0 {
		r.planner.lastPlanned = time.Now()
	}
	_ = r.proposeCompaction(plan, func(error) {})
}

// AwaitsOtherReplicas reports whether this leader has compacted records whose tombstones' retention has yet to begin. The
// caller should then learn how far every replica has compacted, and call NoteCompactedEverywhere.
//
// One such period runs at a time. So a tombstone is kept for between one and two times its retention.
func (r *Replica) AwaitsOtherReplicas() bool {
	_, _, wanted, ok := r.leadsCompacted()
	return ok && wanted.GetTombstonesBelow() == wanted.GetEverywhereBelow() && wanted.GetBelow() > wanted.GetEverywhereBelow()
}

// NoteCompactedEverywhere begins the retention of the tombstones before an offset. It does not wait, and ignores errors.
//
// began is the time by a majority's clocks, or zero if that is unknown. This broker's own clock may be behind, and a later
// leader would then end the retention early.
func (r *Replica) NoteCompactedEverywhere(below int64, began time.Time) {
	_, _, wanted, ok := r.leadsCompacted()
	if ok && below > wanted.GetEverywhereBelow() && !began.IsZero() {
		_ = r.proposeCompaction(&stored.Compaction{EverywhereBelow: min(below, wanted.GetBelow()), EverywhereTimeMs: began.UnixMilli()}, func(error) {})
	}
}

// Compact has every replica compact the records before an offset, or those of them that are old enough. It returns how far
// they will, and does not wait for the work.
func (r *Replica) Compact(ctx context.Context, below int64, now Clock) (int64, error) {
	bounds, err := r.Bounds(ctx)
	if err != nil {
		return 0, err
	}
	r.mu.Lock()
	policy, already := r.retention.Compaction, r.cleaning.wanted.GetBelow()
	r.mu.Unlock()
	if policy == nil { // The caller's catalog or this broker's is behind.
		return 0, r.NotLeader()
	}
	below, err = r.oldEnough(*policy, min(below, bounds.End), now)
	if err != nil || below <= already {
		return already, r.storageError(err)
	}
	return below, multiraft.Wait(ctx, func(done func(error)) error { return r.proposeCompaction(&stored.Compaction{Below: below}, done) })
}

func (r *Replica) proposeCompaction(c *stored.Compaction, done func(error)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.proposeControl(&stored.Control{Compaction: c}, done)
}
