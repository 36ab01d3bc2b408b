package index

import (
	"fmt"
	"math"

	"github.com/arusmq/arus/internal/batch"
)

// Point is a position between two entries of a log: the index, term and append time of the entry before it, and the
// next offset.
type Point struct {
	Index, Term  uint64
	Offset, Time int64
}

// PointAfter returns the point after the frame whose header is h.
func PointAfter(h batch.Header) Point {
	return Point{Index: h.Index, Term: h.Term, Offset: h.NextOffset(), Time: h.AppendTime}
}

// Admits returns an error unless h may be the header of the next frame. Offsets may jump only at a frame with no
// records, which is how a repair marks lost ones. Raft indexes may jump only at a hole, which stands for several entries.
func (p Point) Admits(h batch.Header) error {
	switch {
	case h.Index <= p.Index, h.Index > p.Index+1 && !h.IsHole():
		return fmt.Errorf("entry %d cannot follow entry %d", h.Index, p.Index)
	case h.Term < p.Term:
		return fmt.Errorf("entry %d has term %d after term %d", h.Index, h.Term, p.Term)
	case h.AppendTime < p.Time:
		return fmt.Errorf("entry %d has time %d after time %d", h.Index, h.AppendTime, p.Time)
	case h.BaseOffset < p.Offset, h.BaseOffset > p.Offset && h.Count > 0:
		return fmt.Errorf("entry %d starts at offset %d instead of %d", h.Index, h.BaseOffset, p.Offset)
	}
	return nil
}

// NoTime is the record time of a segment that has no records yet.
const NoTime = math.MinInt64

// Cursor is a Point with its byte position in a segment's file. It has all that is needed to resume reading there.
type Cursor struct {
	Point
	Pos int64
	// The append times of the segment's first and last record before Pos.
	FirstRecord, LastRecord int64
}

// Begin returns the cursor at byte 0 of a segment that starts at p.
func Begin(p Point) Cursor { return Cursor{Point: p, FirstRecord: NoTime, LastRecord: NoTime} }

// After returns c moved past the frame that h begins.
func (c Cursor) After(h batch.Header) Cursor {
	c.Point = PointAfter(h)
	c.Pos += int64(h.FrameSize())
	if h.Count > 0 {
		if c.FirstRecord == NoTime {
			c.FirstRecord = h.AppendTime
		}
		c.LastRecord = h.AppendTime
	}
	return c
}
