package simdisk

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/arusmq/arus/internal/vfs"
)

var errWrongKind = errors.New("a file is not a folder, nor a folder a file")

// find returns the node at name, or nil if there is none. It also returns the parent folder and the last element of
// name.
func (d *Disk) find(op, name string) (n, dir *node, base string, err error) {
	n = d.root
	for part := range strings.FieldsFuncSeq(path.Clean("/"+filepath.ToSlash(name)), func(r rune) bool { return r == '/' }) {
		if n == nil {
			return nil, nil, "", &fs.PathError{Op: op, Path: name, Err: fs.ErrNotExist}
		}
		if !n.isDir() {
			return nil, nil, "", &fs.PathError{Op: op, Path: name, Err: errWrongKind}
		}
		n, dir, base = n.entries[part], n, part
	}
	return n, dir, base, nil
}

func (d *Disk) existing(op, name string) (*node, error) {
	n, _, _, err := d.find(op, name)
	if err == nil && n == nil {
		err = &fs.PathError{Op: op, Path: name, Err: fs.ErrNotExist}
	}
	return n, err
}

// Open implements vfs.FS.
func (d *Disk) Open(name string, mode vfs.Mode) (vfs.File, error) {
	if mode == vfs.Create {
		d.change()
	} else {
		d.mu.Lock()
	}
	defer d.mu.Unlock()
	n, err := d.open(name, mode)
	if err != nil {
		return nil, err
	}
	return &file{disk: d, node: n, name: name, writable: mode != vfs.ReadOnly}, nil
}

func (d *Disk) open(name string, mode vfs.Mode) (*node, error) {
	n, dir, base, err := d.find("open", name)
	switch {
	case err != nil:
		return nil, err
	case n == nil && mode == vfs.Create:
		n = &node{}
		dir.link(link{to: base, node: n})
	case n == nil:
		err = fs.ErrNotExist
	case n.isDir():
		err = errWrongKind
	case n.readOnly && mode != vfs.ReadOnly:
		err = fs.ErrPermission
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return n, nil
}

// Stat implements vfs.FS.
func (d *Disk) Stat(name string) (vfs.Info, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	n, err := d.existing("stat", name)
	if err != nil {
		return vfs.Info{}, err
	}
	return vfs.Info{Size: int64(len(n.data)), Dir: n.isDir(), ReadOnly: n.readOnly}, nil
}

// List implements vfs.FS.
func (d *Disk) List(dir string) ([]string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	n, err := d.existing("list", dir)
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(n.entries)), nil
}

// Mkdir implements vfs.FS.
func (d *Disk) Mkdir(name string) error {
	d.change()
	defer d.mu.Unlock()
	n, dir, base, err := d.find("mkdir", name)
	if err != nil {
		return err
	}
	if n != nil {
		return &fs.PathError{Op: "mkdir", Path: name, Err: fs.ErrExist}
	}
	dir.link(link{to: base, node: newDir()})
	return nil
}

// Rename implements vfs.FS. Between two folders it is not atomic under a power cut.
func (d *Disk) Rename(from, to string) error {
	d.change()
	defer d.mu.Unlock()
	if _, err := d.existing("rename", from); err != nil {
		return err
	}
	n, fromDir, fromBase, _ := d.find("rename", from)
	old, toDir, toBase, err := d.find("rename", to)
	switch {
	case err != nil:
		return err
	case old != nil && old.isDir():
		return &fs.PathError{Op: "rename", Path: to, Err: fs.ErrExist}
	case fromDir == toDir:
		toDir.link(link{from: fromBase, to: toBase, node: n})
	default:
		fromDir.link(link{from: fromBase})
		toDir.link(link{to: toBase, node: n})
	}
	return nil
}

// Remove implements vfs.FS.
func (d *Disk) Remove(name string) error {
	d.change()
	defer d.mu.Unlock()
	if n, dir, base, _ := d.find("remove", name); n != nil && dir != nil {
		n.empty()
		dir.link(link{from: base})
	}
	return nil
}

// empty unlinks a folder's entries one by one, so that a cut can leave some.
func (n *node) empty() {
	for _, name := range slices.Sorted(maps.Keys(n.entries)) {
		n.entries[name].empty()
		n.link(link{from: name})
	}
}

// SyncDir implements vfs.FS.
func (d *Disk) SyncDir(dir string) error {
	d.change()
	defer d.mu.Unlock()
	n, err := d.existing("sync", dir)
	if err != nil {
		return err
	}
	return d.sync(n, dir)
}

func (d *Disk) sync(n *node, name string) error {
	if d.syncErr != nil {
		n.writes = nil
		return &fs.PathError{Op: "sync", Path: name, Err: d.syncErr}
	}
	if !d.ignoreSyncs {
		n.sync()
	}
	return nil
}

// SetReadOnly implements vfs.FS. It is durable at once.
func (d *Disk) SetReadOnly(name string, readOnly bool) error {
	d.change()
	defer d.mu.Unlock()
	n, err := d.existing("chmod", name)
	if err == nil {
		n.readOnly = readOnly
	}
	return err
}

// Lock implements vfs.FS.
func (d *Disk) Lock(name string) (io.Closer, error) {
	d.change()
	defer d.mu.Unlock()
	n, err := d.open(name, vfs.Create)
	if err != nil {
		return nil, err
	}
	if d.locks[n] {
		return nil, vfs.ErrLocked
	}
	d.locks[n] = true
	return heldLock{d, n}, nil
}

type heldLock struct {
	disk *Disk
	node *node
}

func (l heldLock) Close() error {
	l.disk.mu.Lock()
	defer l.disk.mu.Unlock()
	delete(l.disk.locks, l.node)
	return nil
}

// FreeSpace implements vfs.FS.
func (d *Disk) FreeSpace(string) (int64, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.free, nil
}

// IsNetwork implements vfs.FS.
func (*Disk) IsNetwork(string) bool { return false }

// OpenFilesLimit implements vfs.FS.
func (*Disk) OpenFilesLimit() int { return 0 }
