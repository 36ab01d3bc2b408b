// Package vfs is the file-system interface through which the broker does all of its disk I/O, with its implementation
// for each operating system. It calls no other package of this module.
//
// All file access goes through FS so that a test can cut the power. Killing a process would prove nothing about fsync,
// because it leaves the page cache intact.
package vfs

import (
	"errors"
	"io"

	pebblevfs "github.com/cockroachdb/pebble/v2/vfs"
)

// FS is a file system. A file's bytes are durable after File.Sync, and its name
// after SyncDir of its folder. A missing file gives an error that matches
// fs.ErrNotExist.
type FS interface {
	Open(name string, mode Mode) (File, error)
	Stat(name string) (Info, error)
	// List returns the names in a folder, sorted.
	List(dir string) ([]string, error)
	Mkdir(dir string) error
	// Rename replaces any file at the new name, atomically.
	Rename(from, to string) error
	// Remove deletes a file or a whole folder. A missing one is no error.
	Remove(name string) error
	SyncDir(dir string) error
	SetReadOnly(name string, readOnly bool) error
	// Lock creates and holds a file until Close or the end of the process. It
	// returns ErrLocked if another holder, in any process, has it.
	Lock(name string) (io.Closer, error)

	// FreeSpace returns the bytes that this user may still write under dir.
	FreeSpace(dir string) (int64, error)
	// IsNetwork reports whether dir is known to be on a network file system.
	IsNetwork(dir string) bool
	// OpenFilesLimit returns the process's limit, or 0 if none is known.
	OpenFilesLimit() int

	// Pebble returns the same disk in the form that Pebble needs.
	Pebble() pebblevfs.FS
}

// File is an open file. All methods but CopyTo may be called concurrently.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Truncate(size int64) error
	Sync() error
	// CopyTo writes the n bytes at pos to w, with sendfile(2) where w allows it.
	// It returns io.EOF if the file ends first.
	CopyTo(w io.Writer, pos, n int64) (int64, error)
}

// Mode says how to open a file.
type Mode int

// The ways to open a file.
const (
	ReadOnly  Mode = iota
	ReadWrite      // the file must exist
	Create         // read and write; makes a missing file and keeps an existing one's bytes
)

// Info describes a file or a folder.
type Info struct {
	Size     int64
	Dir      bool
	ReadOnly bool
}

// ErrLocked means that someone else holds a lock.
var ErrLocked = errors.New("the file is locked")
