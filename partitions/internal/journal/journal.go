// Package journal makes small appends to many logs durable with one fsync. It owns the journal folder, and writes to
// segments and durable marks only in Replay. Of this module it calls only batch, vfs and the other packages of
// partitions/internal.
//
// The journal keeps copies of bytes that have been written to segment files and not yet synced there. Each copy is
// called a piece. Only Replay reads the pieces, after a crash. The journal alternates between two files. While one
// fills, the other is retired: the logs that have pieces in it are synced, and the file is then reused. Overwriting a
// file needs no fsync of file-system metadata.
package journal

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/segment"
)

const (
	// Folder is the journal's name in a data folder. The folder exists from the journal's first use until a clean stop.
	Folder = "journal"
	// MaxPiece is the size of the largest piece. Above that size, an fsync of the segment costs less than writing the
	// bytes again to the journal.
	MaxPiece = 128 << 10

	spareFile = "spare"

	// parallelSegmentSyncs bounds the fsyncs that retire a file. It is low because acknowledgements wait for the same
	// disk.
	parallelSegmentSyncs = 8
)

// A Piece is a run of frames in a segment. Everything before those frames in their log is already durable.
type Piece struct {
	Folder  string // the log's
	Segment *segment.Segment
	Range   segment.Range
	// SyncSegment syncs the log's own files, at least up to the end of its pieces.
	SyncSegment func() error
}

// Options configure a Journal.
type Options struct {
	FS      vfs.FS
	DataDir string
	Logger  *slog.Logger
	// Admit returns an error if the disk cannot spare that many bytes.
	Admit func(bytes int64) error
	// FileSize returns the size for a file that so many logs share. nil means fileSize.
	FileSize func(logs int) int64
}

// fileSize gives more logs a larger file, because retiring a file takes an fsync for each of its logs.
func fileSize(logs int) int64 { return min(max(int64(logs)*256<<10, 4<<20), 64<<20) }

// A Journal is safe for concurrent use.
type Journal struct {
	Options
	dir string

	mu      sync.Mutex // held during writes
	retired sync.Cond  // the retirement of old has ended
	used    bool
	active  *file // nil until a block needs it
	old     *file // being retired, or nil
	nextID  uint64
	size    int64 // of the next file
	spare   int64 // the size of the spare file, or 0
	buf     []byte
	failed  error // why the journal takes no more pieces
	stuck   error // why old could not be retired, and so must stay until the next start
}

type file struct {
	vfs.File
	label
	name         string
	end          int64
	segmentSyncs map[string]func() error // by folder
	folded       map[string]bool         // the same folders in lower case, since some file systems ignore case
	wiped        bool                    // once it is retired, it is deleted and not reused
}

func (f *file) holds(folder string) bool { return f != nil && f.folded[strings.ToLower(folder)] }

// New returns the journal of a data folder that has none, without I/O.
func New(o Options) *Journal {
	if o.FileSize == nil {
		o.FileSize = fileSize
	}
	// The first id is random. If it could be guessed, a record's value could be crafted to look like a block.
	j := &Journal{Options: o, dir: filepath.Join(o.DataDir, Folder), nextID: rand.Uint64(), size: o.FileSize(0)}
	j.retired.L = &j.mu
	return j
}

// Write makes a prefix of pieces durable, and returns its length. The caller must sync the remaining pieces in their
// own segments. Some remain if the journal is full or has failed, or if it is not in use yet and there is only one
// piece.
func (j *Journal) Write(pieces []Piece) (written int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.used && len(pieces) < 2 {
		return 0
	}
	for written < len(pieces) && j.failed == nil {
		block, n := pack(j.buf, pieces[written:])
		j.buf = block
		if n == 0 || !j.makeRoom(int64(padded(len(block)))) {
			break
		}
		if err := j.active.add(block, pieces[written:written+n]); err != nil {
			j.fail(err)
			break
		}
		written += n
	}
	return written
}

// add writes a block and syncs it. Each block is synced before the next is written, so a crash can tear only the last.
func (f *file) add(block []byte, pieces []Piece) error {
	for _, p := range pieces { // Record the logs before writing, because even a failed write might be replayed.
		if f.segmentSyncs[p.Folder] == nil {
			f.segmentSyncs[p.Folder], f.folded[strings.ToLower(p.Folder)] = p.SyncSegment, true
		}
	}
	n, err := f.WriteAt(seal(block, f.id), f.end)
	f.end += int64(n)
	if err != nil {
		return err
	}
	return f.Sync()
}

