package journal

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/filecache"
	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/meta"
	"github.com/arusmq/arus/partitions/internal/segment"
	"github.com/arusmq/arus/partitions/internal/syncer"
)

// Replay durably puts what a crash left in the journal back in the segments, and
// removes the journal. One with flaws stays, and the caller must then load no log.
// If Replay is interrupted it can run again, since it writes only what was there.
func Replay(cache *filecache.Cache, dataDir string) ([]Flaw, error) {
	fsys := cache.FS()
	if _, err := fsys.Stat(filepath.Join(dataDir, Folder)); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	r := replay{cache: cache, dataDir: dataDir, segments: map[string]*filecache.File{}}
	found, err := read(fsys, dataDir, r.put)
	if err := errors.Join(err, r.syncSegments()); err != nil {
		return nil, err
	}
	for folder, end := range found.Ends {
		if err := r.raiseMark(folder, end); err != nil {
			return nil, err
		}
	}
	if len(found.Flaws) > 0 {
		return found.Flaws, nil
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
	cache    *filecache.Cache
	dataDir  string
	segments map[string]*filecache.File // by name; nil for one that needs nothing
}

func (r replay) put(record Record) error {
	name := segment.Stem(filepath.Join(r.dataDir, record.Folder), record.Base) + segment.LogSuffix
	f, known := r.segments[name]
	if !known {
		// One that is missing was trimmed or removed, and one that is sealed was synced.
		if info, err := r.cache.FS().Stat(name); err == nil && !info.ReadOnly {
			f = r.cache.File(name, vfs.ReadWrite)
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		r.segments[name] = f
	}
	if f == nil {
		return nil
	}
	return f.Write(record.Frames, record.Pos)
}

func (r replay) syncSegments() error {
	var g errgroup.Group
	g.SetLimit(syncer.Parallelism)
	for _, f := range r.segments {
		if f != nil {
			g.Go(func() error { return errors.Join(f.Sync(), f.Close()) })
		}
	}
	return g.Wait()
}

// raiseMark keeps recovery from taking damage before end for a torn tail.
func (r replay) raiseMark(folder string, end index.Point) error {
	dir := filepath.Join(r.dataDir, folder)
	was, err := meta.ReadMark(r.cache.FS(), dir)
	if errors.Is(err, meta.ErrUnreadable) { // The log is gone, or recovery takes any flaw for damage.
		return nil
	} else if err != nil || was.Index >= end.Index {
		return err
	}
	mark := meta.OpenMark(r.cache, dir, was.TopicID)
	return errors.Join(mark.Advance(end), mark.Close())
}
