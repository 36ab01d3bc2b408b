package partitions

import (
	"context"
	"errors"
	"slices"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/meta"
	"github.com/arusmq/arus/partitions/internal/segment"
)

const (
	// rewriteReadBytes is how much of a segment a rewrite reads at a time, unless one frame is larger.
	rewriteReadBytes = 1 << 20
	// maxMerged bounds the segments that one swap deletes, since reads of the log wait for it.
	maxMerged = 16
)

// A Rewrite says which records to remove from a log.
type Rewrite struct {
	// Unwanted chooses among the records from the offset From up to Below, all of which must be committed. It may be called
	// more than once for a record.
	From, Below int64
	Unwanted    func(batch.Item) bool
	// Hide, if set, is given each run of frames that is read. It returns the run without some more records, and may
	// overwrite it. Those records may be past Below.
	Hide func(run []byte) ([]byte, error)
	// Merge also joins small segments.
	Merge bool
	// Allow is called before a segment is rewritten, with the Raft index of its last entry. It must not return nil until
	// Raft will never need the entries up to that one again.
	Allow func(ctx context.Context, raftIndex uint64) error
	// Progress is told of the work as it is done. It may wait, to slow the rewrite down.
	Progress func(ctx context.Context, work Work)
}

// Work counts what a rewrite has done.
type Work struct {
	ReadBytes, WrittenBytes, RemovedRecords int64
}

// Rewrite removes records, and changes no offset. It replaces only the segments that have such records, or that it merges,
// and they become history. Each replacement is atomic under a power cut. After an error, some of them may have been made.
//
// A log may have one Rewrite at a time, and serves all other calls meanwhile.
func (l *Log) Rewrite(ctx context.Context, r Rewrite) error {
	w := &rewriter{Rewrite: r, log: l}
	for next := r.From; next < r.Below; {
		s := l.snapshot().from(func(end index.Cursor) bool { return end.Offset > next })[0]
		if s.End().Offset <= next || s.Start().Offset >= r.Below {
			return nil
		}
		end, err := w.rewriteFrom(ctx, s)
		switch {
		case err == nil:
			next = end
		case !errors.Is(err, errSegmentGone): // After a trim or a truncation, the loop tries what is left.
			return err
		}
	}
	return nil
}

// A rewriter is a Rewrite that is under way.
type rewriter struct {
	Rewrite
	log     *Log
	buf     []byte
	remover batch.Remover
	clean   *segment.Segment // the latest segment that was found to have no unwanted record
	// unjournaled is an offset before which the journal is known to have no piece of the log.
	unjournaled int64
}

func (w *rewriter) unwanted(item batch.Item) bool {
	return w.From <= item.Offset && item.Offset < w.Below && w.Unwanted(item)
}

// rewriteFrom replaces s, and any segments after it that are merged with it, if that is needed. It returns the offset to go on from.
func (w *rewriter) rewriteFrom(ctx context.Context, s *segment.Segment) (next int64, err error) {
	next = s.End().Offset
	dirty, err := w.hasUnwanted(ctx, s)
	if err != nil {
		return 0, err
	}
	if !dirty {
		if !w.isSmall(s) {
			return next, nil
		}
		if following, err := w.nextToMerge(ctx, segments{s}, s.End().Pos); following == nil {
			return next, err
		}
	}
	admit := func(bytes int) error { return w.log.store.CheckSpace(DeadLetter, bytes) }
	draft := segment.NewDraft(w.log.store.cache, w.log.dir, s.Start(), admit)
	defer func() { err = errors.Join(err, draft.Discard()) }()
	var old segments
	for s != nil {
		if err := w.copyWanted(ctx, s, draft); err != nil {
			return 0, err
		}
		old = append(old, s)
		s, err = w.nextToMerge(ctx, old, draft.End().Pos)
		if err != nil {
			return 0, err
		}
	}
	if err := draft.Finish(); err != nil {
		return 0, err
	}
	return draft.End().Offset, w.log.swap(old, draft)
}

func (w *rewriter) isSmall(s *segment.Segment) bool {
	maxBytes, _ := w.log.rollLimits()
	return s.End().Pos < maxBytes/4
}

// nextToMerge returns the segment after old if it should join their replacement, which has size bytes so far. Otherwise it
// returns nil.
func (w *rewriter) nextToMerge(ctx context.Context, old segments, size int64) (*segment.Segment, error) {
	all := w.log.snapshot()
	maxBytes, maxAge := w.log.rollLimits()
	i := slices.Index(all, old.active()) + 1
	if !w.Merge || i == 0 || i >= len(all)-1 || len(old) == maxMerged || size >= maxBytes/2 {
		return nil, nil
	}
	s := all[i]
	// Retention deletes whole segments, so a merged one must not span more time than any other may.
	tooLong := maxAge > 0 && s.End().Time-old[0].End().FirstRecord >= maxAge.Milliseconds()
	if s.Start().Offset >= w.Below || tooLong {
		return nil, nil
	}
	if w.isSmall(s) {
		return s, nil
	}
	if dirty, err := w.hasUnwanted(ctx, s); !dirty {
		return nil, err
	}
	return s, nil
}

