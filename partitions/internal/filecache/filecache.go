// Package filecache lets any number of files share a bounded number of descriptors. It owns those descriptors, and of
// this module calls only vfs.
package filecache

import (
	"cmp"
	"io/fs"
	"sync"

	"github.com/arusmq/arus/internal/vfs"
)

// Cache opens files on use and closes the least recently used ones. A caller
// pins one file for one system call, so waiting for a descriptor cannot deadlock.
type Cache struct {
	fs    vfs.FS
	limit int

	mu   sync.Mutex // guards the cache and the state of its files; never held during I/O
	room sync.Cond  // a descriptor fell idle or was closed; awaited only while all are busy
	used int        // descriptors, counting those being opened or closed
	// The files that are open and not pinned. Evicting a dirty one takes an fsync.
	clean, dirty queue
}

// New returns a cache that keeps at most limit files open.
func New(fsys vfs.FS, limit int) *Cache {
	c := &Cache{fs: fsys, limit: limit}
	c.room.L = &c.mu
	return c
}

// FS returns the file system under the cache.
func (c *Cache) FS() vfs.FS { return c.fs }

// File returns a handle on the named file, without opening it yet.
func (c *Cache) File(name string, mode vfs.Mode) *File {
	f := &File{cache: c, name: name, mode: mode}
	f.changed.L = &c.mu
	return f
}

// File is a file that is open only some of the time. It is safe for concurrent use.
//
// The kernel may forget a failed write-back once the last descriptor is closed.
// So a file with unsynced writes is synced before it is evicted, and the result
// is kept for its owner's next Sync.
type File struct {
	cache *Cache
	name  string

	syncing sync.Mutex // serialises fsyncs, because the kernel reports an error to only one of two concurrent ones

	changed      sync.Cond // the file was unpinned, opened or closed
	mode         vfs.Mode
	handle       vfs.File
	link         queueLink // links it into cache.clean or cache.dirty
	pins         int
	inTransition bool // the file is being opened or closed
	closed       bool
	unsynced     dirtiness
	syncErr      error // of the first failed fsync, which is never retried
}

// dirtiness is the kind of data that has been written to a file since its last fsync.
type dirtiness int

const (
	nothing dirtiness = iota
	hints             // bytes that are safe to lose
	data              // bytes whose loss must be noticed
)

// Name returns the file's path.
func (f *File) Name() string { return f.name }

// SetMode says how to open the file from now on. It waits for an open in the old
// mode to finish, so the caller may then take that permission away.
func (f *File) SetMode(mode vfs.Mode) {
	f.cache.mu.Lock()
	defer f.cache.mu.Unlock()
	for f.inTransition {
		f.changed.Wait()
	}
	f.mode = mode
}

// ReadAt implements io.ReaderAt.
func (f *File) ReadAt(p []byte, pos int64) (int, error) {
	h, err := f.pin()
	if err != nil {
		return 0, err
	}
	defer f.unpin(nothing)
	return h.ReadAt(p, pos)
}

// Write writes p at pos. If the kernel fails to write those bytes to the disk, the next Sync fails.
func (f *File) Write(p []byte, pos int64) error { return f.write(p, pos, data) }

// WriteHint writes bytes that are safe to lose: they are checksummed, and the owner can do without them. So the file is
// not synced for them when it is evicted.
func (f *File) WriteHint(p []byte, pos int64) error { return f.write(p, pos, hints) }

func (f *File) write(p []byte, pos int64, written dirtiness) error {
	h, err := f.pin()
	if err != nil {
		return err
	}
	defer f.unpin(written)
	_, err = h.WriteAt(p, pos)
	return err
}

// Truncate sets the file's size. It counts as a Write.
func (f *File) Truncate(size int64) error {
	h, err := f.pin()
	if err != nil {
		return err
	}
	defer f.unpin(data)
	return h.Truncate(size)
}

