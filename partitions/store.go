// Package partitions owns the logs on disk: their segments and indexes, the journal, syncing, recovery and repair. Of
// this module it calls only batch, vfs and its own internal packages. It knows nothing of the network, of Raft's
// protocol or of consumer groups.
//
// A Store is a data folder, and a Log is one partition in it: a run of frames,
// each of them one Raft entry, cut into segment files. Log.Rewrite removes records
// from it. Inspect and Repair work on a folder that no broker has open.
package partitions

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/filecache"
	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/journal"
	"github.com/arusmq/arus/partitions/internal/meta"
	"github.com/arusmq/arus/partitions/internal/segment"
	"github.com/arusmq/arus/partitions/internal/syncer"
)

const (
	lowFilesLimit  = 4096
	maxCachedFiles = 16384
)

// Options configure a Store. The zero value is ready for use.
type Options struct {
	FS     vfs.FS       // nil means the operating system's
	Logger *slog.Logger // nil means slog.Default
	// MaxOpenFiles bounds the files that logs keep open. 0 means a quarter of the
	// process's limit, which leaves the rest for sockets and Pebble.
	MaxOpenFiles int
	// ReserveBytes is the free space at which CheckSpace refuses ordinary writes. 0 means 512 MiB.
	ReserveBytes int64
	// Synced, if set, is called with the time that each log's Sync took. It must not block.
	Synced func(time.Duration)

	journalFileSize func(logs int) int64 // for tests
}

// Store is a data folder, locked for one broker. It is safe for concurrent use.
type Store struct {
	dir     string
	fs      vfs.FS
	logger  *slog.Logger
	lock    io.Closer
	cache   *filecache.Cache
	journal *journal.Journal
	syncer  *syncer.Syncer[*Log]
	renames *syncer.Syncer[string] // syncs the data folder, so that concurrent renames share an fsync
	space   *space
	synced  func(time.Duration)

	wipeAsked atomic.Bool  // see WipeJournalLater
	appends   atomic.Int64 // see Log.StoreAppends

	mu     sync.Mutex
	idle   sync.Cond       // a folder was released
	busy   map[string]bool // folders being created, loaded or removed
	logs   map[string]*Log // by folder
	closed bool
}

// Open locks the data folder dir, creating it if need be. It replays what a crash left
// in the journal, and loads no log.
func Open(dir string, o Options) (*Store, error) {
	if o.MaxOpenFiles < 0 || o.ReserveBytes < 0 {
		return nil, errors.New("the limit on open files and the disk reserve cannot be negative")
	}
	fsys := cmp.Or(o.FS, vfs.OS)
	if err := vfs.MkdirAll(fsys, dir); err != nil {
		return nil, fmt.Errorf("create the data folder: %w", err)
	}
	lock, err := lockFolder(fsys, dir)
	if err != nil {
		return nil, err
	}
	if err := prepareFolder(fsys, dir); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	s := &Store{
		dir: dir, fs: fsys, logger: cmp.Or(o.Logger, slog.Default()), lock: lock,
		cache:  filecache.New(fsys, cmp.Or(o.MaxOpenFiles, defaultMaxOpenFiles(fsys))),
		space:  &space{fs: fsys, dir: dir, reserve: cmp.Or(o.ReserveBytes, defaultReserve)},
		synced: o.Synced,
		busy:   map[string]bool{},
		logs:   map[string]*Log{},
	}
	s.idle.L = &s.mu
	if err := s.replayJournal(); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	admit := func(bytes int64) error { return s.space.admit(Ordinary, bytes) }
	s.journal = journal.New(journal.Options{FS: fsys, DataDir: dir, Logger: s.logger, Admit: admit, FileSize: o.journalFileSize})
	s.syncer = syncer.New(s.commit)
	s.renames = syncer.New(func(r syncer.Round[string]) { r.Answer(dir, fsys.SyncDir(dir)) })
	s.warnAboutHost()
	return s, nil
}

func defaultMaxOpenFiles(fsys vfs.FS) int {
	return min(cmp.Or(fsys.OpenFilesLimit()/4, maxCachedFiles), maxCachedFiles)
}

func (s *Store) warnAboutHost() {
	if limit := s.fs.OpenFilesLimit(); limit > 0 && limit < lowFilesLimit {
		s.logger.Warn("the limit on open files is low, which slows many partitions and caps connections; raise it with ulimit -n",
			"limit", limit, "advised", lowFilesLimit)
	}
	if s.fs.IsNetwork(s.dir) {
		s.logger.Warn("the data folder is on a network file system, where fsync and locks may not hold; use a local disk", "dir", s.dir)
	}
}

// List returns the partitions that have folders, loaded or not.
func (s *Store) List() ([]ID, error) { return listPartitions(s.fs, s.dir) }

