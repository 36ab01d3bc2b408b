package partitions

import (
	"fmt"

	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/journal"
	"github.com/arusmq/arus/partitions/internal/segment"
	"github.com/arusmq/arus/partitions/internal/syncer"
)

// A position is a point between two frames of a segment.
type position struct {
	segment *segment.Segment
	index.Cursor
}

// journalLogs are the logs in one round of syncs whose unsynced bytes are few enough for the journal. pieces[i] is
// those bytes of logs[i]. Their flushing locks are held, so that none is truncated before the journal knows of its
// piece.
type journalLogs struct {
	logs   []*Log
	pieces []journal.Piece
}

// classifyRound sorts a round's logs into three kinds: those that can share an fsync of the journal, those that have
// nothing new to sync, and those that need an fsync of their own.
func classifyRound(round syncer.Round[*Log]) (shared journalLogs, done, separate []*Log) {
	for l := range round {
		if !l.flushing.TryLock() { // Waiting here would hold up every log whose lock is already held.
			separate = append(separate, l)
			continue
		}
		active := l.snapshot().active()
		fresh := segment.Range{From: l.persisted.Cursor, To: active.End()}
		switch {
		case l.writable() != nil, active != l.persisted.segment, fresh.Size() > journal.MaxPiece:
			separate = append(separate, l)
		case fresh.Size() == 0:
			done = append(done, l)
		default:
			shared.logs = append(shared.logs, l)
			shared.pieces = append(shared.pieces, journal.Piece{Folder: l.folder, Segment: active, Range: fresh, SyncSegment: l.syncJournaled})
			continue
		}
		l.flushing.Unlock()
	}
	return shared, done, separate
}

// write offers the pieces to the journal, and unlocks the logs.
func (shared journalLogs) write(j *journal.Journal) (written, refused []*Log) {
	n := j.Write(shared.pieces)
	for i, l := range shared.logs {
		if i < n {
			l.persisted.Cursor = shared.pieces[i].Range.To
		}
		l.flushing.Unlock()
	}
	return shared.logs[:n], shared.logs[n:]
}

// inJournal reports whether some entries are durable only in the journal. The caller holds l.flushing.
func (l *Log) inJournal() bool { return l.persisted.Index > l.durable.Index }

// syncJournaled syncs the segment whose entries are durable only in the journal. It holds no lock during the fsync, so
// later entries go on being acknowledged. A truncation waits for this call to end, in Journal.Forget.
func (l *Log) syncJournaled() error {
	l.flushing.Lock()
	to, behind := l.persisted, l.inJournal()
	l.flushing.Unlock()
	if !behind {
		return nil
	}
	err := to.segment.Sync()

	l.flushing.Lock()
	defer l.flushing.Unlock()
	if l.durable.Index >= to.Index { // A flush got further meanwhile, and the segment may be gone.
		return nil
	}
	if err != nil || l.writable() != nil {
		return l.failOn(err)
	}
	// The entries are durable now, even if the mark or the index cannot be written. So such an error fails this log,
	// and is not returned to the journal.
	if l.failOn(l.advanceMark(to.Point)) == nil {
		_ = l.failOn(to.segment.Checkpoint(to.Index))
	}
	return nil
}

// replayJournal must run before any log is loaded, because the last entries of a log may be only in the journal.
func (s *Store) replayJournal() error {
	flaws, err := journal.Replay(s.cache, s.dir)
	if err != nil {
		return fmt.Errorf("replay the journal: %w", err)
	}
	if len(flaws) > 0 {
		return fmt.Errorf("%s is damaged at byte %d (%s), so records that were acknowledged before the crash may be missing; "+
			"have this broker rebuilt from its peers, or if it has none run `arus repair %s`", flaws[0].File, flaws[0].Pos, flaws[0].Cause, s.dir)
	}
	skip, err := plannedSkip(s.fs, s.dir)
	if skip > 0 {
		return fmt.Errorf("a repair of the journal is unfinished; run `arus repair %s --broker-state` again", s.dir)
	}
	return err
}

// WipeJournal deletes the journal's copies of all that was written before the call. They would otherwise outlast records
// that were removed from their logs.
func (s *Store) WipeJournal() error { return s.journal.Wipe() }

// WipeJournalLater has the next call of WipeJournalIfAsked wipe the journal. It is for a caller that cannot wait.
func (s *Store) WipeJournalLater() { s.wipeAsked.Store(true) }

// WipeJournalIfAsked calls WipeJournal if WipeJournalLater has been called since the last time.
func (s *Store) WipeJournalIfAsked() error {
	if !s.wipeAsked.Swap(false) {
		return nil
	}
	return s.WipeJournal()
}
