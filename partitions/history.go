package partitions

import (
	"errors"
	"io"
	"slices"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/segment"
)

// A log has two parts. Its tail has every entry as it was appended, and is all that Raft may read. Its history is the
// sealed segments before the tail, which may have been rewritten. Readers address both by offset, and see one log.
//
// A log has no history until it is first rewritten.

// errSegmentGone means that a segment was trimmed or rewritten while it was being read.
var errSegmentGone = errors.New("a segment was removed while it was being read")

// TailStart returns the point before the first entry of the tail. It equals Start in a log with no history.
func (l *Log) TailStart() Point {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Point(l.tailStartLocked())
}

func (l *Log) tailStartLocked() index.Point {
	if start := l.segments[0].Start(); start.Index >= l.historyEnd.Index {
		return start
	}
	return l.historyEnd
}

// A History reads a log's history as it was at one moment, for a copy on another broker.
type History struct {
	// End is the point after its last entry.
	End Point

	log  *Log
	rest segments
	at   index.Cursor // in rest[0]
}

// History returns a reader of the log's present history, without I/O.
func (l *Log) History() *History {
	l.mu.Lock()
	defer l.mu.Unlock()
	h := &History{End: Point(l.tailStartLocked()), log: l, at: index.Begin(l.segments[0].Start())}
	for _, s := range l.segments {
		if s.Start().Index < h.End.Index {
			h.rest = append(h.rest, s)
		}
	}
	return h
}

// Empty reports whether there is nothing left to read.
func (h *History) Empty() bool { return len(h.rest) == 0 }

// Size returns how many bytes are left to read.
func (h *History) Size() int64 { return h.rest.size() - h.at.Pos }

// Read returns the next verified frames, about maxBytes of them, or io.EOF. If they begin a segment, it also returns the point
// before them. It fails if their segment has been trimmed or rewritten since the History was made.
func (h *History) Read(maxBytes int) (frames []byte, segmentStart *Point, err error) {
	if h.Empty() {
		return nil, nil, io.EOF
	}
	s := h.rest[0]
	if h.at.Pos == 0 {
		segmentStart = new(Point(s.Start()))
	}
	frames, h.at, err = h.log.readSegment(nil, s, h.at, maxBytes)
	if err == nil && h.at.Pos == s.End().Pos {
		h.rest, h.at = h.rest[1:], index.Begin(h.at.Point)
	}
	return frames, segmentStart, err
}

// readSegment appends to dst about maxBytes of verified frames, from a cursor that is before the end of s. It also returns
// the cursor after them.
func (l *Log) readSegment(dst []byte, s *segment.Segment, at index.Cursor, maxBytes int) ([]byte, index.Cursor, error) {
	run := dst
	err := l.read(func(all segments) (err error) {
		if !slices.Contains(all, s) {
			return errSegmentGone
		}
		run, err = s.ReadFrom(dst, at, maxBytes)
		return err
	})
	for f := range batch.Frames(run[len(dst):]) {
		at = at.After(f.Header())
	}
	return run, at, err
}
