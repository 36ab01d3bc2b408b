package vfs

import (
	"errors"
	"io"
	"os"

	pebblevfs "github.com/cockroachdb/pebble/v2/vfs"
)

// OS is the operating system's file system.
var OS FS = osFS{}

// Records are users' data, so nobody outside the broker's group may read them.
const (
	dirPerm   = 0o750
	filePerm  = 0o640
	writeBits = 0o222
	ownerBit  = 0o200
)

type osFS struct{}

var openFlags = [...]int{ReadOnly: os.O_RDONLY, ReadWrite: os.O_RDWR, Create: os.O_RDWR | os.O_CREATE}

func (osFS) Open(name string, mode Mode) (File, error) {
	f, err := openFile(name, openFlags[mode])
	if err != nil {
		return nil, err
	}
	return osFile{f}, nil
}

func (osFS) Stat(name string) (Info, error) {
	info, err := os.Stat(name)
	if err != nil {
		return Info{}, err
	}
	return Info{Size: info.Size(), Dir: info.IsDir(), ReadOnly: info.Mode()&writeBits == 0}, nil
}

func (osFS) List(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name()
	}
	return names, err
}

func (osFS) Mkdir(dir string) error       { return os.Mkdir(dir, dirPerm) }
func (osFS) Rename(from, to string) error { return rename(from, to) }
func (osFS) Remove(name string) error     { return os.RemoveAll(name) }
func (osFS) Pebble() pebblevfs.FS         { return pebblevfs.Default }

func (osFS) SetReadOnly(name string, readOnly bool) error {
	info, err := os.Stat(name)
	if err != nil {
		return err
	}
	if readOnly {
		return os.Chmod(name, info.Mode()&^writeBits)
	}
	return os.Chmod(name, info.Mode()|ownerBit)
}

func (osFS) Lock(name string) (io.Closer, error) {
	f, err := openFile(name, openFlags[Create])
	if err != nil {
		return nil, err
	}
	if err := lock(f); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (osFS) FreeSpace(dir string) (int64, error) {
	usage, err := pebblevfs.Default.GetDiskUsage(dir)
	return int64(usage.AvailBytes), err
}

type osFile struct{ *os.File }

func (f osFile) Sync() error { return syncData(f.File) }

func (f osFile) CopyTo(w io.Writer, pos, n int64) (int64, error) {
	if _, err := f.Seek(pos, io.SeekStart); err != nil {
		return 0, err
	}
	// CopyN offers w an *os.File behind an io.LimitedReader, the shape that the
	// net package turns into sendfile(2).
	return io.CopyN(w, f.File, n)
}
