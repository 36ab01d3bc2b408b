package partitions

import (
	"fmt"

	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/journal"
	"github.com/arusmq/arus/partitions/internal/segment"
	"github.com/arusmq/arus/partitions/internal/syncer"
)

// A place lies between two frames of a segment.
type place struct {
	segment *segment.Segment
	index.Cursor
}

// lightLogs are those of a round that the journal could take, each with its piece.
// Their flushing locks are held, so that none is cut before the journal knows of it.
type lightLogs struct {
	logs   []*Log
	pieces []journal.Piece
}

// sortRound tells light logs from those that have nothing new and those that need their own fsync.
func sortRound(round syncer.Round[*Log]) (light lightLogs, done, heavy []*Log) {
	for l := range round {
		if !l.flushing.TryLock() { // Waiting while holding the others' locks would hold them all up.
			heavy = append(heavy, l)
			continue
		}
		active := l.snapshot().active()
		fresh := segment.Range{From: l.secured.Cursor, To: active.End()}
		switch {
		case l.writable() != nil, active != l.secured.segment, fresh.Size() > journal.MaxPiece:
			heavy = append(heavy, l)
		case fresh.Size() == 0:
			done = append(done, l)
		default:
			light.logs = append(light.logs, l)
			light.pieces = append(light.pieces, journal.Piece{Folder: l.folder, Segment: active, Range: fresh, CatchUp: l.catchUp})
			continue
		}
		l.flushing.Unlock()
	}
	return light, done, heavy
}

// write offers the pieces to the journal, and unlocks the logs.
func (light lightLogs) write(j *journal.Journal) (written, refused []*Log) {
	n := j.Write(light.pieces)
	for i, l := range light.logs {
		if i < n {
			l.secured.Cursor = light.pieces[i].Range.To
		}
		l.flushing.Unlock()
	}
	return light.logs[:n], light.logs[n:]
}

// inJournal reports whether some entries are durable only there. The caller holds l.flushing.
func (l *Log) inJournal() bool { return l.secured.Index > l.durable.Index }

// catchUp syncs the entries that are durable only in the journal. It holds no lock
// meanwhile, so later ones go on being acknowledged. A truncation waits for it in Forget.
func (l *Log) catchUp() error {
	l.flushing.Lock()
	to, behind := l.secured, l.inJournal()
	l.flushing.Unlock()
	if !behind {
		return nil
	}
	err := to.segment.Sync()

	l.flushing.Lock()
	defer l.flushing.Unlock()
	if l.durable.Index >= to.Index { // A flush has overtaken it, and the segment may be gone.
		return nil
	}
	if err != nil || l.writable() != nil {
		return l.failOn(err)
	}
	// The entries are safe whatever becomes of the mark and the index, so only this log hears of their errors.
	if l.failOn(l.advanceMark(to.Point)) == nil {
		_ = l.failOn(to.segment.Checkpoint(to.Index))
	}
	return nil
}

// replayJournal comes before any log is loaded, since their tails may be nowhere else.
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
