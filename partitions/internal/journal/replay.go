package journal

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/filecache"
	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/meta"
	"github.com/arusmq/arus/partitions/internal/segment"
	"github.com/arusmq/arus/partitions/internal/syncer"
)

// Replay durably copies what a crash left in the journal back to the segments, and removes the journal. If it returns
// flaws, it has copied all that it can and kept the journal, and the caller must not load any log. It is safe to run
// again after an interruption, because it writes only bytes that the segments already had.
func Replay(cache *filecache.Cache, dataDir string) ([]Flaw, error) {
	fsys := cache.FS()
	if _, err := fsys.Stat(filepath.Join(dataDir, Folder)); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	r := replay{cache: cache, dataDir: dataDir, targets: map[string]*target{}}
	found, err := read(fsys, dataDir, r.put)
	if err != nil {
		return nil, err
	}
	flaws := slices.Concat(found.Flaws, r.syncTargets())
	for folder, held := range found.Logs {
		// If there are flaws, the durable mark is synced. A repair will set the journal aside, and then only the marks
		// will show which entries are missing.
		if err := r.raiseMark(folder, held.To, len(flaws) > 0); err != nil {
			flaws = append(flaws, Flaw{File: filepath.Join(dataDir, folder, meta.MarkFile), Cause: err})
		}
	}
	if err := firstTransientError(flaws); err != nil {
		return nil, err
	}
	if len(flaws) > 0 {
		return flaws, nil
	}
	return nil, remove(fsys, dataDir)
}

// SetAside renames a journal in which Replay found flaws, so that it is never replayed, and returns its new path.
func SetAside(fsys vfs.FS, dataDir string) (string, error) {
	kept := filepath.Join(dataDir, Folder+".damaged."+rand.Text())
	if err := fsys.Rename(filepath.Join(dataDir, Folder), kept); err != nil {
		return "", err
	}
	return kept, fsys.SyncDir(dataDir)
}

type replay struct {
	cache   *filecache.Cache
	dataDir string
	targets map[string]*target // by name
}

// A target is a segment that has records in the journal.
type target struct {
	file *filecache.File
	pos  int64 // of the last record that was tried
	err  error // fs.ErrNotExist if it was trimmed or removed
}

func (r replay) put(record Record) {
	name := segment.Stem(filepath.Join(r.dataDir, record.Folder), record.Base) + segment.LogSuffix
	t := r.targets[name]
	if t == nil {
		// A segment is sealed by making its file read-only, and no fsync covers that permission. So after a crash even
		// a read-only segment might lack these bytes. It is made writable here, and recovery seals it again.
		t = &target{file: r.cache.File(name, vfs.ReadWrite), err: r.cache.FS().SetReadOnly(name, false)}
		r.targets[name] = t
	}
	if t.err == nil {
		t.pos, t.err = record.Pos, t.file.Write(record.Frames, record.Pos)
	}
}

func (r replay) syncTargets() (flaws []Flaw) {
	var g errgroup.Group
	g.SetLimit(syncer.Parallelism)
	for _, t := range r.targets {
		g.Go(func() error {
			t.err = cmp.Or(t.err, t.file.Sync(), t.file.Close())
			return nil
		})
	}
	_ = g.Wait() // The targets have the errors.
	for _, name := range slices.Sorted(maps.Keys(r.targets)) {
		if t := r.targets[name]; t.err != nil && !errors.Is(t.err, fs.ErrNotExist) {
			flaws = append(flaws, Flaw{File: name, Pos: t.pos, Cause: t.err})
		}
	}
	return flaws
}

// raiseMark advances a log's durable mark to end, so that recovery does not mistake damage before end for a torn tail.
func (r replay) raiseMark(folder string, end index.Point, durably bool) error {
	dir := filepath.Join(r.dataDir, folder)
	was, err := meta.ReadMark(r.cache.FS(), dir)
	if errors.Is(err, meta.ErrUnreadable) { // The log is gone, or it has no mark and recovery treats any flaw as damage.
		return nil
	} else if err != nil || was.Index > end.Index {
		return err
	}
	mark := meta.OpenMark(r.cache, dir, was.TopicID)
	if err = mark.Advance(end); err == nil && durably {
		err = mark.Sync()
	}
	return errors.Join(err, mark.Close())
}