// Create makes an empty log that starts at start. After a crash it is either
// whole or absent. It returns ErrExists if the folder is there.
func (s *Store) Create(id ID, start Point) (*Log, error) {
	if start.Offset < 0 {
		return nil, fmt.Errorf("a log cannot start at offset %d", start.Offset)
	}
	return s.withFolder(id, func(dir string, _ *Log) (*Log, error) {
		switch info, err := s.fs.Stat(dir); {
		case err == nil && !info.Dir:
			return nil, fmt.Errorf("%s is a file, where the partition's folder must go", dir)
		case err == nil:
			return nil, fmt.Errorf("%w: %s", ErrExists, dir)
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
		if err := s.journal.Forget(id.folder()); err != nil {
			return nil, err
		}
		scratch := scratchName(s.dir)
		if err := s.initFolder(scratch, meta.Record{Point: index.Point(start), TopicID: id.TopicID}); err != nil {
			return nil, errors.Join(err, s.fs.Remove(scratch))
		}
		if err := s.rename(scratch, dir); err != nil {
			return nil, err
		}
		l := newLog(s, id, dir)
		l.durable = index.Point(start)
		l.segments = segments{segment.Empty(s.cache, dir, l.durable)}
		l.persisted = position{l.segments.active(), index.Begin(l.durable)}
		return s.keep(l), nil
	})
}

// initFolder makes the folder of an empty log. Everything in it is durable, but the folder's own name is not yet.
func (s *Store) initFolder(dir string, start meta.Record) error {
	if err := s.fs.Mkdir(dir); err != nil {
		return err
	}
	first, err := segment.Create(s.cache, dir, start.Point)
	if err != nil {
		return err
	}
	if err := errors.Join(first.Close(), meta.Init(s.fs, dir, start)); err != nil {
		return err
	}
	return s.fs.SyncDir(dir)
}

// Load recovers a log, or returns it if it is open already. It returns
// ErrNotFound if it has no folder, and a *DamageError if it needs repair.
func (s *Store) Load(id ID) (*Log, error) {
	return s.withFolder(id, func(dir string, open *Log) (*Log, error) {
		if open != nil {
			if err := id.checkOwns(dir, open.id); err != nil {
				return nil, err
			}
			return open, nil
		}
		l, err := recoverLog(s, id, dir)
		if err != nil {
			return nil, toDamageError(err)
		}
		return s.keep(l), nil
	})
}

// keep adds l to the open logs.
func (s *Store) keep(l *Log) *Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.logs[l.folder] = l
	return l
}

// Remove closes and deletes a log, damaged or not. After a crash it is either
// whole or absent. A folder that is missing or another topic's is left alone.
func (s *Store) Remove(id ID) error {
	_, err := s.withFolder(id, func(dir string, open *Log) (*Log, error) {
		if open != nil && id.covers(open.id) {
			_ = open.close(false) // its files no longer matter
			s.mu.Lock()
			delete(s.logs, id.folder())
			s.mu.Unlock()
		}
		stored, err := identify(s.fs, dir)
		if errors.Is(err, ErrNotFound) || err == nil && !id.covers(stored) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		scratch := scratchName(s.dir)
		if err := s.rename(dir, scratch); err != nil {
			return nil, err
		}
		if err := s.fs.Remove(scratch); err != nil {
			return nil, err
		}
		return nil, s.syncFolder() // Otherwise a power cut could leave the records on the disk until the next start.
	})
	return err
}

// rename durably renames a folder in the data folder.
func (s *Store) rename(from, to string) error {
	if err := s.fs.Rename(from, to); err != nil {
		return err
	}
	return s.syncFolder()
}

// syncFolder syncs the data folder. Concurrent calls share one fsync.
func (s *Store) syncFolder() error {
	synced := make(chan error, 1)
	s.renames.Sync(s.dir, func(err error) { synced <- err })
	return <-synced
}

// withFolder calls do with exclusive use of id's folder, and with its log if that is open. Work on other folders goes
// on meanwhile.
func (s *Store) withFolder(id ID, do func(dir string, open *Log) (*Log, error)) (*Log, error) {
	if err := id.check(); err != nil {
		return nil, err
	}
	name := id.folder()
	s.mu.Lock()
	for s.busy[name] {
		s.idle.Wait()
	}
	if s.closed {
		s.mu.Unlock()
		return nil, ErrClosed
	}
	s.busy[name] = true
	open := s.logs[name]
	s.mu.Unlock()

	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.busy, name)
		s.idle.Broadcast()
	}()
	return do(filepath.Join(s.dir, name), open)
}

// Close answers pending syncs, makes every log durable with its mark and its
// indexes, and unlocks the folder. Later calls do nothing.
func (s *Store) Close() error {
	s.mu.Lock()
	wasClosed := s.closed
	s.closed = true
	for len(s.busy) > 0 {
		s.idle.Wait()
	}
	s.mu.Unlock()
	if wasClosed {
		return nil
	}
	s.renames.Close()
	s.syncer.Close()
	var g errgroup.Group
	g.SetLimit(syncer.Parallelism)
	for _, l := range s.logs {
		g.Go(func() error { return l.close(true) })
	}
	return errors.Join(g.Wait(), s.journal.Close(), s.lock.Close())
}
