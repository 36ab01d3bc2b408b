package simdisk

import (
	"io"
	"io/fs"
	"slices"
)

type file struct {
	disk     *Disk
	node     *node
	name     string
	writable bool
	closed   bool
}

func (f *file) check(op string, writes bool) error {
	switch {
	case f.closed:
		return &fs.PathError{Op: op, Path: f.name, Err: fs.ErrClosed}
	case writes && !f.writable:
		return &fs.PathError{Op: op, Path: f.name, Err: fs.ErrPermission}
	}
	return nil
}

func (f *file) ReadAt(p []byte, pos int64) (int, error) {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	if err := f.check("read", false); err != nil {
		return 0, err
	}
	n := copy(p, f.node.data[min(pos, int64(len(f.node.data))):])
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (f *file) CopyTo(w io.Writer, pos, n int64) (int64, error) {
	return io.CopyN(w, io.NewSectionReader(f, pos, n), n)
}

func (f *file) WriteAt(p []byte, pos int64) (n int, err error) {
	f.disk.change()
	defer f.disk.mu.Unlock()
	if err := f.check("write", true); err != nil {
		return 0, err
	}
	if f.disk.writeErr != nil {
		p, err = p[:len(p)/2], &fs.PathError{Op: "write", Path: f.name, Err: f.disk.writeErr}
	}
	f.node.write(write{pos: int(pos), data: slices.Clone(p)})
	return len(p), err
}

func (f *file) Truncate(size int64) error {
	f.disk.change()
	defer f.disk.mu.Unlock()
	if err := f.check("truncate", true); err != nil {
		return err
	}
	f.node.write(write{pos: int(size), truncate: true})
	return nil
}

func (f *file) Sync() error {
	f.disk.change()
	defer f.disk.mu.Unlock()
	if err := f.check("sync", false); err != nil {
		return err
	}
	return f.disk.sync(f.node, f.name)
}

func (f *file) Close() error {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	err := f.check("close", false)
	f.closed = true
	return err
}
