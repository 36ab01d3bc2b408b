package coordinator

import (
	"math"
	"slices"

	"github.com/arusmq/arus/internal/stored"
)

const (
	// pageBytes bounds a page of a list and a batch of a redrive, unless one item is larger.
	pageBytes = 1 << 20
	// typicalRecordBytes is a guess, from which the size of a read is estimated.
	typicalRecordBytes = 1 << 10
	// noEnd is above every offset.
	noEnd = math.MaxInt64
)

// A rangeCursor moves forward through the offsets of some ranges.
type rangeCursor struct {
	ranges []*stored.Range // the remaining ranges; the first contains next
	next   int64
}

func newRangeCursor(ranges []*stored.Range) *rangeCursor {
	c := &rangeCursor{ranges: ranges}
	c.skipTo(0)
	return c
}

func (c *rangeCursor) done() bool { return len(c.ranges) == 0 }

// skipTo moves the cursor to the first offset in its ranges that is at or after offset. It never moves back.
func (c *rangeCursor) skipTo(offset int64) {
	for ; !c.done(); c.ranges = c.ranges[1:] {
		next := max(c.next, offset, c.ranges[0].GetStart())
		if next < c.ranges[0].GetEnd() {
			c.next = next
			return
		}
	}
}

// readBytes estimates the size of a read that covers the next offsets, up to pageBytes.
func (c *rangeCursor) readBytes() int {
	const mostRecords = pageBytes / typicalRecordBytes
	var span int64
	for _, r := range c.ranges {
		if r.GetStart()-c.next >= mostRecords {
			break
		}
		span = min(r.GetEnd()-c.next, mostRecords)
	}
	return int(span) * typicalRecordBytes
}

// between returns the part of ranges from the offset start up to, but not including, end.
func between(ranges []*stored.Range, start, end int64) []*stored.Range {
	var part []*stored.Range
	for _, r := range ranges {
		low, high := max(r.GetStart(), start), min(r.GetEnd(), end)
		if low < high {
			part = append(part, &stored.Range{Start: low, End: high})
		}
	}
	return part
}

// countOffsets returns how many offsets the ranges hold.
func countOffsets(ranges []*stored.Range) (count int64) {
	for _, r := range ranges {
		count += r.GetEnd() - r.GetStart()
	}
	return count
}

// endOf returns the offset after the last of the ranges, or 0 if there are none.
func endOf(ranges []*stored.Range) int64 {
	if len(ranges) == 0 {
		return 0
	}
	return ranges[len(ranges)-1].GetEnd()
}

// startOfLast returns the offset at which the last n offsets of the ranges begin, or 0 if they have fewer.
func startOfLast(ranges []*stored.Range, n int64) int64 {
	for _, r := range slices.Backward(ranges) {
		size := r.GetEnd() - r.GetStart()
		if size >= n {
			return r.GetEnd() - n
		}
		n -= size
	}
	return 0
}

// withOffset appends an offset, which must be above every offset in the ranges. It might extend the last range in
// place.
func withOffset(ranges []*stored.Range, offset int64) []*stored.Range {
	if len(ranges) > 0 && endOf(ranges) == offset {
		ranges[len(ranges)-1].End++
		return ranges
	}
	return append(ranges, &stored.Range{Start: offset, End: offset + 1})
}
