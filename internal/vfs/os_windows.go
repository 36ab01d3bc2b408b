package vfs

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// openFile opens a file so that it can be deleted or renamed while it is open.
// os.Root asks Windows for that with FILE_SHARE_DELETE, and os.OpenFile does not.
func openFile(name string, flags int) (*os.File, error) {
	folder, err := os.OpenRoot(filepath.Dir(name))
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return folder.OpenFile(filepath.Base(name), flags, filePerm)
}

// rename can replace a file that is open. os.Root asks Windows for that
// with FILE_RENAME_POSIX_SEMANTICS, and os.Rename does not.
func rename(from, to string) error {
	if filepath.Dir(from) != filepath.Dir(to) {
		return os.Rename(from, to)
	}
	folder, err := os.OpenRoot(filepath.Dir(from))
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Rename(filepath.Base(from), filepath.Base(to))
}

func syncData(f *os.File) error { return f.Sync() }

// SyncDir does nothing: Windows cannot sync a folder, and NTFS journals names.
func (osFS) SyncDir(string) error { return nil }

func (osFS) OpenFilesLimit() int { return 0 }

func (osFS) IsNetwork(dir string) bool {
	abs, err := filepath.Abs(dir)
	if err != nil {
		return false
	}
	root, err := windows.UTF16PtrFromString(filepath.VolumeName(abs) + `\`)
	return err == nil && windows.GetDriveType(root) == windows.DRIVE_REMOTE
}

func lock(f *os.File) error {
	const flags = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	err := windows.LockFileEx(windows.Handle(f.Fd()), flags, 0, 1, 0, new(windows.Overlapped))
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return ErrLocked
	}
	return os.NewSyscallError("LockFileEx", err)
}
