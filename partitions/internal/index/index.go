// Package index owns a segment's index files, and finds positions in the segment by offset, Raft index or time. Of this
// module it calls only batch, filecache and vfs.
//
// An index is a sparse list of cursors: one at the start of the segment, one after every 4 KiB, one after the first
// entry of each term and one at a sealed segment's end. Each cursor is stored as one row in each of two files, for
// searching by offset and by time. The index is a cache, and anything in it can be rebuilt from the log.
//
// A cursor is written to the files only once the log bytes before it are durable, and Cut removes it durably before
// those bytes are truncated. So a row with a good checksum is always correct, although the files are not synced as they
// grow.
//
// The files are made by the first Flush. A segment has none until it is sealed or holds 4 KiB, because until then
// scanning the segment costs less than reading index files.
package index

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"sort"
	"sync"

	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/filecache"
)

const (
	// Interval is the number of log bytes after which the next cursor is added.
	Interval = 4 << 10

	// Cursors wait in memory until there are pendingRows of them or they cover pendingBytes of the log. That bounds
	// both the memory of an idle log and the scan after a crash.
	pendingRows  = 64
	pendingBytes = 8 << 20
)

// ErrDamaged means that the index has to be rebuilt.
var ErrDamaged = errors.New("the index is damaged")

// Index is the index of one segment. One Add, one Flush or Sync, and any number of searches may run concurrently. Load,
// Cut and Reset need exclusive access.
type Index struct {
	fs    vfs.FS
	start Cursor
	files [len(layouts)]*filecache.File

	found    bool // both files are in the folder
	newFiles bool // the folder needs a sync

	mu         sync.Mutex
	stored     int    // rows in the files
	lastStored Cursor // zero if there are none
	pending    []Cursor
}

// New returns the index of an empty segment that starts at start, without I/O. stem is the path of its files, without
// their suffixes.
func New(cache *filecache.Cache, stem string, start Point) *Index {
	x := &Index{fs: cache.FS(), start: Begin(start), pending: []Cursor{Begin(start)}}
	for kind, l := range layouts {
		x.files[kind] = cache.File(stem+l.suffix, vfs.Create)
	}
	return x
}

// Load adopts the rows in the files, up to the last intact one that lies within
// a log of logSize bytes. If the files hold more than that, it reports excess,
// and the caller must Cut before the log changes.
func (x *Index) Load(logSize int64) (excess bool, err error) {
	var sizes [len(layouts)]int64
	x.found = true
	for kind, f := range x.files {
		info, err := x.fs.Stat(f.Name())
		if errors.Is(err, fs.ErrNotExist) {
			x.found = false
		} else if err != nil {
			return false, err
		}
		sizes[kind] = info.Size
	}
	rows := int(slices.Min(sizes[:]) / rowSize)
	if rows > 0 {
		if first, err := x.row(0); err != nil && !errors.Is(err, ErrDamaged) {
			return false, err
		} else if err != nil || first != x.start {
			rows = 0
		}
	}
	for ; rows > 0; rows-- {
		c, err := x.row(rows - 1)
		if err == nil && c.Pos <= logSize {
			x.stored, x.lastStored, x.pending = rows, c, nil
			break
		}
		if err != nil && !errors.Is(err, ErrDamaged) {
			return false, err
		}
	}
	return slices.Max(sizes[:]) > int64(rows)*rowSize, nil
}

// Last returns the newest cursor.
func (x *Index) Last() Cursor {
	x.mu.Lock()
	defer x.mu.Unlock()
	if n := len(x.pending); n > 0 {
		return x.pending[n-1]
	}
	return x.lastStored
}

// Due reports whether c, the cursor after a frame, should be added to an index that ends with last.
func Due(last, c Cursor) bool { return c.Pos-last.Pos >= Interval || c.Term != last.Term }

// Add appends c to the index, in memory.
func (x *Index) Add(c Cursor) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.pending = append(x.pending, c)
}

// Behind reports whether the last cursor in the files is at least Interval bytes before the end of the segment. size is
// the segment's size in bytes.
func (x *Index) Behind(size int64) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return size-x.lastStored.Pos >= Interval
}

// Backlogged reports whether a Flush is worthwhile for a segment of size bytes. That is so if the segment has grown
// large enough to need index files, or if enough cursors are waiting in memory.
func (x *Index) Backlogged(size int64) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.stored == 0 {
		return size >= Interval
	}
	n := len(x.pending)
	return n >= pendingRows || n > 0 && x.pending[n-1].Pos-x.lastStored.Pos >= pendingBytes
}

// Flush writes the pending cursors to the files, up to the Raft index durable, which is how far the log is synced. It
// does not sync the files.
func (x *Index) Flush(durable uint64) error {
	x.mu.Lock()
	first, ready := x.stored, x.pending
	x.mu.Unlock()
	ready = ready[:sort.Search(len(ready), func(i int) bool { return ready[i].Index > durable })]
	if len(ready) == 0 {
		return nil
	}
	x.willWrite()
	buf := make([]byte, 0, len(ready)*rowSize)
	for kind, f := range x.files {
		buf = buf[:0]
		for i, c := range ready {
			buf = x.table(kind).appendRow(buf, first+i, c)
		}
		if err := f.WriteHint(buf, int64(first)*rowSize); err != nil {
			return err
		}
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.stored, x.lastStored = first+len(ready), ready[len(ready)-1]
	x.pending = append([]Cursor(nil), x.pending[len(ready):]...) // frees the old array
	return nil
}

// Cut durably drops the cursors past pos.
func (x *Index) Cut(pos int64) error {
	c, n, err := x.search(byOffset, func(c Cursor) bool { return c.Pos <= pos })
	if err != nil {
		return err
	}
	if n < x.stored {
		x.stored, x.lastStored, x.pending = n+1, c, nil
	} else {
		x.pending = x.pending[:n+1-x.stored]
	}
	x.willWrite()
	for _, f := range x.files {
		if err := f.Truncate(int64(x.stored) * rowSize); err != nil {
			return err
		}
	}
	return x.Sync()
}

// willWrite notes that the files are about to be made, if they are missing.
func (x *Index) willWrite() {
	if !x.found {
		x.found, x.newFiles = true, true
	}
}

// Reset forgets every cursor but the one at the start of the segment. The caller must Cut before it flushes.
func (x *Index) Reset() { x.stored, x.lastStored, x.pending = 0, Cursor{}, []Cursor{x.start} }

// Sync makes the flushed cursors durable, and is free if they are already.
func (x *Index) Sync() error {
	if err := errors.Join(x.files[byOffset].Sync(), x.files[byTime].Sync()); err != nil || !x.newFiles {
		return err
	}
	x.newFiles = false
	return x.fs.SyncDir(filepath.Dir(x.files[byOffset].Name()))
}

// Close releases the files.
func (x *Index) Close() error { return errors.Join(x.files[byOffset].Close(), x.files[byTime].Close()) }

func (x *Index) table(kind int) table { return table{kind, x.start.Offset} }
