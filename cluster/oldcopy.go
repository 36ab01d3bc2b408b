package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	pebblevfs "github.com/cockroachdb/pebble/v2/vfs"

	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/boots"
)

// ErrOldCopy is matched by the error of Failed when a peer has seen a later state of this
// broker's data folder. The next Open sets the data aside, and the node is then rebuilt.
var ErrOldCopy = boots.ErrOldCopy

// progressInterval is how often the boot chain advances while the broker writes. A copy of a running broker's folder
// is detected as old only if it lacks more than this much writing.
const progressInterval = time.Second

// OldCopy is called when a peer has seen a later state of this data folder. The network has already closed its links,
// so the broker can no longer vote.
func (l networkHandler) OldCopy(cause error) {
	n := l.node
	n.oldCopyFound.Do(func() {
		if err := n.disk.Store.MarkOldCopy(); err != nil {
			n.fail(fmt.Errorf("%w; start it with an empty one, since this one cannot be marked: %w", cause, err))
			return
		}
		n.fail(fmt.Errorf("%w: %w", ErrOldCopy, cause))
	})
}

// advanceBoot extends the boot chain after each interval in which the broker wrote to its logs.
func (n *Node) advanceBoot(ctx context.Context) {
	if len(n.options.Peers) == 0 {
		return
	}
	every(ctx, progressInterval, func() {
		if !n.wroteLogs.Swap(false) {
			return
		}
		if err := n.boots.Advance(); err != nil {
			n.fail(err)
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

// moveState durably moves Pebble's folder from one data folder to another, unless it has been moved.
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
