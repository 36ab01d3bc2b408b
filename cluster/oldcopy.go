package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"time"

	pebblevfs "github.com/cockroachdb/pebble/v2/vfs"

	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/boots"
)

// ErrOldCopy is wrapped by the error that Failed delivers when a peer has seen a later state of this broker's data
// folder. The next Open sets the data aside, and the node is then rebuilt from its peers.
var ErrOldCopy = boots.ErrOldCopy

// progressInterval is how often the boot chain advances while the broker writes. A copy of a running broker's folder is
// detected as old only if the broker went on writing for longer than this after the copy was made.
const progressInterval = time.Second

// An oldCopyGuard keeps a broker from running on an old copy of its data folder, such as a restored backup. It advances
// the folder's boot chain, which peers use to recognise an old copy (see package boots). When a peer does recognise an
// old copy, the guard stops the node.
type oldCopyGuard struct {
	folder *dataFolder
	life   *lifecycle

	found sync.Once
}

// markOldCopy marks the data folder so that the next Open sets it aside, and fails the node.
func (g *oldCopyGuard) markOldCopy(cause error) {
	g.found.Do(func() {
		if err := g.folder.disk.Store.MarkOldCopy(); err != nil {
			g.life.fail(fmt.Errorf("%w; start it with an empty one, since this one cannot be marked: %w", cause, err))
			return
		}
		g.life.fail(fmt.Errorf("%w: %w", ErrOldCopy, cause))
	})
}

// advanceBoot extends the boot chain after each interval in which the broker wrote to its logs.
func (g *oldCopyGuard) advanceBoot(ctx context.Context) {
	if len(g.folder.options.Peers) == 0 {
		return
	}
	every(ctx, progressInterval, func() {
		if !g.folder.wroteLogs.Swap(false) {
			return
		}
		if err := g.folder.boots.Advance(); err != nil {
			g.life.fail(err)
		}
	})
}

// setAsideOldCopy empties a data folder that was found to be an old copy.
func setAsideOldCopy(o Options, store *partitions.Store) error {
	kept, err := store.SetAsideOldCopy(func(target string) error { return moveState(o.FS.Pebble(), o.Dir, target) })
	if kept != "" {
		o.Logger.Error("the data folder was an old copy, so the broker is rebuilt from its peers; delete the copy once it is ready", "copy", kept)
	}
	return err
}

// moveState durably moves Pebble's folder from one data folder to another, unless it has been moved already.
func moveState(disk pebblevfs.FS, from, to string) error {
	if err := disk.MkdirAll(to, 0o700); err != nil {
		return err
	}
	err := disk.Rename(filepath.Join(from, stateFolder), filepath.Join(to, stateFolder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, name := range []string{to, from} {
		dir, err := disk.OpenDir(name)
		if err != nil {
			return err
		}
		if err := errors.Join(dir.Sync(), dir.Close()); err != nil {
			return err
		}
	}
	return nil
}