// hasUnwanted reads s as far as its first unwanted record, and reports whether it has one.
func (w *rewriter) hasUnwanted(ctx context.Context, s *segment.Segment) (bool, error) {
	if s == w.clean {
		return false, nil
	}
	var plain []byte
	for at := index.Begin(s.Start()); at.Offset < min(w.Below, s.End().Offset); {
		if hidden, err := w.read(ctx, s, &at); hidden || err != nil {
			return hidden, err
		}
		for f := range batch.Frames(w.buf) {
			records, err := f.PlainIn(&plain)
			if err != nil {
				return false, err
			}
			for item := range f.Items(records) {
				if w.unwanted(item) {
					return true, nil
				}
			}
		}
	}
	w.clean = s
	return false, nil
}

// read fills w.buf with the next frames of s, and moves the cursor past them. It reports whether Hide has replaced any.
func (w *rewriter) read(ctx context.Context, s *segment.Segment, at *index.Cursor) (hidden bool, err error) {
	if err := context.Cause(ctx); err != nil {
		return false, err
	}
	w.buf, *at, err = w.log.readSegment(w.buf[:0], s, *at, rewriteReadBytes)
	size := len(w.buf)
	w.Progress(ctx, Work{ReadBytes: int64(size)})
	if err == nil && w.Hide != nil {
		w.buf, err = w.Hide(w.buf)
	}
	return len(w.buf) < size, err
}

// copyWanted adds s to a draft, without its unwanted records.
func (w *rewriter) copyWanted(ctx context.Context, s *segment.Segment, draft *segment.Draft) error {
	if err := w.freeze(ctx, s); err != nil {
		return err
	}
	for at := index.Begin(s.Start()); at.Pos < s.End().Pos; {
		if _, err := w.read(ctx, s, &at); err != nil {
			return err
		}
		var work Work
		for f := range batch.Frames(w.buf) {
			rest, removed, err := w.remover.Remove(f, w.unwanted)
			switch {
			case err != nil:
			case rest == nil:
				err = draft.Drop(f.Header())
			default:
				err = draft.Add(rest)
			}
			if err != nil {
				return err
			}
			work.WrittenBytes += int64(len(rest))
			work.RemovedRecords += int64(removed)
		}
		w.Progress(ctx, work)
	}
	return nil
}

// freeze makes sure that nothing will write to s again: no append, no truncation and no replay of the journal.
func (w *rewriter) freeze(ctx context.Context, s *segment.Segment) error {
	l := w.log
	if err := l.rollIfActive(s); err != nil {
		return err
	}
	end := s.End()
	if err := w.Allow(ctx, end.Index); err != nil {
		return err
	}
	all := l.snapshot()
	if s == all.active() || s.End() != end { // Its last entries were not committed, and have been truncated.
		return errSegmentGone
	}
	if end.Offset <= w.unjournaled {
		return nil
	}
	if err := l.lockAndFlush(); err != nil {
		return err
	}
	if err := l.store.journal.ForgetEarlier(l.folder); err != nil {
		return err
	}
	// A segment that a committed record follows is never written again, so one such call is enough for all of them.
	for _, sealed := range all[:len(all)-1] {
		if sealed.End().Offset < w.Below {
			w.unjournaled = sealed.End().Offset
		}
	}
	return nil
}

func (l *Log) rollIfActive(s *segment.Segment) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	if err := l.writable(); err != nil || l.snapshot().active() != s {
		return err
	}
	return l.failOn(l.roll())
}

// swap puts a finished draft in the place of the segments that it was made from.
func (l *Log) swap(old segments, draft *segment.Draft) error {
	l.reshaping.Lock()
	defer l.reshaping.Unlock()
	if err := l.writable(); err != nil {
		return err
	}
	first := slices.Index(l.snapshot(), old[0])
	if first < 0 {
		return errSegmentGone
	}
	if err := l.extendHistory(draft.End().Point); err != nil {
		return err
	}
	if err := draft.Commit(); err != nil {
		return l.failOn(err)
	}
	l.reading.Lock()
	defer l.reading.Unlock()
	if err := old.close(); err != nil {
		return l.failOn(err)
	}
	replacement, err := draft.Install()
	if err != nil {
		return l.failOn(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments = slices.Concat(l.segments[:first], segments{replacement}, l.segments[first+len(old):])
	return nil
}

// extendHistory durably moves the start of the tail up to end, unless it is there already. The caller holds l.reshaping.
func (l *Log) extendHistory(end index.Point) error {
	if end.Index <= l.TailStart().Index {
		return nil
	}
	if err := meta.WriteHistoryEnd(l.store.fs, l.dir, meta.Record{Point: end, TopicID: l.id.TopicID}); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.historyEnd = end
	return nil
}
