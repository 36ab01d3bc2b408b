package partitions

import (
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/meta"
	"github.com/arusmq/arus/partitions/internal/segment"
)

// Read appends to dst a verified run of whole frames. The run begins with the first frame that covers the offset from or
// a later one, which in the history may be sparse. It has at most maxBytes, but always includes that first frame. It has no record and no empty
// frame at or past the offset limit. A hole that spans the limit is shortened.
//
// The run might stop early, at the end of a segment or before damage. It is empty only if no frame qualifies. It
// returns ErrTrimmed if from is before Start.
func (l *Log) Read(dst []byte, from, limit int64, maxBytes int) ([]byte, error) {
	err := l.read(func(all segments) error {
		s, r, err := all.locate(from, limit, maxBytes)
		if s == nil {
			return err
		}
		before := len(dst)
		dst, err = s.Read(dst, r)
		if err == nil && r.To.Offset > limit {
			shortenHole(dst[before:], limit)
		}
		return err
	})
	return dst, err
}

// shortenHole makes a hole end at an offset.
func shortenHole(hole batch.Frame, end int64) {
	h := hole.Header()
	h.Count = int(end - h.BaseOffset)
	hole.SetHeader(h)
}

// Span is a run of whole frames in a file. Their payloads have not been verified,
// so whoever receives them must do that. It stays readable if the log is trimmed.
type Span struct {
	BaseOffset, NextOffset int64
	Size                   int64 // in bytes

	file vfs.File
	pos  int64
}

// WriteTo copies the frames to w. That is sendfile(2) if w is a TCP connection,
// or a cleartext HTTP/1.1 response whose Content-Length has been set.
func (s *Span) WriteTo(w io.Writer) (int64, error) { return s.file.CopyTo(w, s.pos, s.Size) }

// Close releases the span's file.
func (s *Span) Close() error { return s.file.Close() }

// Locate returns the frames that Read would, without reading their payloads, or
// nil if there are none or they are history. The span holds a descriptor of its own until it is closed.
func (l *Log) Locate(from, limit int64, maxBytes int) (span *Span, err error) {
	err = l.read(func(all segments) error {
		s, r, err := all.locate(from, limit, maxBytes)
		if s == nil || r.From.Index < l.TailStart().Index { // History may have sparse frames, which clients cannot read.
			return err
		}
		file, err := l.store.fs.Open(s.Name(), vfs.ReadOnly)
		if err == nil {
			span = &Span{BaseOffset: r.From.Offset, NextOffset: r.To.Offset, Size: int64(r.Size()), file: file, pos: r.From.Pos}
		}
		return err
	})
	return span, err
}

// locate returns the segment and the range in it that Read would read. The segment is nil if locate fails or finds
// nothing.
func (ss segments) locate(from, limit int64, maxBytes int) (*segment.Segment, segment.Range, error) {
	if from < ss[0].Start().Offset {
		return nil, segment.Range{}, ErrTrimmed
	}
	if from >= limit {
		return nil, segment.Range{}, nil
	}
	s, first, err := ss.findOffset(from)
	if s == nil {
		return nil, segment.Range{}, err
	}
	if h := first.Header; h.NextOffset() > limit && (!h.IsHole() || h.BaseOffset >= limit) {
		return nil, segment.Range{}, nil
	}
	r, err := s.Extend(first, segment.Limits{Bytes: maxBytes, Offset: limit, Index: math.MaxUint64})
	if err != nil {
		return nil, r, err
	}
	return s, r, nil
}

// findOffset finds the first frame with a record at or after offset. It returns
// a nil segment if it fails or there is none.
func (ss segments) findOffset(offset int64) (*segment.Segment, segment.Found, error) {
	for _, s := range ss.from(func(end index.Cursor) bool { return end.Offset > offset }) {
		if f, ok, err := s.FindOffset(offset); ok {
			return s, f, nil
		} else if err != nil {
			return nil, f, err
		}
	}
	return nil, segment.Found{}, nil
}

