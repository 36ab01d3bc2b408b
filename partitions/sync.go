package partitions

import "time"

// Sync calls done once all that has been appended so far is durable, or never
// can be. It does not wait. A log's callbacks run in the order of the calls, on
// a goroutine that all logs share: they must not block, and may call the Log.
func (l *Log) Sync(done func(error)) { l.store.syncer.Sync(flusher{l}, done) }

// flusher is a Log as the syncer sees it.
type flusher struct{ log *Log }

func (f flusher) Flush() error {
	f.log.flushing.Lock()
	defer f.log.flushing.Unlock()
	began := time.Now()
	err := f.log.flush()
	if synced := f.log.store.synced; synced != nil {
		synced(time.Since(began))
	}
	return err
}

// flush makes the log durable up to its present end. The caller holds l.flushing.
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
	end := all.active().End().Point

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

	// Only now may the mark and the indexes speak of those bytes.
	if end != l.durable {
		if err := l.mark.Advance(end); err != nil {
			return err
		}
		l.durable = end
	}
	for _, s := range all[first : len(all)-1] {
		if err := s.Seal(); err != nil {
			return err
		}
	}
	return all.active().Checkpoint(end.Index)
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
