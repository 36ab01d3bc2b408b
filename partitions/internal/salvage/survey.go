// Package salvage reads a log that no broker has open, finds what is lost from it, and repairs it. It also finishes a
// repair that a crash interrupted. Of this module it calls only batch, index, meta, segment and vfs.
package salvage

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/meta"
	"github.com/arusmq/arus/partitions/internal/segment"
)

// Survey is the result of reading every byte of a log.
type Survey struct {
	Dir                 string
	Start, End          index.Point // End is as it will be after the repair
	StartLost, MarkLost bool
	Segments            []*Segment
	Holes               [][2]int64 // offsets [from, to) whose records earlier repairs dropped
	TornBytes           int64      // past the durable mark, for recovery to cut
	Removed             int64      // offsets whose records compaction or erasure has removed
	// HistoryLost means that the history file is damaged, or that sparse frames come after the point that it gives.
	HistoryLost bool

	historyEnd index.Point // as it will be after the repair
	durable    index.Point // the furthest point that the mark, an index or the journal proves durable
}

// Segment is one .log file.
type Segment struct {
	Base, Next       int64 // offsets
	Size             int64
	Entries, Records int64 // intact ones
	Missing          bool
	IndexIntact      bool
	Gaps             []*Gap

	source      string               // the file to read: the .log, or the copy that is about to replace it
	replacement *segment.Replacement // set if source is that of an interrupted rewrite
}

// Gap is a run of damaged bytes where the entries between From and To should be. Its Size is 0 if the bytes are
// missing.
type Gap struct {
	Pos, Size int64
	From, To  index.Point
	Cause     error
}

// Damaged reports whether there is anything to repair.
func (s *Survey) Damaged() bool {
	return s.StartLost || s.MarkLost || s.HistoryLost || slices.ContainsFunc(s.Segments, func(seg *Segment) bool { return len(seg.Gaps) > 0 })
}

// Read surveys the log in dir and changes nothing. The log is known to be durable at least as far as floor. Read calls
// progress with the number of bytes read since the last call, and stops if progress returns an error.
func Read(fsys vfs.FS, dir string, floor index.Point, progress func(bytes int64) error) (*Survey, error) {
	r := &reader{Survey: &Survey{Dir: dir, durable: floor}, fs: fsys, progress: progress}
	files, err := r.readBounds()
	if err != nil {
		return nil, err
	}
	r.at = r.Start
	for i, seg := range files {
		next := int64(-1)
		if i+1 < len(files) {
			next = files[i+1].Base
		}
		if err := r.readSegment(seg, next); err != nil {
			return nil, err
		}
	}
	return r.Survey, r.finish()
}

// Size returns about how many bytes Read will go through.
func Size(fsys vfs.FS, dir string) (n int64) {
	files, _ := listSegments(fsys, dir) // Read reports errors
	for _, seg := range files {
		info, _ := fsys.Stat(seg.source)
		n += info.Size
	}
	return n
}

func listSegments(fsys vfs.FS, dir string) ([]*Segment, error) {
	names, err := fsys.List(dir)
	repaired, replacements := segment.Bases(names, repairedSuffix), segment.Replacements(names)
	bases := slices.Concat(segment.Bases(names, segment.LogSuffix), repaired)
	slices.Sort(bases)
	var files []*Segment
	for _, base := range slices.Compact(bases) {
		suffix := segment.LogSuffix
		if slices.Contains(repaired, base) {
			suffix = repairedSuffix
		}
		seg := &Segment{Base: base, Next: base, source: segment.Stem(dir, base) + suffix}
		if i := slices.IndexFunc(replacements, func(r segment.Replacement) bool { return r.Covers(base) }); i >= 0 {
			if base != replacements[i].Base {
				continue
			}
			seg.source, seg.replacement = replacements[i].Name(dir), &replacements[i]
		}
		files = append(files, seg)
	}
	return files, err
}

// readBounds finds the start and the durable point, and returns the segments from the start on.
func (r *reader) readBounds() ([]*Segment, error) {
	mark, err := meta.ReadMark(r.fs, r.Dir)
	r.MarkLost = errors.Is(err, meta.ErrUnreadable)
	if err != nil && !r.MarkLost {
		return nil, err
	}
	start, err := meta.ReadStart(r.fs, r.Dir)
	r.StartLost = errors.Is(err, meta.ErrUnreadable)
	if err != nil && !r.StartLost {
		return nil, err
	}
	if err := r.readHistoryEnd(); err != nil {
		return nil, err
	}
	files, err := listSegments(r.fs, r.Dir)
	if err != nil {
		return nil, err
	}
	r.Start = start.Point
	if r.StartLost {
		if r.Start, err = r.inferStart(files, mark.Point); err != nil {
			return nil, err
		}
	}
	files = slices.DeleteFunc(files, func(seg *Segment) bool { return seg.Base < r.Start.Offset })

	r.durable = furthest(furthest(r.Start, mark.Point), furthest(r.historyEnd, r.durable))
	for _, seg := range slices.Backward(files) {
		if cursors, _ := r.readIndex(seg); len(cursors) > 0 {
			r.durable = furthest(r.durable, cursors[len(cursors)-1].Point)
			break
		}
	}
	return files, nil
}

func (r *reader) readHistoryEnd() error {
	if _, err := r.fs.Stat(filepath.Join(r.Dir, meta.HistoryFile)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	end, err := meta.ReadHistoryEnd(r.fs, r.Dir)
	r.historyEnd, r.HistoryLost = end.Point, errors.Is(err, meta.ErrUnreadable)
	if r.HistoryLost {
		return nil
	}
	return err
}

func furthest(a, b index.Point) index.Point {
	if b.Index > a.Index {
		return b
	}
	return a
}

// inferStart works out a lost start from the beginning of the first segment.
func (r *reader) inferStart(files []*Segment, mark index.Point) (index.Point, error) {
	if len(files) > 0 {
		first := files[0]
		if cursors, _ := r.readIndex(first); len(cursors) > 0 && cursors[0].Pos == 0 {
			return cursors[0].Point, nil
		}
		w, closer, err := r.open(first)
		if err != nil {
			return index.Point{}, err
		}
		defer closer.Close()
		if h, err := w.Header(0); err == nil {
			return pointBefore(h, first.Base), nil
		}
		if w.Size == 0 && !r.MarkLost && mark.Offset == first.Base {
			return mark, nil
		}
	}
	return index.Point{}, fmt.Errorf("%s has lost both its %s file and the top of its first segment; restore it from a backup, or move that segment away and try again",
		r.Dir, meta.StartFile)
}

func (r *reader) readIndex(seg *Segment) (cursors []index.Cursor, intact bool) {
	stem := segment.Stem(r.Dir, seg.Base)
	if seg.source != stem+segment.LogSuffix {
		return nil, false
	}
	return index.Salvage(r.fs, stem, seg.Base)
}
