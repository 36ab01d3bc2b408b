package partitions

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/meta"
	"github.com/arusmq/arus/partitions/internal/salvage"
	"github.com/arusmq/arus/partitions/internal/segment"
)

// recovery follows a log's chain of frames from its start until that breaks, and
// then judges the break by the durable mark:
//
//	no break, and the mark is reached   the log is whole
//	a break at or past the mark         a torn tail: cut it
//	a break or the end before the mark  damage: refuse the log
//	a break, and no mark to judge by    damage: refuse the log
type recovery struct {
	*Log
	fs       vfs.FS
	start    meta.Record
	markLost bool

	end   index.Point     // of the chain
	flaw  *segment.Damage // why the chain ends there, if more follows
	later []int64         // the segments past the break
}

func recoverLog(s *Store, id ID, dir string) (*Log, error) {
	l := &Log{store: s, id: id, dir: dir, mark: meta.OpenMark(s.cache, dir, id.TopicID), rollBytes: defaultSegmentBytes}
	r := &recovery{Log: l, fs: s.fs}
	for _, step := range []func() error{r.readBounds, r.tidy, r.follow, r.judge, r.cutTail, r.resume} {
		if err := step(); err != nil {
			return nil, errors.Join(err, l.close(false))
		}
	}
	return l, nil
}

func (r *recovery) readBounds() error {
	mark, err := meta.ReadMark(r.fs, r.dir)
	if r.markLost = errors.Is(err, meta.ErrUnreadable); err != nil && !r.markLost {
		return err
	}
	r.start, err = meta.ReadStart(r.fs, r.dir)
	if errors.Is(err, meta.ErrUnreadable) {
		return &segment.Damage{File: filepath.Join(r.dir, meta.StartFile), To: mark.Offset, Err: err}
	}
	r.end, r.durable = r.start.Point, r.start.Point
	if mark.Index > r.start.Index {
		r.durable = mark.Point
	}
	return err
}

// tidy finishes what a crash interrupted, and lists the log's segments.
func (r *recovery) tidy() error {
	if err := salvage.Resume(r.fs, r.dir); err != nil {
		return err
	}
	names, err := r.fs.List(r.dir)
	if err != nil {
		return err
	}
	bases := segment.Bases(names, segment.LogSuffix)
	trimmed, _ := slices.BinarySearch(bases, r.start.Offset)
	r.later = bases[trimmed:]
	return r.remove(append(segment.Strays(names), bases[:trimmed]...))
}

func (r *recovery) remove(bases []int64) error {
	if len(bases) == 0 {
		return nil
	}
	for _, base := range bases {
		if err := segment.Remove(r.fs, r.dir, base); err != nil {
			return err
		}
	}
	return r.fs.SyncDir(r.dir)
}

// follow loads segments for as long as each continues the one before.
func (r *recovery) follow() error {
	for len(r.later) > 0 && r.later[0] == r.end.Offset && r.flaw == nil {
		// Sealing as it goes keeps at most one rebuilt index in memory.
		if len(r.segments) > 0 && r.end.Index <= r.durable.Index {
			if err := r.segments.active().Seal(); err != nil {
				return err
			}
		}
		s, flaw, err := segment.Load(r.store.cache, r.dir, r.end, r.durable.Index)
		if err != nil {
			return err
		}
		r.segments = append(r.segments, s)
		r.end, r.flaw, r.later = s.End().Point, flaw, r.later[1:]
	}
	if r.flaw == nil && (len(r.later) > 0 || len(r.segments) == 0) {
		r.flaw = &segment.Damage{File: segment.Stem(r.dir, r.end.Offset) + segment.LogSuffix, Err: segment.ErrMissing}
	}
	return nil
}

func (r *recovery) judge() error {
	if r.end.Index >= r.durable.Index && (r.flaw == nil || !r.markLost) {
		return nil
	}
	d := r.flaw
	if d == nil {
		last := r.segments.active()
		d = &segment.Damage{File: last.Name(), Pos: last.End().Pos, Err: segment.ErrEndsEarly}
	}
	d.From, d.To = r.end.Offset, r.durable.Offset
	if len(r.later) > 0 {
		d.To = r.later[0]
	}
	return d
}

func (r *recovery) cutTail() error {
	if r.flaw != nil {
		r.store.logger.Info("cutting a write that a crash left unfinished; it was never acknowledged",
			"file", r.flaw.File, "byte", r.flaw.Pos, "offset", r.end.Offset)
	}
	if err := r.remove(r.later); err != nil {
		return err
	}
	if len(r.segments) == 0 {
		s, err := segment.Create(r.store.cache, r.dir, r.end)
		if err != nil {
			return err
		}
		r.segments, r.newFiles = segments{s}, true
	}
	if err := r.segments.active().Unseal(); err != nil {
		return err
	}
	return r.segments.active().Settle()
}

// resume restores the small files and makes all that was recovered durable.
func (r *recovery) resume() error {
	if r.markLost {
		r.store.logger.Warn("the durable mark was missing or damaged; the log is intact as far as it goes", "dir", r.dir, "offset", r.end.Offset)
		if err := r.mark.Set(r.durable); err != nil {
			return err
		}
	}
	if r.start.TopicID != r.id.TopicID { // a repair could not tell it
		if err := meta.WriteStart(r.fs, r.dir, meta.Record{Point: r.start.Point, TopicID: r.id.TopicID}); err != nil {
			return err
		}
	}
	return r.flush()
}
