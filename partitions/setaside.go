package partitions

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"github.com/arusmq/arus/internal/vfs"
)

// Data that a broker must not use might still be the only copy of some records. So it is set aside: it moves to a
// folder of its own in the data folder, for a person to delete.
const (
	oldCopyPrefix  = "old-copy."
	divergedPrefix = "diverged."
	// oldCopyFile marks the data folder as an old copy, such as a restored backup. It holds the name of the folder that
	// all of the data is to move to.
	oldCopyFile = "old-copy"
)

func setAsideName(prefix string) string {
	return prefix + time.Now().UTC().Format("20060102T150405.000Z")
}

// SetAside closes a log and moves its folder out of use. It returns where the folder is.
func (s *Store) SetAside(id ID) (string, error) {
	target := filepath.Join(s.dir, setAsideName(divergedPrefix))
	_, err := s.withFolder(id, func(_ string, open *Log) (*Log, error) {
		if open != nil {
			s.mu.Lock()
			delete(s.logs, id.folder())
			s.mu.Unlock()
			if err := open.close(true); err != nil {
				return nil, err
			}
		}
		return nil, s.moveLogs(target, id)
	})
	return filepath.Join(target, id.folder()), err
}

func (s *Store) moveLogs(target string, ids ...ID) error {
	if err := vfs.MkdirAll(s.fs, target); err != nil {
		return err
	}
	for _, id := range ids {
		if err := s.fs.Rename(filepath.Join(s.dir, id.folder()), filepath.Join(target, id.folder())); err != nil {
			return err
		}
	}
	return errors.Join(s.fs.SyncDir(target), s.fs.SyncDir(s.dir))
}

// MarkOldCopy durably marks the data folder as an old copy, such as a restored backup, so that the next SetAsideOldCopy
// empties it.
func (s *Store) MarkOldCopy() error {
	return vfs.WriteFile(s.fs, filepath.Join(s.dir, oldCopyFile), fmt.Appendln(nil, setAsideName(oldCopyPrefix)))
}

// SetAsideOldCopy moves every log into a subfolder if MarkOldCopy has marked the data folder, and returns the
// subfolder's path. It returns "" if there is no mark. It calls moveRest to move the broker's other files, and might
// call it again after a crash. It must be called before any log is loaded.
func (s *Store) SetAsideOldCopy(moveRest func(target string) error) (string, error) {
	mark := filepath.Join(s.dir, oldCopyFile)
	text, err := vfs.ReadFile(s.fs, mark, maxSmallFile)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	target := filepath.Join(s.dir, filepath.Base(strings.TrimSpace(string(text))))
	if !strings.HasPrefix(filepath.Base(target), oldCopyPrefix) {
		return "", fmt.Errorf("%s is damaged; start the broker with an empty data folder", mark)
	}
	ids, err := s.List()
	if err != nil {
		return "", err
	}
	version, err := checkVersion(s.fs, s.dir)
	if err != nil {
		return "", err
	}
	steps := []func() error{
		func() error { return s.moveLogs(target, ids...) },
		func() error { return writeVersion(s.fs, target, version) },
		func() error { return moveRest(target) },
		func() error { return s.fs.Remove(mark) },
		func() error { return s.fs.SyncDir(s.dir) },
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return "", fmt.Errorf("moving an old copy of the data to %s: %w", target, err)
		}
	}
	return target, nil
}
