package partitions

import (
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/syncer"
)

// Sync calls done once all that has been appended so far is durable, or with an error if it never can be. It does not
// wait. A log's callbacks run in the order of the calls, on a goroutine that all logs share. They must not block, and
// may call the Log.
func (l *Log) Sync(done func(error)) { l.store.syncer.Sync(l, done) }

// commit makes the logs in one round of the syncer durable, and answers their Sync calls. The logs that have little to
// sync share an fsync of the journal, and each of the others gets its own.
func (s *Store) commit(round syncer.Round[*Log]) {
	began := time.Now()
	answer := func(l *Log, err error) {
		if s.synced != nil {
			s.synced(time.Since(began))
		}
		round.Answer(l, err)
	}
	shared, done, separate := classifyRound(round)
	var flushed sync.WaitGroup
	if len(separate) > 0 {
		flushed.Go(func() { flushEach(separate, answer) })
	}
	written, refused := shared.write(s.journal)
	for _, l := range append(done, written...) {
		answer(l, nil)
	}
	flushEach(refused, answer)
	flushed.Wait()
}

func flushEach(logs []*Log, answer func(*Log, error)) {
	var g errgroup.Group
	g.SetLimit(syncer.Parallelism)
	for _, l := range logs {
		g.Go(func() error {
			answer(l, l.lockAndFlush())
			return nil
		})
	}
	_ = g.Wait() // errors went to the waiters
}

func (l *Log) lockAndFlush() error {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	return l.flush()
}

// flush syncs the log's own files up to its present end. The caller holds l.flushing.
func (l *Log) flush() error {
	if err := l.writable(); err != nil {
		return err
	}
	return l.failOn(l.syncFiles())
}

func (l *Log) syncFiles() error {
	l.mu.Lock()
	all, newFiles := l.segments, l.newFiles
	l.newFiles = false
	l.mu.Unlock()
	end := all.active().End()

	first := len(all) - 1
	for first > 0 && !all[first-1].Sealed() {
		first--
	}
	for _, s := range all[first:] {
		if err := s.Sync(); err != nil {
			return err
		}
	}
	if newFiles {
		if err := l.store.fs.SyncDir(l.dir); err != nil {
			return err
		}
	}

	// The durable mark and the index files must never refer to unsynced bytes, so they are updated only now.
	l.persisted = position{all.active(), end}
	if err := l.advanceMark(end.Point); err != nil {
		return err
	}
	for _, s := range all[first : len(all)-1] {
		if err := s.Seal(); err != nil {
			return err
		}
	}
	return all.active().Checkpoint(end.Index)
}

func (l *Log) advanceMark(to index.Point) error {
	if to == l.durable {
		return nil
	}
	l.durable = to
	return l.mark.Advance(to)
}

// syncAll flushes, and then syncs the mark and the indexes too. It does no I/O
// for a log that has not changed since it was loaded.
func (l *Log) syncAll() error {
	if err := l.flush(); err != nil {
		return err
	}
	for _, s := range l.snapshot() {
		if err := s.SyncIndex(l.durable.Index); err != nil {
			return err
		}
	}
	return l.mark.Sync()
}