// Touch opens the file now, which creates it if its mode says so.
func (f *File) Touch() error {
	if _, err := f.pin(); err != nil {
		return err
	}
	f.unpin(nothing)
	return nil
}

// Sync makes every finished write durable, and is free when there is none.
// Writes may go on meanwhile. After one failure it always fails.
func (f *File) Sync() error {
	f.syncing.Lock()
	defer f.syncing.Unlock()
	c := f.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if f.syncErr != nil || f.unsynced == nothing {
		return f.syncErr
	}
	if err := f.pinLocked(); err != nil {
		return err
	}
	defer f.unpinLocked()
	if f.syncErr == nil { // an eviction's fsync may have failed while this call waited
		f.unsynced = nothing
		h := f.handle
		f.syncErr = c.unlocked(h.Sync)
	}
	return f.syncErr
}

// Close waits for calls in progress, and then closes the file permanently. It does not sync: the owner has done that,
// or is deleting or abandoning the file.
func (f *File) Close() error {
	c := f.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	f.closed = true
	for f.inTransition || f.pins > 0 {
		f.changed.Wait()
	}
	if f.handle == nil {
		return nil
	}
	return c.release(f, false)
}

func (f *File) pin() (vfs.File, error) {
	f.cache.mu.Lock()
	defer f.cache.mu.Unlock()
	err := f.pinLocked()
	return f.handle, err
}

func (f *File) unpin(written dirtiness) {
	f.cache.mu.Lock()
	defer f.cache.mu.Unlock()
	f.unsynced = max(f.unsynced, written)
	f.unpinLocked()
}

func (f *File) pinLocked() error {
	c := f.cache
	for {
		switch {
		case f.closed:
			return fs.ErrClosed
		case f.inTransition:
			f.changed.Wait()
		case f.handle != nil:
			f.pins++
			f.leaveQueue()
			return nil
		case c.used < c.limit:
			return c.acquire(f)
		default:
			c.makeRoom()
		}
	}
}

func (f *File) unpinLocked() {
	if f.pins--; f.pins > 0 {
		return
	}
	c := f.cache
	if f.unsynced == data {
		c.dirty.push(f)
	} else {
		c.clean.push(f)
	}
	f.changed.Broadcast()
	c.room.Broadcast()
}

// makeRoom closes the least recently used idle file, preferring one that needs no fsync. If every file is pinned, it
// waits for a change.
func (c *Cache) makeRoom() {
	if f := c.clean.oldest; f != nil {
		_ = c.release(f, false) // nothing that matters is unsynced
	} else if f := c.dirty.oldest; f != nil {
		err := c.release(f, true)
		f.unsynced, f.syncErr = nothing, cmp.Or(f.syncErr, err)
	} else {
		c.room.Wait()
	}
}

// acquire opens and pins f.
func (c *Cache) acquire(f *File) error {
	defer f.changed.Broadcast()
	c.used++
	f.inTransition = true
	var h vfs.File
	mode := f.mode
	err := c.unlocked(func() (err error) {
		h, err = c.fs.Open(f.name, mode)
		return err
	})
	f.inTransition = false
	if err != nil {
		c.vacate()
		return err
	}
	f.handle, f.pins = h, 1
	return nil
}

func (c *Cache) release(f *File, syncFirst bool) error {
	defer f.changed.Broadcast()
	f.leaveQueue()
	h, syncFirst := f.handle, syncFirst && f.syncErr == nil
	f.handle, f.inTransition = nil, true
	err := c.unlocked(func() (err error) {
		if syncFirst {
			err = h.Sync()
		}
		return cmp.Or(err, h.Close())
	})
	f.inTransition = false
	c.vacate()
	return err
}

func (c *Cache) vacate() {
	c.used--
	c.room.Broadcast()
}

// unlocked releases c.mu, which the caller holds, runs io, and locks c.mu again.
func (c *Cache) unlocked(io func() error) error {
	c.mu.Unlock()
	defer c.mu.Lock()
	return io()
}
