package vfs

import (
	"os"

	"golang.org/x/sys/unix"
)

// On macOS, os.File.Sync is F_FULLFSYNC, which also empties the drive's cache.
func syncData(f *os.File) error { return f.Sync() }

func (osFS) IsNetwork(dir string) bool {
	var st unix.Statfs_t
	return unix.Statfs(dir, &st) == nil && st.Flags&unix.MNT_LOCAL == 0
}
