package timeindex

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/filter"
)

// likelyRanges is how many of the ranges with the highest times Max reads first.
const likelyRanges = 8

// A Log is a replica, as a search needs it.
type Log interface {
	// Read appends about maxBytes of committed, verified frames to dst. They begin with the first that has a kept record at
	// or after from. It appends none only if there is no such record.
	Read(dst []byte, from int64, maxBytes int) ([]byte, error)
	// RangesAfter is Store.After.
	RangesAfter(offset int64) ([]Range, error)
	// Remember is offered each range that a search has learned. It need not store it.
	Remember(Range) error
}

// A Record is one that a search found.
type Record struct {
	Offset int64
	Term   uint64
	Time   int64 // in Unix milliseconds
}

// None is the result of a search that found no record.
var None = Record{Offset: -1, Time: -1}

// A Search looks at the committed offsets from Start up to End.
type Search struct {
	Log        Log
	Start, End int64
	// Tail is the leader's newest range, which it has not stored yet. It may be empty, and may reach past End.
	Tail Range
	// Filter chooses the records that the search sees; nil for all.
	Filter filter.Any
	// RangeBytes is the size of the ranges that the search learns.
	RangeBytes int
	Limiter    *Limiter
}

// First returns the first record whose time is at or after t, or None.
func (s *Search) First(ctx context.Context, t int64) (Record, error) {
	found := None
	err := s.eachRange(ctx, func(r Range) (more bool, err error) {
		if r.MaxTime < t {
			return true, nil
		}
		err = s.scan(ctx, r.Start, r.End, func(f batch.Frame, plain []byte) bool {
			return eachRecord(f, plain, r, func(record Record, encoded batch.Encoded) bool {
				if record.Time >= t && s.Filter.Matches(encoded) {
					found = record
				}
				return found == None
			})
		})
		return found == None, err
	})
	return found, err
}

// Max returns the first record with the highest time, or None. It ignores times before 1970, as Kafka does.
//
// The record that gave a range its MaxTime may be removed or filtered out, so the highest range need not have the answer.
// Max reads the few highest first. That usually leaves no other range that could have a better record.
func (s *Search) Max(ctx context.Context) (Record, error) {
	likely, err := s.highestRanges(ctx)
	best := None
	for _, r := range likely {
		if err == nil {
			best, err = s.improve(ctx, best, r)
		}
	}
	if err != nil {
		return None, err
	}
	err = s.eachRange(ctx, func(r Range) (more bool, err error) {
		if !slices.Contains(likely, r) {
			best, err = s.improve(ctx, best, r)
		}
		return true, err
	})
	return best, err
}

// highestRanges returns a few of the ranges with the highest times, the highest first.
func (s *Search) highestRanges(ctx context.Context) (highest []Range, err error) {
	order := func(a, b Range) int { return cmp.Or(cmp.Compare(b.MaxTime, a.MaxTime), cmp.Compare(a.Start, b.Start)) }
	err = s.eachRange(ctx, func(r Range) (more bool, err error) {
		place, _ := slices.BinarySearchFunc(highest, r, order)
		highest = slices.Insert(highest, place, r)
		highest = highest[:min(len(highest), likelyRanges)]
		return true, nil
	})
	return highest, err
}

// improve returns the record with the highest time among best and those of r. It reads r only if that may have a better one.
func (s *Search) improve(ctx context.Context, best Record, r Range) (Record, error) {
	beats := func(time, offset int64) bool { return time > best.Time || time == best.Time && offset < best.Offset }
	if !beats(r.MaxTime, r.Start) {
		return best, nil
	}
	err := s.scan(ctx, r.Start, r.End, func(f batch.Frame, plain []byte) bool {
		return eachRecord(f, plain, r, func(record Record, encoded batch.Encoded) bool {
			if beats(record.Time, record.Offset) && s.Filter.Matches(encoded) {
				best = record
			}
			return true
		})
	})
	return best, err
}

// eachRange visits consecutive ranges that together cover the search's offsets, until visit returns false or fails.
func (s *Search) eachRange(ctx context.Context, visit func(Range) (more bool, err error)) error {
	known := knownRanges{log: s.Log, tail: s.Tail}
	for at := s.Start; at < s.End; {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		r, err := known.after(at)
		if err == nil && r.Start > at {
			r, err = s.learn(ctx, at, min(r.Start, s.End))
		}
		if err != nil {
			return err
		}
		r.Start, r.End = at, min(r.End, s.End)
		if more, err := visit(r); !more || err != nil {
			return err
		}
		at = r.End
	}
	return nil
}

// learn reads the first range of a gap, and offers it to the index. So a search that runs out of time in a large gap gets
// further when it is repeated.
func (s *Search) learn(ctx context.Context, start, end int64) (Range, error) {
	gap, learned := Range{Start: start, End: end}, Begin(start)
	err := s.scan(ctx, start, end, func(f batch.Frame, plain []byte) bool {
		maxTime := int64(math.MinInt64)
		eachRecord(f, plain, gap, func(record Record, _ batch.Encoded) bool {
			maxTime = max(maxTime, record.Time)
			return true
		})
		learned.Add(f.Header(), maxTime)
		return !learned.Full(s.RangeBytes)
	})
	if err != nil {
		return Range{}, err
	}
	if !learned.Full(s.RangeBytes) || learned.End > end {
		learned.End = end
	}
	return learned.Range, s.Log.Remember(learned.Range)
}

// knownRanges reads the stored ranges a page at a time, and then gives the tail.
type knownRanges struct {
	log      Log
	tail     Range
	page     []Range
	lastPage bool
}

// after returns the first range that ends after an offset, which must not go back from one call to the next. If there is
// none, it returns an empty range at LastOffset.
func (k *knownRanges) after(offset int64) (Range, error) {
	for len(k.page) > 0 && k.page[0].End <= offset {
		k.page = k.page[1:]
	}
	if len(k.page) == 0 && !k.lastPage {
		var err error
		k.page, err = k.log.RangesAfter(offset)
		if err != nil {
			return Range{}, err
		}
		k.lastPage = len(k.page) == 0
	}
	switch {
	case len(k.page) > 0:
		return k.page[0], nil
	case k.tail.End > offset:
		return k.tail, nil
	}
	return Range{Start: LastOffset, End: LastOffset}, nil
}
