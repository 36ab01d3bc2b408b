package partitions

import (
	"errors"
	"fmt"
	"slices"

	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/meta"
	"github.com/arusmq/arus/partitions/internal/segment"
)

// Truncate durably drops the entries from a Raft index on. It returns ErrTrimmed
// if that would reach before TailStart.
func (l *Log) Truncate(raftIndex uint64) error {
	var cut segment.Found
	err := l.read(func(all segments) (err error) {
		if raftIndex <= l.TailStart().Index {
			return ErrTrimmed
		}
		if raftIndex <= all.active().End().Index {
			cut, err = all.fromEntry(raftIndex)[0].FindEntry(raftIndex)
		}
		return err
	})
	if err != nil || raftIndex > l.End().Index {
		return err
	}
	// Pending Sync calls expect these entries to become durable, so the log is flushed first. Those calls then have
	// nothing to add to the journal.
	if err := l.lockAndFlush(); err != nil {
		return err
	}
	if err := l.store.journal.Forget(l.folder); err != nil {
		return l.failOn(err)
	}
	defer l.lockAll()()
	if err := l.writable(); err != nil {
		return err
	}
	if err := meta.SetDirty(l.store.fs, l.dir); err != nil {
		return l.failOn(err)
	}
	if err := l.cutAt(cut.At); err != nil {
		return l.failOn(err)
	}
	return l.failOn(meta.ClearDirty(l.store.fs, l.dir))
}

// cutAt drops what follows c. A crash at any step leaves a whole prefix of the log.
func (l *Log) cutAt(c index.Cursor) error {
	if err := l.mark.Set(c.Point); err != nil {
		return err
	}
	l.durable = c.Point

	all := l.snapshot()
	dropped := all.fromEntry(c.Index + 1)[1:]
	kept := slices.Clip(all[:len(all)-len(dropped)])
	l.setSegments(kept)
	l.persisted = position{kept.active(), c}
	if err := dropped.close(); err != nil {
		return err
	}
	for _, s := range slices.Backward(dropped) {
		if err := segment.Remove(l.store.fs, l.dir, s.Start().Offset); err != nil {
			return err
		}
		if err := l.store.fs.SyncDir(l.dir); err != nil {
			return err
		}
	}
	if err := kept.active().Unseal(); err != nil {
		return err
	}
	return kept.active().Cut(c)
}

func (l *Log) setSegments(ss segments) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments = ss
}

// Expired returns the offset below which retention may drop whole segments, or
// Start().Offset. A segment has expired if its last record is older than
// beforeMs, or if newer segments alone hold keepBytes (0 means no limit).
func (l *Log) Expired(beforeMs, keepBytes int64) int64 {
	all := l.snapshot()
	offset, newer := all[0].Start().Offset, all.size()
	for _, s := range all {
		end := s.End()
		newer -= end.Pos
		surplus := keepBytes > 0 && newer >= keepBytes
		if end.LastRecord >= beforeMs && !surplus {
			break
		}
		offset = end.Offset
	}
	return offset
}

// Trim deletes the segments whose records are all below offset and whose entries
// are all at or below maxIndex. If all of the active segment's records are below
// offset, it is rolled first, so that this or a later Trim can delete it.
func (l *Log) Trim(offset int64, maxIndex uint64) error {
	l.reshaping.Lock()
	defer l.reshaping.Unlock()
	l.writing.Lock()
	defer l.writing.Unlock()
	if err := l.writable(); err != nil {
		return err
	}
	active := l.snapshot().active()
	if end := active.End().Offset; end <= offset && end > active.Start().Offset {
		if err := l.roll(); err != nil {
			return l.failOn(err)
		}
	}
	all := l.snapshot()
	kept := all.from(func(end index.Cursor) bool { return end.Offset > offset || end.Index > maxIndex })
	dropped := all[:len(all)-len(kept)]
	if len(dropped) == 0 {
		return nil
	}
	if err := l.moveStart(kept); err != nil {
		return err
	}
	err := dropped.close()
	for _, s := range dropped {
		err = errors.Join(err, segment.Remove(l.store.fs, l.dir, s.Start().Offset))
	}
	// Recovery would repeat the removals. But without this sync, a power cut could leave erased data on the disk until then.
	if err = errors.Join(err, l.store.fs.SyncDir(l.dir)); err != nil {
		return fmt.Errorf("delete expired segments: %w", err)
	}
	return nil
}

// moveStart durably moves the log's start to the first segment of kept. It waits for reads in progress, which might be
// using the earlier segments.
func (l *Log) moveStart(kept segments) error {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	if err := l.flush(); err != nil {
		return err
	}
	if err := meta.WriteStart(l.store.fs, l.dir, meta.Record{Point: kept[0].Start(), TopicID: l.id.TopicID}); err != nil {
		return l.failOn(err)
	}
	l.reading.Lock()
	defer l.reading.Unlock()
	l.setSegments(slices.Clone(kept))
	return nil
}
