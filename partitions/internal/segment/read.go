package segment

import (
	"cmp"
	"errors"
	"io"
	"math"
	"slices"
	"sync"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/partitions/internal/index"
)

// walkAhead is enough bytes to hold the header of every frame between two cursors of an index.
const walkAhead = index.Interval + batch.Overhead

var walkWindows = sync.Pool{New: func() any { return &Window{Ahead: walkAhead} }}

// Found is a frame's header and the cursor before it.
type Found struct {
	At     index.Cursor
	Header batch.Header
}

// Range is a run of whole frames.
type Range struct{ From, To index.Cursor }

// Size returns the range's length in bytes.
func (r Range) Size() int { return int(r.To.Pos - r.From.Pos) }

// walk reads headers from c on, until stop picks a frame or the segment ends. On an error it returns the cursor that it
// reached.
func (s *Segment) walk(c index.Cursor, stop func(Found) bool) (f Found, ok bool, err error) {
	w := walkWindows.Get().(*Window)
	w.File, w.Size = s.file, s.End().Pos
	defer func() {
		w.File, w.buf = nil, w.buf[:0]
		walkWindows.Put(w)
	}()
	for c.Pos < w.Size {
		h, err := w.Next(c)
		if err != nil {
			return Found{At: c}, false, s.failure(c, err)
		}
		if f := (Found{c, h}); stop(f) {
			return f, true, nil
		}
		c = c.After(h)
	}
	return Found{At: c}, false, nil
}

// find starts at the last cursor of the index for which before holds, and returns the first frame from there on for
// which stop holds.
func (s *Segment) find(before func(index.Cursor) bool, stop func(Found) bool) (Found, bool, error) {
	c, err := s.index.Search(before)
	if err != nil {
		return Found{}, false, s.noteIndexDamage(err)
	}
	return s.walk(c, stop)
}

// FindOffset finds the first frame that covers offset or a later one. It may be a hole.
func (s *Segment) FindOffset(offset int64) (Found, bool, error) {
	return s.find(
		func(c index.Cursor) bool { return c.Offset <= offset },
		func(f Found) bool { return f.Header.Count > 0 && f.Header.NextOffset() > offset })
}

// FindRecord is FindOffset, but passes over holes.
func (s *Segment) FindRecord(offset int64) (Found, bool, error) {
	return s.find(
		func(c index.Cursor) bool { return c.Offset <= offset },
		func(f Found) bool { return f.Header.Count > 0 && f.Header.NextOffset() > offset && !f.Header.IsHole() })
}

// FindTime finds the first frame with records that was appended at or after timeMs.
func (s *Segment) FindTime(timeMs int64) (Found, bool, error) {
	c, err := s.index.SearchTime(timeMs)
	if err != nil {
		return Found{}, false, s.noteIndexDamage(err)
	}
	return s.walk(c, func(f Found) bool { return f.Header.Count > 0 && f.Header.AppendTime >= timeMs })
}

// FindEntry finds the frame with a Raft index that the segment holds.
func (s *Segment) FindEntry(raftIndex uint64) (Found, error) {
	f, ok, err := s.find(
		func(c index.Cursor) bool { return c.Index < raftIndex },
		func(f Found) bool { return f.Header.Index == raftIndex })
	if err == nil && !ok {
		err = s.failure(f.At, batch.ErrShort)
	}
	return f, err
}

// Limits say where a range must end.
type Limits struct {
	Bytes  int
	Offset int64  // the range has no record and no empty frame at or past this offset
	Index  uint64 // the range has no entry at or past this Raft index
}

// Extend returns the longest range within the limits that starts with first,
// which is included whatever its size. It stops before a damaged header.
func (s *Segment) Extend(first Found, l Limits) (Range, error) {
	r := Range{first.At, first.At.After(first.Header)}
	fits := func(c index.Cursor) bool { return c.Pos-r.From.Pos <= int64(l.Bytes) && c.Index < l.Index }
	c, err := s.index.Search(func(c index.Cursor) bool { return fits(c) && c.Offset < l.Offset })
	if err != nil {
		return Range{}, s.noteIndexDamage(err)
	}
	if c.Pos < r.To.Pos {
		c = r.To
	}
	last, _, err := s.walk(c, func(f Found) bool {
		return !fits(f.At.After(f.Header)) || f.Header.NextOffset() > l.Offset || f.Header.BaseOffset >= l.Offset
	})
	if err != nil && !IsFlaw(err) {
		return Range{}, err
	}
	r.To = last.At
	return r, nil
}

// Read appends the frames of r to dst with one system call, and verifies them.
// It stops before a damaged frame, and fails only if that is the first.
func (s *Segment) Read(dst []byte, r Range) ([]byte, error) {
	grown := slices.Grow(dst, r.Size())
	n, readErr := s.file.ReadAt(grown[len(dst):len(dst)+r.Size()], r.From.Pos)
	if errors.Is(readErr, io.EOF) {
		readErr = nil // intact reports the frame that is cut short
	}
	good, flaw := intact(grown[len(dst):len(dst)+n], r)
	if good == 0 {
		return dst, s.failure(r.From, cmp.Or(readErr, flaw))
	}
	return grown[:len(dst)+good], nil
}

// ReadFrom is Read for about maxBytes of the frames from c on. It reads at least one, and there must be one.
func (s *Segment) ReadFrom(dst []byte, c index.Cursor, maxBytes int) ([]byte, error) {
	first, found, err := s.walk(c, func(Found) bool { return true })
	if !found {
		return dst, cmp.Or(err, s.failure(c, batch.ErrShort))
	}
	r, err := s.Extend(first, Limits{Bytes: maxBytes, Offset: math.MaxInt64, Index: math.MaxUint64})
	if err != nil {
		return dst, err
	}
	return s.Read(dst, r)
}

// intact returns the length of the prefix of run that is valid frames of r, and the flaw that ends it, if any.
func intact(run []byte, r Range) (n int, flaw error) {
	for c := r.From; c.Pos < r.To.Pos; {
		f, _, err := batch.Next(run[n:])
		if err != nil {
			return n, err
		}
		h := f.Header()
		if err := follows(c, h); err != nil {
			return n, err
		}
		n, c = n+len(f), c.After(h)
	}
	return n, nil
}
