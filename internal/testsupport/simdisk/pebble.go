package simdisk

import (
	"io"
	"os"

	pebblevfs "github.com/cockroachdb/pebble/v2/vfs"
)

// Pebble implements vfs.FS.
func (d *Disk) Pebble() pebblevfs.FS { return pebbleFS{d.pebble, d} }

// pebbleFS makes Pebble's changes count toward a planned power cut, and blocks them while one is in progress.
type pebbleFS struct {
	pebblevfs.FS
	disk *Disk
}

// changing runs op as one operation that changes the disk.
func changing[T any](d *Disk, op func() (T, error)) (T, error) {
	d.change()
	defer d.mu.Unlock()
	return op()
}

func (d *Disk) do(op func() error) error {
	d.change()
	defer d.mu.Unlock()
	return op()
}

func (p pebbleFS) wrap(f pebblevfs.File, err error) (pebblevfs.File, error) {
	if err != nil {
		return nil, err
	}
	return pebbleFile{f, p.disk}, nil
}

func (p pebbleFS) Create(name string, c pebblevfs.DiskWriteCategory) (pebblevfs.File, error) {
	return p.wrap(changing(p.disk, func() (pebblevfs.File, error) { return p.FS.Create(name, c) }))
}

func (p pebbleFS) OpenReadWrite(name string, c pebblevfs.DiskWriteCategory, opts ...pebblevfs.OpenOption) (pebblevfs.File, error) {
	return p.wrap(changing(p.disk, func() (pebblevfs.File, error) { return p.FS.OpenReadWrite(name, c, opts...) }))
}

func (p pebbleFS) ReuseForWrite(from, to string, c pebblevfs.DiskWriteCategory) (pebblevfs.File, error) {
	return p.wrap(changing(p.disk, func() (pebblevfs.File, error) { return p.FS.ReuseForWrite(from, to, c) }))
}

func (p pebbleFS) OpenDir(name string) (pebblevfs.File, error) { return p.wrap(p.FS.OpenDir(name)) }

func (p pebbleFS) Lock(name string) (io.Closer, error) {
	return changing(p.disk, func() (io.Closer, error) { return p.FS.Lock(name) })
}

func (p pebbleFS) Link(from, to string) error {
	return p.disk.do(func() error { return p.FS.Link(from, to) })
}

func (p pebbleFS) Rename(from, to string) error {
	return p.disk.do(func() error { return p.FS.Rename(from, to) })
}

func (p pebbleFS) Remove(name string) error {
	return p.disk.do(func() error { return p.FS.Remove(name) })
}

func (p pebbleFS) RemoveAll(name string) error {
	return p.disk.do(func() error { return p.FS.RemoveAll(name) })
}

func (p pebbleFS) MkdirAll(dir string, perm os.FileMode) error {
	return p.disk.do(func() error { return p.FS.MkdirAll(dir, perm) })
}

func (p pebbleFS) Unwrap() pebblevfs.FS { return p.FS }

type pebbleFile struct {
	pebblevfs.File
	disk *Disk
}

func (f pebbleFile) Write(b []byte) (int, error) {
	return changing(f.disk, func() (int, error) { return f.File.Write(b) })
}

func (f pebbleFile) WriteAt(b []byte, pos int64) (int, error) {
	return changing(f.disk, func() (int, error) { return f.File.WriteAt(b, pos) })
}

func (f pebbleFile) Sync() error {
	return f.disk.do(func() error {
		if f.disk.ignoreSyncs {
			return nil
		}
		return f.File.Sync()
	})
}

func (f pebbleFile) SyncData() error { return f.Sync() }