// Entries returns verified entries from the Raft indexes [lo, hi): up to maxBytes
// of them, but at least one. It stops before damage, and returns ErrTrimmed if
// entry lo is before TailStart.
func (l *Log) Entries(lo, hi uint64, maxBytes int) ([]batch.Frame, error) {
	var frames []batch.Frame
	err := l.read(func(all segments) error {
		if lo <= l.TailStart().Index {
			return ErrTrimmed
		}
		if end := all.active().End().Index; lo >= hi || hi > end+1 {
			return fmt.Errorf("%s has no entries [%d, %d): it ends at %d", l.dir, lo, hi, end)
		}
		for lo < hi {
			s := all.fromEntry(lo)[0]
			first, err := s.FindEntry(lo)
			if err != nil || len(frames) > 0 && first.Header.FrameSize() > maxBytes {
				return err
			}
			r, err := s.Extend(first, segment.Limits{Bytes: maxBytes, Offset: math.MaxInt64, Index: hi})
			if err != nil {
				return err
			}
			run, err := s.Read(nil, r)
			if err != nil {
				return err
			}
			if batch.HasSparse(run) {
				return &segment.Damage{File: filepath.Join(l.dir, meta.HistoryFile), From: r.From.Offset, Err: meta.ErrUnreadable}
			}
			frames = slices.AppendSeq(frames, batch.Frames(run))
			lo, maxBytes = frames[len(frames)-1].Header().Index+1, maxBytes-len(run)
		}
		return nil
	})
	if len(frames) > 0 {
		return frames, nil // the next call meets the error, if there was one
	}
	return nil, err
}

// OffsetAt returns the offset of the first record appended at or after timeMs,
// or End().Offset if there is none.
func (l *Log) OffsetAt(timeMs int64) (offset int64, err error) {
	err = l.read(func(all segments) error {
		offset = all.active().End().Offset
		for _, s := range all.from(func(end index.Cursor) bool { return end.Time >= timeMs }) {
			if f, ok, err := s.FindTime(timeMs); ok || err != nil {
				offset = f.Header.BaseOffset
				return err
			}
		}
		return nil
	})
	return offset, err
}

// TimeAt returns the append time of the first record at or after offset, or
// End().Time if there is none. It reads no payload.
func (l *Log) TimeAt(offset int64) (timeMs int64, err error) {
	err = l.read(func(all segments) error {
		timeMs = all.active().End().Time
		for _, s := range all.from(func(end index.Cursor) bool { return end.Offset > offset }) {
			f, found, err := s.FindRecord(offset)
			if found {
				timeMs = f.Header.AppendTime
			}
			if found || err != nil {
				return err
			}
		}
		return nil
	})
	return timeMs, err
}

// SizeBefore returns how many bytes of the log's .log files come before the frame that covers offset. It does no I/O
// for an offset at which a segment begins, or for the end.
func (l *Log) SizeBefore(offset int64) (size int64, err error) {
	err = l.read(func(all segments) error {
		rest := all.from(func(end index.Cursor) bool { return end.Offset > offset })
		size = all[:len(all)-len(rest)].size()
		switch s := rest[0]; {
		case offset >= s.End().Offset:
			size += s.End().Pos
		case offset > s.Start().Offset:
			f, _, err := s.FindOffset(offset)
			size += f.At.Pos
			return err
		}
		return nil
	})
	return size, err
}

// read runs do while no file can be truncated or deleted. If do finds an index damaged, read rebuilds it and runs do
// again. Each run may find another segment's index damaged, so it retries at most once for each segment.
func (l *Log) read(do func(segments) error) error {
	err := l.readOnce(do)
	for tries := len(l.snapshot()); tries > 0 && errors.Is(err, index.ErrDamaged); tries-- {
		if err = l.rebuildIndexes(); err == nil {
			err = l.readOnce(do)
		}
	}
	return toDamageError(err)
}

func (l *Log) readOnce(do func(segments) error) error {
	l.reading.RLock()
	defer l.reading.RUnlock()
	if l.closed { // closed is set with every lock held, so holding any one is enough to read it
		return ErrClosed
	}
	return do(l.snapshot())
}

func (l *Log) rebuildIndexes() error {
	defer l.lockAll()()
	if l.closed {
		return ErrClosed
	}
	l.store.logger.Warn("rebuilding a damaged index", "dir", l.dir)
	for _, s := range l.snapshot() {
		if err := s.RebuildIndex(l.durable.Index); err != nil {
			return err
		}
	}
	return nil
}
