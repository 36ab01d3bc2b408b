package partitions

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/meta"
	"github.com/arusmq/arus/partitions/internal/salvage"
	"github.com/arusmq/arus/partitions/internal/segment"
)

// recovery follows a log's chain of frames from its start until the chain breaks, and then classifies the break by
// comparing it with the durable mark:
//
//	no break, and the mark is reached   the log is whole
//	a break at or past the mark         a torn tail: cut it
//	a break or the end before the mark  damage: refuse the log
//	a break, and the mark is lost       damage: refuse the log
//
// Most logs are clean, even after a crash, and recovery reads a clean log without rewriting its entries.
type recovery struct {
	*Log
	fs       vfs.FS
	start    meta.Record
	markLost bool
	names    []string // in the folder
	dirty    bool     // the dirty flag is set, and the folder has been synced

	end   index.Point     // of the chain
	flaw  *segment.Damage // why the chain ends there, if more follows
	later []int64         // the segments past the break
}

func recoverLog(s *Store, id ID, dir string) (*Log, error) {
	l := newLog(s, id, dir)
	r := &recovery{Log: l, fs: s.fs}
	for _, step := range []func() error{r.readBounds, r.cleanUp, r.readHistoryEnd, r.loadSegments, r.checkForDamage, r.finish} {
		if err := step(); err != nil {
			return nil, errors.Join(err, l.close(false))
		}
	}
	return l, nil
}

func (r *recovery) readBounds() error {
	start, startErr := meta.ReadStart(r.fs, r.dir)
	stored, err := ID{TopicID: start.TopicID}, startErr
	if startErr != nil {
		stored, err = identify(r.fs, r.dir)
	}
	if err != nil {
		return fmt.Errorf("load %s: %w", r.dir, err)
	}
	if err := r.id.checkOwns(r.dir, stored); err != nil {
		return err
	}
	mark, err := meta.ReadMark(r.fs, r.dir)
	r.markLost = errors.Is(err, meta.ErrUnreadable)
	if err != nil && !r.markLost {
		return err
	}
	if errors.Is(startErr, meta.ErrUnreadable) {
		return &segment.Damage{File: filepath.Join(r.dir, meta.StartFile), To: mark.Offset, Err: startErr}
	}
	r.start, r.end, r.durable = start, start.Point, start.Point
	if mark.Index > start.Index {
		r.durable = mark.Point
	}
	return startErr
}

// cleanUp lists the log's segments, and finishes any change that a crash interrupted.
func (r *recovery) cleanUp() error {
	leftovers, err := r.list()
	if err != nil || len(leftovers) == 0 && !salvage.Interrupted(r.names) {
		return err
	}
	if err := r.setDirty(); err != nil {
		return err
	}
	if leftovers, err = r.list(); err != nil {
		return err
	}
	return r.remove(leftovers)
}

// list fills in names and later from the folder. It returns the base offsets of leftover files: trimmed segments, and
// indexes that have no segment.
func (r *recovery) list() (leftovers []int64, err error) {
	r.names, err = r.fs.List(r.dir)
	bases := segment.Bases(r.names, segment.LogSuffix)
	trimmed, _ := slices.BinarySearch(bases, r.start.Offset)
	r.later = bases[trimmed:]
	return append(segment.OrphanIndexes(r.names), bases[:trimmed]...), err
}

// setDirty sets the folder's dirty flag, and finishes any interrupted repair. It must be called before anything is
// deleted, shortened or replaced.
func (r *recovery) setDirty() error {
	if r.dirty {
		return nil
	}
	r.dirty = true
	return salvage.Resume(r.fs, r.dir)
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

// loadSegments loads segments for as long as each continues the one before.
func (r *recovery) loadSegments() error {
	for len(r.later) > 0 && r.later[0] == r.end.Offset && r.flaw == nil {
		// Each segment is sealed before the next is loaded, so that at most one rebuilt index is in memory.
		if len(r.segments) > 0 && r.end.Index <= r.durable.Index {
			if err := r.segments.active().Seal(); err != nil {
				return err
			}
		}
		s, flaw, err := segment.Load(r.store.cache, r.dir, r.names, r.end, r.durable.Index)
		if err != nil {
			return err
		}
		if r.end.Index == r.historyEnd.Index { // A repair may have changed the term and the time of that entry.
			r.historyEnd = r.end
		}
		r.segments = append(r.segments, s)
		r.end, r.flaw, r.later = s.End().Point, flaw, r.later[1:]
	}
	if r.flaw == nil && (len(r.later) > 0 || len(r.segments) == 0) {
		r.flaw = &segment.Damage{File: segment.Stem(r.dir, r.end.Offset) + segment.LogSuffix, Err: segment.ErrMissing}
	}
	return nil
}

// checkForDamage returns a *segment.Damage unless the log is whole or has only a torn tail.
func (r *recovery) checkForDamage() error {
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

// readHistoryEnd also raises the durable mark to that point. History was synced, so a flaw in it is never a torn tail.
func (r *recovery) readHistoryEnd() error {
	if !slices.Contains(r.names, meta.HistoryFile) {
		return nil
	}
	end, err := meta.ReadHistoryEnd(r.fs, r.dir)
	if errors.Is(err, meta.ErrUnreadable) {
		return &segment.Damage{File: filepath.Join(r.dir, meta.HistoryFile), From: r.start.Offset, Err: err}
	}
	r.historyEnd = end.Point
	if end.Index > r.durable.Index {
		r.durable = end.Point
	}
	return err
}

// finish makes the log writable, and makes all that was recovered durable.
func (r *recovery) finish() error {
	if r.isClean() {
		if err := r.segments.active().Unseal(); err != nil {
			return err
		}
		return r.flush() // at most writes out an index that was rebuilt
	}
	for _, step := range []func() error{r.setDirty, r.cutTail, r.restoreBounds, r.flush} {
		if err := step(); err != nil {
			return err
		}
	}
	return meta.ClearDirty(r.fs, r.dir)
}

// isClean reports whether the log's bytes and its files' names are all known to be durable, so that nothing needs a
// sync. The durable mark proves the bytes before it and the names of the files that hold them. The start file proves
// the name of the first segment. Nothing proves the name of a later segment that is empty.
func (r *recovery) isClean() bool {
	if r.dirty || r.flaw != nil || r.markLost || r.start.TopicID != r.id.TopicID {
		return false
	}
	return r.end == r.durable && (len(r.segments) == 1 || r.segments.active().End().Pos > 0)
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
	return r.segments.active().TruncateToEnd()
}

// restoreBounds rewrites the mark file if it was lost, and the start file if it has lost the topic id.
func (r *recovery) restoreBounds() error {
	if r.markLost {
		r.store.logger.Warn("the durable mark was missing or damaged; the log is intact as far as it goes", "dir", r.dir, "offset", r.end.Offset)
		if err := r.mark.Set(r.durable); err != nil {
			return err
		}
	}
	if r.start.TopicID != r.id.TopicID { // a repair could not recover the topic id
		return meta.WriteStart(r.fs, r.dir, meta.Record{Point: r.start.Point, TopicID: r.id.TopicID})
	}
	return nil
}
