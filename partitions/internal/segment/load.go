package segment

import (
	"errors"
	"fmt"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/filecache"
	"github.com/arusmq/arus/partitions/internal/index"
)

// Load opens the segment that starts at start. It trusts the index as far as that goes, and verifies the frames from
// there on. If the good frames stop before the end of the file, the segment ends with the last good one and flaw says
// why. The caller decides whether that is damage or a torn tail.
//
// durable is the Raft index up to which entries are known to have been synced. names is the sorted listing of dir.
func Load(cache *filecache.Cache, dir string, names []string, start index.Point, durable uint64) (s *Segment, flaw *Damage, err error) {
	info, err := cache.FS().Stat(Stem(dir, start.Offset) + LogSuffix)
	if err != nil {
		return nil, nil, err
	}
	mode := vfs.ReadWrite
	if info.ReadOnly {
		mode = vfs.ReadOnly
	}
	s = open(cache, dir, start, mode)
	if hasIndex(names, start.Offset) {
		err = s.loadIndex(info.Size)
	}
	if err == nil {
		err = s.loadTail(info.Size, durable)
	}
	if err != nil && !errors.As(err, &flaw) {
		return nil, nil, errors.Join(err, s.Close())
	}
	return s, flaw, nil
}

func (s *Segment) loadIndex(size int64) error {
	excess, err := s.index.Load(size)
	if err != nil {
		return err
	}
	s.terms, err = s.index.Terms()
	if errors.Is(err, index.ErrDamaged) {
		s.index.Reset()
		excess = true
	} else if err != nil {
		return err
	}
	s.end = s.index.Last()
	if excess {
		return s.index.Cut(s.end.Pos)
	}
	return nil
}

func (s *Segment) loadTail(size int64, durable uint64) error {
	w := &Window{File: s.file, Size: size, Ahead: ScanAhead}
	synced := s.end.Pos
	flaw := s.scan(w, s.end, func(h batch.Header, after index.Cursor) {
		s.advance(h)
		if h.Index <= durable {
			synced = after.Pos
		}
	})
	if s.readOnly { // it was synced before it was sealed
		return flaw
	}
	// After a failed fsync, Linux may go on serving pages that it will never
	// write. Only writing them again makes the next fsync cover them.
	for synced < s.end.Pos {
		b, err := w.Peek(synced, int(min(ScanAhead, s.end.Pos-synced)))
		if err != nil {
			return err
		}
		if len(b) == 0 {
			return fmt.Errorf("%s shrank while it was being read", s.Name())
		}
		if err := s.file.Write(b, synced); err != nil {
			return err
		}
		synced += int64(len(b))
	}
	return flaw
}

// scan verifies and visits the frames from c to the end of the window.
func (s *Segment) scan(w *Window, c index.Cursor, visit func(h batch.Header, after index.Cursor)) error {
	for c.Pos < w.Size {
		h, err := w.Next(c)
		if err == nil {
			err = w.Verify(c.Pos, h)
		}
		if err != nil {
			return s.failure(c, err)
		}
		c = c.After(h)
		visit(h, c)
	}
	return nil
}

// RebuildIndex rebuilds the index if a search has found it damaged. If the frames are damaged too, the index stays as
// it is, because its intact rows still let readers get past the damage.
func (s *Segment) RebuildIndex(durable uint64) error {
	if !s.badIndex.Swap(false) {
		return nil
	}
	end := s.End()
	cursors := []index.Cursor{index.Begin(s.start)}
	w := &Window{File: s.file, Size: end.Pos, Ahead: ScanAhead}
	err := s.scan(w, cursors[0], func(_ batch.Header, c index.Cursor) {
		if index.Due(cursors[len(cursors)-1], c) || s.sealed && c.Pos == end.Pos {
			cursors = append(cursors, c)
		}
	})
	if err != nil {
		return err
	}
	s.index.Reset()
	for _, c := range cursors[1:] {
		s.index.Add(c)
	}
	if err := s.index.Cut(end.Pos); err != nil {
		return err
	}
	return s.index.Flush(durable)
}

// noteIndexDamage returns err. If err says that the index is damaged, it flags the index for RebuildIndex.
func (s *Segment) noteIndexDamage(err error) error {
	if errors.Is(err, index.ErrDamaged) {
		s.badIndex.Store(true)
	}
	return err
}

// failure describes an error met while reading the frame at c.
func (s *Segment) failure(c index.Cursor, err error) error {
	if IsFlaw(err) {
		return &Damage{File: s.Name(), Pos: c.Pos, From: c.Offset, To: s.End().Offset, Err: err}
	}
	return fmt.Errorf("read %s at byte %d: %w", s.Name(), c.Pos, err)
}
