// Package timeindex finds a partition's records by their time, which is their producer's or else that of their append.
//
// Such times are in no order. So the index only divides the log into ranges of a few megabytes, and has the highest time
// of each. A search skips the ranges whose highest time is too low, and reads the others. The index may have gaps and
// overlaps, or be empty: a search reads what no range covers, and adds the ranges that it learns.
//
// The package owns the index's keys in Pebble. It reads records through an interface, and has no goroutine.
package timeindex

import (
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/stored"
)

const (
	// pageRanges is the most ranges that After returns.
	pageRanges = 512
	// fewRanges is the most that Drop deletes one by one. Above that it uses a range deletion, which is quick to write
	// but slows later reads.
	fewRanges = 1024
)

// A Range is the committed offsets from Start up to, and not including, End. No record in it has a time after MaxTime.
type Range struct{ Start, End, MaxTime int64 }

// Encode returns the range as it is stored.
func (r Range) Encode() *stored.TimeRange {
	return &stored.TimeRange{Start: r.Start, End: r.End, MaxTimeMs: r.MaxTime}
}

// Decode is the inverse of Range.Encode.
func Decode(r *stored.TimeRange) Range {
	return Range{Start: r.GetStart(), End: r.GetEnd(), MaxTime: r.GetMaxTimeMs()}
}

// A Store is one replica's ranges in Pebble, in the order of their ends. It never syncs, since a lost range is only a gap.
type Store struct {
	DB     *pebble.DB
	Prefix []byte
}

func (s Store) key(end int64) []byte { return fmt.Appendf(nil, "%s/%016x", s.Prefix, end) }

// between returns the bounds of the keys of the ranges that end after one offset, and at or before another.
func (s Store) between(after, upTo int64) *pebble.IterOptions {
	const justAfter = 0 // A key with this byte added is the next one possible.
	return &pebble.IterOptions{LowerBound: append(s.key(after), justAfter), UpperBound: append(s.key(upTo), justAfter)}
}

// Add stores a range. It replaces one that has the same end.
func (s Store) Add(r Range) error {
	return stored.Write(s.DB, pebble.NoSync, stored.Put(s.key(r.End), r.Encode()))
}

// After returns the first few ranges that end after an offset. It returns none only if there are none.
func (s Store) After(offset int64) ([]Range, error) {
	it, err := s.DB.NewIter(s.between(offset, LastOffset))
	if err != nil {
		return nil, err
	}
	var page []Range
	var saved stored.TimeRange
	for it.First(); it.Valid() && len(page) < pageRanges; it.Next() {
		if err := proto.Unmarshal(it.Value(), &saved); err != nil {
			return nil, errors.Join(fmt.Errorf("reading %s from the broker's state: %w", it.Key(), err), it.Close())
		}
		page = append(page, Decode(&saved))
	}
	return page, it.Close()
}

// LastOffset is at or after the end of every range.
const LastOffset = 1<<63 - 1

// Drop deletes the ranges that end after one offset, and at or before another.
func (s Store) Drop(after, upTo int64) error {
	if after >= upTo {
		return nil
	}
	keys := s.between(after, upTo)
	it, err := s.DB.NewIter(keys)
	if err != nil {
		return err
	}
	var deletions []*stored.Change
	for it.First(); it.Valid() && len(deletions) <= fewRanges; it.Next() {
		deletions = append(deletions, stored.Delete(append([]byte(nil), it.Key()...)))
	}
	if err := it.Close(); err != nil || len(deletions) == 0 {
		return err
	}
	if len(deletions) > fewRanges {
		return s.DB.DeleteRange(keys.LowerBound, keys.UpperBound, pebble.NoSync)
	}
	return stored.Write(s.DB, pebble.NoSync, deletions...)
}
