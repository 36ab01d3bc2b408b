package replica

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/filter"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/timeindex"
)

// The leader learns each batch's highest time from its Write, and proposes a control entry for each range of the time
// index. Every replica stores the range when it applies that entry. So no replica reads a record to build the index, and
// one that copies the log gets the index with it.

// indexTime adds a batch that was just proposed to the leader's newest range, and proposes that once it is full. mu must
// be held.
func (r *Replica) indexTime(h batch.Header, times batch.Times) {
	tail := &r.leader.tail
	tail.Add(h, times.Max(h.AppendTime))
	if !tail.Full(r.retention.timeRangeBytes()) {
		return
	}
	full := tail.Encode()
	*tail = timeindex.Begin(tail.End)
	if r.level() < feature.Release2 {
		return
	}
	// If the entry is refused or lost, the index has a gap, which a search fills.
	control, _ := proto.Marshal(&stored.Control{TimeRange: full}) // Numbers always encode.
	_ = r.propose(batch.NewControl(batch.Header{}, control), partitions.Ordinary, func(error) {})
}

// updateTimeIndex stores the ranges of the entries that were just applied, and drops those that they trimmed.
func (m *machine) updateTimeIndex(ranges []timeindex.Range, before, after Bounds) error {
	for _, r := range ranges {
		if r.End <= after.Start {
			continue
		}
		if err := m.times.Add(r); err != nil {
			return err
		}
	}
	return m.times.Drop(before.Start, after.Start)
}

// cutTimeIndex drops the ranges that end outside the bounds of a checkpoint. After a snapshot that is all of them. After
// a restart, the entries that are replayed store theirs again.
func (r *Replica) cutTimeIndex(kept Bounds) error {
	if err := r.times.Drop(0, kept.Start); err != nil {
		return err
	}
	return r.times.Drop(kept.LogEnd(), timeindex.LastOffset)
}

// FirstAtTime returns the first record whose time is at or after timeMs, or NotFound. A record's time is its producer's,
// or else that of its append. The search sees only the records that match a filter.
func (c Confirmed) FirstAtTime(ctx context.Context, timeMs int64, only filter.Any, limiter *timeindex.Limiter) (Found, error) {
	record, err := c.search(only, limiter).First(ctx, timeMs)
	return Found(record), err
}

// MaxTime is FirstAtTime for the highest time that any record has.
func (c Confirmed) MaxTime(ctx context.Context, only filter.Any, limiter *timeindex.Limiter) (Found, error) {
	record, err := c.search(only, limiter).Max(ctx)
	return Found(record), err
}

func (c Confirmed) search(only filter.Any, limiter *timeindex.Limiter) *timeindex.Search {
	return &timeindex.Search{
		Log: searchedLog{c.replica, c.Isolation}, Start: c.Bounds.Start, End: c.Bounds.Limit(c.Isolation), Tail: c.tail,
		Filter: only, RangeBytes: c.rangeBytes, Limiter: limiter,
	}
}

// searchedLog is a Replica as a timeindex.Log. It uses Pebble only between the turns of the group's worker. So it cannot
// race with a trim or a snapshot, and does nothing once the replica has been stopped or deleted.
type searchedLog struct {
	replica   *Replica
	isolation Isolation
}

func (l searchedLog) Read(dst []byte, from int64, maxBytes int) ([]byte, error) {
	for {
		run, bounds, err := l.replica.Read(ReadCommitted, dst, from, maxBytes)
		if err == nil && from >= bounds.End && l.isolation == ReadUncommitted {
			run, bounds, err = l.replica.Read(ReadUncommitted, dst, from, maxBytes)
		}
		if err != nil || from >= bounds.Start {
			return run, err
		}
		from = bounds.Start
	}
}

func (l searchedLog) RangesAfter(offset int64) (page []timeindex.Range, err error) {
	err = l.replica.WhileIdle(func() (err error) {
		page, err = l.replica.times.After(offset)
		return err
	})
	return page, err
}

func (l searchedLog) Remember(learned timeindex.Range) error {
	r := l.replica
	const rowBytes = 128 // about what a range takes in Pebble
	hasRoom := r.storage.CheckSpace(partitions.Ordinary, rowBytes) == nil
	if !hasRoom || r.level() < feature.Release2 {
		return nil
	}
	return r.WhileIdle(func() error {
		if learned.End <= r.Committed().Start {
			return nil
		}
		return r.times.Add(learned)
	})
}
