package segment

import (
	"errors"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/filecache"
	"github.com/arusmq/arus/partitions/internal/index"
)

// draftBuffer is how many bytes a draft writes and syncs at a time. More unsynced bytes would slow the fsyncs that
// producers wait for.
const draftBuffer = 4 << 20

// A Draft is a whole segment that is being written under a temporary name. It keeps no file open between calls.
type Draft struct {
	cache *filecache.Cache
	dir   string
	admit func(bytes int) error

	start   index.Point
	end     index.Cursor  // after the last frame that was added to buf
	hole    *batch.Header // comes after end, and may still grow
	cursors []index.Cursor
	terms   []index.Point

	buf     []byte
	written int64
}

// NewDraft returns an empty draft of a segment that starts at start, without I/O. admit returns an error if the disk
// cannot spare that many bytes.
func NewDraft(cache *filecache.Cache, dir string, start index.Point, admit func(bytes int) error) *Draft {
	return &Draft{cache: cache, dir: dir, admit: admit, start: start, end: index.Begin(start), cursors: []index.Cursor{index.Begin(start)}}
}

func (d *Draft) name() string { return Stem(d.dir, d.start.Offset) + ".draft" + vfs.TempSuffix }

// End returns the cursor after the last frame. Until Finish, it may not include the entries that were dropped last.
func (d *Draft) End() index.Cursor { return d.end }

// Add appends a verified frame.
func (d *Draft) Add(f batch.Frame) error {
	if err := d.closeHole(); err != nil {
		return err
	}
	return d.put(f.Header(), f.Payload())
}

// Drop appends a hole in the place of a frame, or extends the hole before it.
func (d *Draft) Drop(h batch.Header) error {
	if d.hole != nil {
		if joined, ok := d.hole.JoinHole(h); ok {
			*d.hole = joined
			return nil
		}
	}
	if err := d.closeHole(); err != nil {
		return err
	}
	// Two kinds of entry must keep a frame of their own. A term's first entry shows where the term begins, and a repair's
	// jump over offsets shows that records were lost.
	if h.Term != d.end.Term || h.BaseOffset != d.end.Offset {
		return d.put(h.Hole(), nil)
	}
	d.hole = new(h.Hole())
	return nil
}

func (d *Draft) closeHole() error {
	hole := d.hole
	if hole == nil {
		return nil
	}
	d.hole = nil
	return d.put(*hole, nil)
}

func (d *Draft) put(h batch.Header, payload []byte) error {
	if err := d.end.Admits(h); err != nil {
		return err
	}
	next := d.end.After(h)
	if next.Term != d.end.Term {
		d.terms = append(d.terms, next.Point)
	}
	if index.Due(d.cursors[len(d.cursors)-1], next) {
		d.cursors = append(d.cursors, next)
	}
	d.end, d.buf = next, append(h.AppendTo(d.buf), payload...)
	if len(d.buf) < draftBuffer {
		return nil
	}
	return d.flush()
}

// flush writes the buffer to the file, and syncs it.
func (d *Draft) flush() (err error) {
	if err := d.admit(len(d.buf)); err != nil {
		return err
	}
	mode := vfs.ReadWrite // A file that has gone since the last flush must not be made again.
	if d.written == 0 {
		mode = vfs.Create
	}
	f, err := d.cache.FS().Open(d.name(), mode)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if d.written == 0 { // An earlier draft may have failed to delete its file.
		if err := f.Truncate(0); err != nil {
			return err
		}
	}
	if _, err := f.WriteAt(d.buf, d.written); err != nil {
		return err
	}
	d.written += int64(len(d.buf))
	d.buf = d.buf[:0]
	return f.Sync()
}

// Finish makes the draft's bytes durable. Nothing may be added after it.
func (d *Draft) Finish() error {
	if err := d.closeHole(); err != nil {
		return err
	}
	if d.written > 0 && len(d.buf) == 0 {
		return nil
	}
	return d.flush()
}

func (d *Draft) replacement() Replacement { return Replacement{d.start.Offset, d.end.Offset} }

// Commit durably decides that a finished draft replaces the segments that hold its offsets.
func (d *Draft) Commit() error {
	if err := d.cache.FS().Rename(d.name(), d.replacement().Name(d.dir)); err != nil {
		return err
	}
	return d.cache.FS().SyncDir(d.dir)
}

// Install puts a committed draft in the place of the old segments, which must be closed, and returns it as a sealed segment.
func (d *Draft) Install() (*Segment, error) {
	if err := d.replacement().Install(d.cache.FS(), d.dir); err != nil {
		return nil, err
	}
	s := open(d.cache, d.dir, d.start, vfs.ReadWrite)
	s.end, s.terms = d.end, d.terms
	for _, c := range d.cursors[1:] {
		s.index.Add(c)
	}
	if err := s.Seal(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Discard deletes the file of a draft that was not committed. It does nothing after Commit.
func (d *Draft) Discard() error { return d.cache.FS().Remove(d.name()) }
