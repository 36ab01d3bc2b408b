package vfs

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
)

// TempSuffix ends the name of a file that Replace has not finished. One that is
// found after a crash can be deleted.
const TempSuffix = ".tmp"

// MkdirAll durably creates dir and any missing parents.
func MkdirAll(fsys FS, dir string) error {
	dir = filepath.Clean(dir)
	parent := filepath.Dir(dir)
	if _, err := fsys.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := MkdirAll(fsys, parent); err != nil {
		return err
	}
	if err := fsys.Mkdir(dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return fsys.SyncDir(parent)
}

// ReadFile returns a file's first limit bytes, or all of a shorter file.
func ReadFile(fsys FS, name string, limit int64) ([]byte, error) {
	f, err := fsys.Open(name, ReadOnly)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.NewSectionReader(f, 0, limit))
	return data, errors.Join(err, f.Close())
}

// WriteNew makes a file and syncs its bytes, but not its folder. It is not atomic, so use it only in a folder that
// nothing reads until the folder is complete.
func WriteNew(fsys FS, name string, data []byte) error {
	f, err := fsys.Open(name, Create)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, 0); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// Touch makes an empty file unless there is one of that name. It syncs nothing.
func Touch(fsys FS, name string) error {
	f, err := fsys.Open(name, Create)
	if err != nil {
		return err
	}
	return f.Close()
}

// WriteFile is Replace for a byte slice.
func WriteFile(fsys FS, name string, data []byte) error {
	return Replace(fsys, name, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// Replace durably sets a file to what fill writes. After a crash the file is
// either as it was or complete.
func Replace(fsys FS, name string, fill func(io.Writer) error) error {
	temp := name + TempSuffix
	if err := writeSynced(fsys, temp, fill); err != nil {
		return errors.Join(err, fsys.Remove(temp))
	}
	if err := fsys.Rename(temp, name); err != nil {
		return err
	}
	return fsys.SyncDir(filepath.Dir(name))
}

func writeSynced(fsys FS, name string, fill func(io.Writer) error) (err error) {
	f, err := fsys.Open(name, Create)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if err := f.Truncate(0); err != nil {
		return err
	}
	w := bufio.NewWriter(io.NewOffsetWriter(f, 0))
	if err := fill(w); err != nil {
		return err
	}
	if err := w.Flush(); err != nil {
		return err
	}
	return f.Sync()
}
