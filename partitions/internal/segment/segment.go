// Package segment owns one .log file, which is a plain run of frames, together with its index. Of this module it calls
// only batch, filecache, index and vfs.
package segment

import (
	"errors"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/filecache"
	"github.com/arusmq/arus/partitions/internal/index"
)

// Segment has three kinds of user, which may run concurrently: one writer (Append), one flusher (Sync, Checkpoint,
// Seal) and any number of readers. Cut, Unseal, RebuildIndex and Close need exclusive access, except that Start, End
// and Term may run at any time.
type Segment struct {
	cache *filecache.Cache
	start index.Point
	file  *filecache.File
	index *index.Index

	sealed   bool // used only by the flusher
	readOnly bool // the file's permission, which may disagree with sealed after a crash
	badIndex atomic.Bool

	mu    sync.Mutex
	end   index.Cursor
	terms []index.Point // after the first entry of each term that begins here
}

// Create makes an empty segment that starts at start. The caller syncs the folder.
func Create(cache *filecache.Cache, dir string, start index.Point) (*Segment, error) {
	s := open(cache, dir, start, vfs.Create)
	if err := s.file.Touch(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.file.SetMode(vfs.ReadWrite) // so that reopening a deleted file fails instead of creating it again
	return s, nil
}

// Empty returns, without I/O, a segment that Create has made and that has no entries yet.
func Empty(cache *filecache.Cache, dir string, start index.Point) *Segment {
	return open(cache, dir, start, vfs.ReadWrite)
}

func open(cache *filecache.Cache, dir string, start index.Point, mode vfs.Mode) *Segment {
	stem := Stem(dir, start.Offset)
	return &Segment{
		cache: cache, start: start, file: cache.File(stem+LogSuffix, mode), index: index.New(cache, stem, start),
		readOnly: mode == vfs.ReadOnly, end: index.Begin(start),
	}
}

// Name returns the path of the .log file.
func (s *Segment) Name() string { return s.file.Name() }

// Start returns the point before the first entry.
func (s *Segment) Start() index.Point { return s.start }

// End returns the cursor after the last entry.
func (s *Segment) End() index.Cursor {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.end
}

// Term returns the term of the entry at a Raft index from Start's to End's.
func (s *Segment) Term(raftIndex uint64) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.termsUpTo(raftIndex); n > 0 {
		return s.terms[n-1].Term
	}
	return s.start.Term
}

// AppendTerms appends the point after the first entry of each term that begins in the segment.
func (s *Segment) AppendTerms(dst []index.Point) []index.Point {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append(dst, s.terms...)
}

func (s *Segment) termsUpTo(raftIndex uint64) int {
	return sort.Search(len(s.terms), func(i int) bool { return s.terms[i].Index > raftIndex })
}

// Entry is a frame, and the Raft term and index to store it under.
type Entry struct {
	Term, Index uint64
	Frame       batch.Frame
}

// Header returns the header that the entry has on disk.
func (e Entry) Header() batch.Header {
	h := e.Frame.Header()
	h.Term, h.Index = e.Term, e.Index
	return h
}

// Append writes n entries that follow on from End, and then makes them visible to readers. entry(i) returns each of
// them.
func (s *Segment) Append(n int, entry func(i int) Entry) error {
	w := newWriter(s.file, s.End().Pos)
	for i := range n {
		e := entry(i)
		w.frame(e.Header(), e.Frame.Payload())
	}
	if err := w.finish(); err != nil {
		return err
	}
	for i := range n {
		s.advance(entry(i).Header())
	}
	return nil
}

// advance moves the end past a frame that is in the file.
func (s *Segment) advance(h batch.Header) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.end.After(h)
	if next.Term != s.end.Term {
		s.terms = append(s.terms, next.Point)
	}
	if index.Due(s.index.Last(), next) {
		s.index.Add(next)
	}
	s.end = next
}

// Sync makes the frames appended so far durable.
func (s *Segment) Sync() error { return s.file.Sync() }

// Checkpoint writes out the index's pending cursors, if there are enough to be worth it. durable is the Raft index up
// to which the log is synced, and later cursors stay in memory.
func (s *Segment) Checkpoint(durable uint64) error {
	if !s.index.Backlogged(s.End().Pos) {
		return nil
	}
	return s.index.Flush(durable)
}

// SyncIndex flushes and syncs enough of the index that Load will scan less than index.Interval bytes of the segment.
// durable is the Raft index up to which the log is synced.
func (s *Segment) SyncIndex(durable uint64) error {
	if s.index.Behind(s.End().Pos) {
		if err := s.index.Flush(durable); err != nil {
			return err
		}
	}
	return s.index.Sync()
}

// Sealed reports whether Seal has been called.
func (s *Segment) Sealed() bool { return s.sealed }

// Seal makes a durable segment read-only, and flushes its index with a last cursor at the segment's end. Load then need
// not scan the segment, and the index keeps no cursors in memory.
func (s *Segment) Seal() error {
	end := s.End()
	if s.index.Last() != end {
		s.index.Add(end)
	}
	if err := s.index.Flush(end.Index); err != nil {
		return err
	}
	s.sealed = true
	if s.readOnly {
		return nil
	}
	s.readOnly = true
	s.file.SetMode(vfs.ReadOnly)
	return s.cache.FS().SetReadOnly(s.Name(), true)
}

// Unseal makes the segment writable again.
func (s *Segment) Unseal() error {
	s.sealed = false
	if !s.readOnly {
		return nil
	}
	if err := errors.Join(s.file.Close(), s.cache.FS().SetReadOnly(s.Name(), false)); err != nil {
		return err
	}
	s.file, s.readOnly = s.cache.File(s.Name(), vfs.ReadWrite), false
	return nil
}

// Cut durably drops everything after c from an unsealed segment.
func (s *Segment) Cut(c index.Cursor) error {
	// The index goes first, so that it never describes bytes that are gone.
	err := s.noteIndexDamage(s.index.Cut(c.Pos))
	if errors.Is(err, index.ErrDamaged) {
		if err = s.RebuildIndex(c.Index); err == nil {
			err = s.index.Cut(c.Pos)
		}
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.end, s.terms = c, s.terms[:s.termsUpTo(c.Index)]
	s.mu.Unlock()
	return s.TruncateToEnd()
}

// TruncateToEnd durably drops any bytes past End from an unsealed segment's file.
func (s *Segment) TruncateToEnd() error {
	if err := s.file.Truncate(s.End().Pos); err != nil {
		return err
	}
	return s.file.Sync()
}

// Close releases the files without syncing them.
func (s *Segment) Close() error { return errors.Join(s.file.Close(), s.index.Close()) }
