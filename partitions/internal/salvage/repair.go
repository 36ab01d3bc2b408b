package salvage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/meta"
	"github.com/arusmq/arus/partitions/internal/segment"
)

// repairedSuffix names a complete, repaired copy of a segment that is about to replace it.
const repairedSuffix = ".mended"

// Repair replaces every gap with empty frames, and returns the side file that now holds each gap's bytes. Each segment
// changes atomically, so after a crash another Read and Repair finish the work.
func (s *Survey) Repair(fsys vfs.FS, topicID string) (saved map[*Gap]string, err error) {
	if err := meta.SetDirty(fsys, s.Dir); err != nil {
		return nil, err
	}
	if err := s.finishRewrites(fsys); err != nil {
		return nil, err
	}
	if s.HistoryLost {
		if err := meta.WriteHistoryEnd(fsys, s.Dir, meta.Record{Point: s.historyEnd, TopicID: topicID}); err != nil {
			return nil, err
		}
	}
	if s.StartLost {
		if err := meta.WriteStart(fsys, s.Dir, meta.Record{Point: s.Start, TopicID: topicID}); err != nil {
			return nil, err
		}
	}
	// The durable mark is written before the segments are repaired. The indexes might prove more to be durable than the
	// old mark does, and the repair deletes them. A lost mark is the exception and is written last: otherwise, after a
	// crash, the damage could be mistaken for a torn tail.
	writeMark := func() error { return meta.CreateMark(fsys, s.Dir, meta.Record{Point: s.durable, TopicID: topicID}) }
	if !s.MarkLost {
		if err := writeMark(); err != nil {
			return nil, err
		}
	}
	saved = map[*Gap]string{}
	for _, seg := range s.Segments {
		if len(seg.Gaps) == 0 {
			continue
		}
		if err := seg.repair(fsys, s.Dir, s.historyEnd.Index, saved); err != nil {
			return saved, err
		}
		if err := install(fsys, s.Dir, seg.Base); err != nil {
			return saved, err
		}
	}
	if s.MarkLost {
		return saved, writeMark()
	}
	return saved, nil
}

// finishRewrites installs the replacements that a crash left. Otherwise the next start would put them over repaired segments.
func (s *Survey) finishRewrites(fsys vfs.FS) error {
	for _, seg := range s.Segments {
		if seg.replacement == nil {
			continue
		}
		if err := seg.replacement.Install(fsys, s.Dir); err != nil {
			return err
		}
		seg.source, seg.replacement = segment.Stem(s.Dir, seg.Base)+segment.LogSuffix, nil
	}
	return nil
}

// repair saves the damaged bytes in side files, and then writes the repaired copy. historyEnd is the Raft index of the last
// entry of the log's history.
func (seg *Segment) repair(fsys vfs.FS, dir string, historyEnd uint64, saved map[*Gap]string) error {
	var old vfs.File
	if !seg.Missing {
		var err error
		if old, err = fsys.Open(seg.source, vfs.ReadOnly); err != nil {
			return err
		}
		defer old.Close()
	}
	copyOld := func(w io.Writer, from, to int64) (err error) {
		if to > from {
			_, err = old.CopyTo(w, from, to-from)
		}
		return err
	}
	stem := segment.Stem(dir, seg.Base)
	for _, gap := range seg.Gaps {
		if gap.Size == 0 {
			continue
		}
		name, err := freshName(fsys, fmt.Sprintf("%s.damaged-at-%d", stem, gap.Pos))
		if err == nil {
			err = vfs.Replace(fsys, name, func(w io.Writer) error { return copyOld(w, gap.Pos, gap.Pos+gap.Size) })
		}
		if err != nil {
			return err
		}
		saved[gap] = name
	}
	return vfs.Replace(fsys, stem+repairedSuffix, func(w io.Writer) error {
		var pos int64
		for _, gap := range seg.Gaps {
			if err := errors.Join(copyOld(w, pos, gap.Pos), gap.fill(w, historyEnd)); err != nil {
				return err
			}
			pos = gap.Pos + gap.Size
		}
		return copyOld(w, pos, seg.Size)
	})
}

// fill writes an empty frame for each lost entry of the tail, and one hole for all those of the history. The first frame
// skips over the lost offsets.
func (g *Gap) fill(w io.Writer, historyEnd uint64) error {
	h := batch.Header{BaseOffset: g.To.Offset, Term: g.To.Term, AppendTime: g.To.Time}
	for h.Index = max(g.From.Index+1, min(historyEnd, g.To.Index)); h.Index <= g.To.Index; h.Index++ {
		h.Sparse = h.Index <= historyEnd
		if _, err := w.Write(batch.NewControl(h, nil)); err != nil {
			return err
		}
	}
	return nil
}

// freshName adds a number to name if an earlier repair has taken it.
func freshName(fsys vfs.FS, name string) (string, error) {
	for try, n := name, 2; ; try, n = fmt.Sprintf("%s.%d", name, n), n+1 {
		if _, err := fsys.Stat(try); errors.Is(err, fs.ErrNotExist) {
			return try, nil
		} else if err != nil {
			return "", err
		}
	}
}

// install replaces a segment with its repaired copy.
func install(fsys vfs.FS, dir string, base int64) error {
	return segment.ReplaceFile(fsys, dir, base, segment.Stem(dir, base)+repairedSuffix)
}

// Interrupted reports whether the names in a log's folder show that a crash left work half done.
func Interrupted(names []string) bool {
	return len(segment.Replacements(names)) > 0 || slices.ContainsFunc(names, func(name string) bool {
		return name == meta.DirtyFile || strings.HasSuffix(name, vfs.TempSuffix) || strings.HasSuffix(name, repairedSuffix)
	})
}

// Resume syncs a log's folder, installs complete repaired and rewritten segments, and deletes unfinished files. It leaves
// the dirty flag set.
func Resume(fsys vfs.FS, dir string) error {
	if err := meta.SetDirty(fsys, dir); err != nil {
		return err
	}
	if err := fsys.SyncDir(dir); err != nil {
		return err
	}
	names, err := fsys.List(dir)
	for _, name := range names {
		if strings.HasSuffix(name, vfs.TempSuffix) {
			err = errors.Join(err, fsys.Remove(filepath.Join(dir, name)))
		}
	}
	for _, base := range segment.Bases(names, repairedSuffix) {
		err = errors.Join(err, install(fsys, dir, base))
	}
	for _, r := range segment.Replacements(names) {
		err = errors.Join(err, r.Install(fsys, dir))
	}
	return err
}