func (j *Journal) makeRoom(bytes int64) bool {
	if j.Admit(bytes) != nil { // A new file may be sparse, and take its space only as it is written.
		return false
	}
	if f := j.active; f != nil && f.end+bytes <= f.size {
		return true
	} else if f != nil {
		if j.old != nil {
			return false
		}
		j.size = max(j.size, j.FileSize(len(f.segmentSyncs)))
		j.retireActive()
	}
	j.size = max(j.size, bytes)
	if j.size > j.spare && j.Admit(j.size-j.spare) != nil {
		return false
	}
	if err := j.begin(); err != nil {
		j.fail(err)
	}
	return j.failed == nil
}

// begin makes the spare file, or a new one, the active file.
func (j *Journal) begin() error {
	j.used = true
	if err := vfs.MkdirAll(j.FS, j.dir); err != nil {
		return err
	}
	next := label{id: j.nextID, size: j.size}
	if j.old != nil {
		next.previousEnd = j.old.end
	}
	spare, name := filepath.Join(j.dir, spareFile), filepath.Join(j.dir, next.String())
	if j.spare != j.size {
		if err := resize(j.FS, spare, j.size); err != nil {
			return err
		}
	}
	if err := j.rename(spare, name); err != nil {
		return err
	}
	f, err := j.FS.Open(name, vfs.ReadWrite)
	if err != nil {
		return err
	}
	j.active = &file{File: f, label: next, name: name, segmentSyncs: map[string]func() error{}, folded: map[string]bool{}}
	j.nextID, j.spare = j.nextID+idStep, 0
	return nil
}

func resize(fsys vfs.FS, name string, size int64) error {
	f, err := fsys.Open(name, vfs.Create)
	if err != nil {
		return err
	}
	if err = f.Truncate(size); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

func (j *Journal) rename(from, to string) error {
	if err := j.FS.Rename(from, to); err != nil {
		return err
	}
	return j.FS.SyncDir(j.dir)
}

func (j *Journal) fail(err error) {
	if j.failed == nil {
		j.failed = err
		j.Logger.Error("the journal has failed, so every partition syncs its own files; check the disk and restart the broker", "error", err)
	}
}

// retireActive starts a goroutine that syncs the active file's logs and then makes it the spare. j.old must be nil.
// Close waits for the goroutine.
func (j *Journal) retireActive() {
	f := j.active
	j.old, j.active = f, nil
	go func() {
		var g errgroup.Group
		g.SetLimit(parallelSegmentSyncs)
		for _, syncSegment := range f.segmentSyncs {
			g.Go(syncSegment)
		}
		err := errors.Join(g.Wait(), f.Close())

		j.mu.Lock()
		defer j.mu.Unlock()
		defer j.retired.Broadcast()
		if err == nil {
			err = j.free(f)
		}
		if err != nil {
			j.stuck = fmt.Errorf("%s cannot be freed: %w", f.name, err)
			j.fail(j.stuck)
			return
		}
		j.old = nil
	}()
}

// Forget retires the journal files that hold pieces of the log in folder, so that none of those pieces can be replayed.
// Call it before the log is truncated, or before another log takes the folder's name. Forget might call the SyncSegment
// of any log.
func (j *Journal) Forget(folder string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.retireWhile(func(f *file) bool { return f.holds(folder) })
}

func (j *Journal) retireWhile(unwanted func(*file) bool) error {
	for unwanted(j.active) || unwanted(j.old) {
		if j.stuck != nil {
			return j.stuck
		}
		if j.old == nil {
			j.retireActive()
		}
		j.retired.Wait()
	}
	return nil
}

// Close syncs every log that has pieces in the journal, and then removes the journal. If a sync fails, the journal
// stays and the next start replays it.
func (j *Journal) Close() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	err := j.retireWhile(func(f *file) bool { return f != nil })
	if j.active != nil {
		return errors.Join(err, j.active.Close())
	}
	if err != nil || !j.used {
		return err
	}
	return remove(j.FS, j.DataDir)
}

func remove(fsys vfs.FS, dataDir string) error {
	if err := fsys.Remove(filepath.Join(dataDir, Folder)); err != nil {
		return err
	}
	return fsys.SyncDir(dataDir)
}
