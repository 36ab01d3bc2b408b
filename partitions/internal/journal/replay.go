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

// Replay durably puts what a crash left in the journal back in the segments, and removes
// the journal. With flaws it puts back all that it can and keeps the journal, and the caller
// must load no log. If it is interrupted it can run again, since it writes only what was there.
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
		// Only the marks will show what is missing, once a flawed journal is set aside.
		if err := r.raiseMark(folder, held.To, len(flaws) > 0); err != nil {
			flaws = append(flaws, Flaw{File: filepath.Join(dataDir, folder, meta.MarkFile), Cause: err})
		}
	}
	if err := hindrance(flaws); err != nil {
		return nil, err
	}
	if len(flaws) > 0 {
		return flaws, nil
	}
	return nil, remove(fsys, dataDir)
}

// SetAside gives up a journal that Replay found flawed, and returns where it is kept.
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
		// No fsync covers a permission, so one that is read-only may still lack these. Recovery seals it again.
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

// raiseMark keeps recovery from taking damage before end for a torn tail.
func (r replay) raiseMark(folder string, end index.Point, durably bool) error {
	dir := filepath.Join(r.dataDir, folder)
	was, err := meta.ReadMark(r.cache.FS(), dir)
	if errors.Is(err, meta.ErrUnreadable) { // The log is gone, or recovery takes any flaw for damage.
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
