package cluster

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	pebblevfs "github.com/cockroachdb/pebble/v2/vfs"

	"github.com/arusmq/arus/internal/stored"
)

// stateFolder is Pebble's folder in the data folder.
const stateFolder = "state"

func stateDir(o Options) string { return filepath.Join(o.Dir, stateFolder) }

func stateOptions(o Options) *pebble.Options {
	return &pebble.Options{
		FS:     orderedMarkers{o.FS.Pebble()},
		Logger: pebbleLogger{o.Logger},
		// Pinned, so that a newer Pebble never upgrades the folder without a change to Arus's own format version.
		FormatMajorVersion: pebble.FormatWALSyncChunks,
		Cleaner:            stored.DeletingCleaner{},
		MaxOpenFiles:       64,
		// Memtables take up to 8 MiB of this. The rest caches blocks, such as those of the producers' tables.
		CacheSize: 16 << 20,
	}
}

// openState opens Pebble, which holds all of the broker's state that is not a log.
func openState(o Options) (*pebble.DB, error) {
	db, err := pebble.Open(stateDir(o), stateOptions(o))
	if err != nil {
		return nil, fmt.Errorf("opening the broker's state in %s: %w", stateDir(o), err)
	}
	return db, nil
}

// orderedMarkers syncs the folder before and after Pebble creates a marker file. Pebble creates a manifest, creates the
// marker that names it and removes the old marker, and syncs the folder only once for all three steps. On a file system
// that can reorder those steps, a power cut could leave a marker with no manifest, or no marker at all.
type orderedMarkers struct{ pebblevfs.FS }

func (fs orderedMarkers) Create(name string, category pebblevfs.DiskWriteCategory) (pebblevfs.File, error) {
	if !strings.HasPrefix(fs.PathBase(name), "marker.") {
		return fs.FS.Create(name, category)
	}
	dir, err := fs.OpenDir(fs.PathDir(name))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	if err := dir.Sync(); err != nil {
		return nil, err
	}
	marker, err := fs.FS.Create(name, category)
	if err != nil {
		return nil, err
	}
	if err := dir.Sync(); err != nil {
		return nil, errors.Join(err, marker.Close())
	}
	return marker, nil
}

func (fs orderedMarkers) Unwrap() pebblevfs.FS { return fs.FS }

// pebbleLogger sends Pebble's messages to the broker's log.
type pebbleLogger struct{ to *slog.Logger }

func (l pebbleLogger) Infof(f string, v ...any)  { l.to.Debug("pebble: " + fmt.Sprintf(f, v...)) }
func (l pebbleLogger) Errorf(f string, v ...any) { l.to.Error("pebble: " + fmt.Sprintf(f, v...)) }

// Fatalf must not return: Pebble cannot go on after a failed write.
func (l pebbleLogger) Fatalf(f string, v ...any) { panic("pebble: " + fmt.Sprintf(f, v...)) }
