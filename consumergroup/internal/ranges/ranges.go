// Package ranges keeps a set of offsets as sorted ranges that neither touch nor overlap. It uses only stored.Range.
package ranges

import (
	"cmp"
	"slices"

	"github.com/arusmq/arus/internal/stored"
)

// A Set is never changed in place, so it can be shared.
type Set []*stored.Range

// Of returns the set of these offsets.
func Of(offsets ...int64) Set {
	var s Set
	for _, offset := range slices.Compact(slices.Sorted(slices.Values(offsets))) {
		if n := len(s); n > 0 && s[n-1].End == offset {
			s[n-1].End++
		} else {
			s = append(s, &stored.Range{Start: offset, End: offset + 1})
		}
	}
	return s
}

// Count returns how many offsets s has.
func (s Set) Count() (n int64) {
	for _, r := range s {
		n += r.End - r.Start
	}
	return n
}

// Append returns s with the offsets from start to end, which must be above every offset in s.
func (s Set) Append(start, end int64) Set {
	if n := len(s); n > 0 && s[n-1].End == start {
		start, s = s[n-1].Start, s[:n-1]
	}
	return append(slices.Clip(s), &stored.Range{Start: start, End: end})
}

// Contains reports whether s has an offset.
func (s Set) Contains(offset int64) bool {
	i, _ := slices.BinarySearchFunc(s, offset+1, func(r *stored.Range, end int64) int { return cmp.Compare(r.End, end) })
	return i < len(s) && s[i].Start <= offset
}

// With returns s with the offsets of more, whose ranges may touch and overlap.
func (s Set) With(more []*stored.Range) Set {
	all := slices.Concat(s, more)
	slices.SortFunc(all, func(a, b *stored.Range) int { return cmp.Compare(a.Start, b.Start) })
	var union Set
	for _, r := range all {
		if n := len(union); n > 0 && r.Start <= union[n-1].End {
			union[n-1].End = max(union[n-1].End, r.End)
		} else {
			union = append(union, &stored.Range{Start: r.Start, End: r.End})
		}
	}
	return union
}

// Without returns the offsets of s that are not in other.
func (s Set) Without(other Set) Set {
	var rest Set
	for _, r := range s {
		start := r.Start
		for len(other) > 0 && other[0].Start < r.End {
			if other[0].Start > start {
				rest = append(rest, &stored.Range{Start: start, End: other[0].Start})
			}
			start = max(start, other[0].End)
			if other[0].End > r.End {
				break // other[0] might also cover some of the next range of s.
			}
			other = other[1:]
		}
		if start < r.End {
			rest = append(rest, &stored.Range{Start: start, End: r.End})
		}
	}
	return rest
}
