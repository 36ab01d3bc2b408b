package partitions

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/meta"
	"github.com/arusmq/arus/partitions/internal/segment"
)

// The format versions that this build reads. A new folder has the oldest version until RaiseFormat is called. That lets
// an earlier release open the folder for as long as the cluster is at that release's feature level.
const (
	oldestFormat = 1
	newestFormat = 2
)

// Names in a data folder. None can clash with a partition's folder, whose name ends in "-<number>".
const (
	versionFile   = "version"
	lockFile      = "lock"
	scratchPrefix = "@scratch." // a partition's folder that is being created or removed
	copyPrefix    = "@copy."    // a copy of a leader's history, which is to replace a partition's folder
)

const (
	maxFolderName = 255
	maxSmallFile  = 256
)

// ID names a partition.
type ID struct {
	Topic     string
	TopicID   string // distinguishes the topic from an earlier one of the same name
	Partition int32
}

func (id ID) folder() string { return id.Topic + "-" + strconv.Itoa(int(id.Partition)) }

func (id ID) check() error {
	switch {
	case id.Topic == "" || id.Partition < 0 || strings.ContainsAny(id.Topic, "/\\\x00"):
		return fmt.Errorf("%q cannot be the name of a partition's folder", id.folder())
	case len(id.folder()) > maxFolderName:
		return fmt.Errorf("the folder name %q is longer than %d bytes", id.folder(), maxFolderName)
	case len(id.TopicID) > meta.MaxTopicID:
		return fmt.Errorf("the id of topic %q is longer than %d bytes", id.Topic, meta.MaxTopicID)
	}
	return nil
}

// covers reports whether a folder belongs to id's topic. stored is the ID that was read from the folder's files. A
// folder that has lost its topic id is assumed to belong.
func (id ID) covers(stored ID) bool {
	return stored.TopicID == id.TopicID || stored.TopicID == meta.UnknownTopicID
}

// checkOwns returns an error unless dir belongs to id's topic. stored is the ID that was read from dir's files.
func (id ID) checkOwns(dir string, stored ID) error {
	if id.covers(stored) {
		return nil
	}
	return fmt.Errorf("%s belongs to another topic of the same name (id %q, not %q); move it out of the data folder",
		dir, stored.TopicID, id.TopicID)
}

// identify returns the ID of the partition in dir, even if its files are damaged. It returns ErrNotFound if dir is not
// a partition's folder.
func identify(fsys vfs.FS, dir string) (ID, error) {
	name := filepath.Base(dir)
	dash := strings.LastIndexByte(name, '-')
	number, _ := strconv.ParseInt(name[dash+1:], 10, 32)
	id := ID{Topic: name[:max(dash, 0)], Partition: int32(number)}
	if id.folder() != name || id.check() != nil {
		return ID{}, ErrNotFound
	}
	r, err := meta.ReadStart(fsys, dir)
	if err != nil {
		if info, err := fsys.Stat(dir); errors.Is(err, fs.ErrNotExist) || err == nil && !info.Dir {
			return ID{}, ErrNotFound
		}
	}
	if errors.Is(err, meta.ErrUnreadable) {
		r, err = meta.ReadMark(fsys, dir)
	}
	if !errors.Is(err, meta.ErrUnreadable) {
		id.TopicID = r.TopicID
		return id, err
	}
	names, err := fsys.List(dir)
	if err == nil && len(segment.Bases(names, segment.LogSuffix)) == 0 && !slices.Contains(names, meta.StartFile) {
		return ID{}, ErrNotFound
	}
	id.TopicID = meta.UnknownTopicID
	return id, err
}

// listPartitions returns the partitions in a data folder, in the order of their names.
func listPartitions(fsys vfs.FS, dir string) ([]ID, error) {
	names, err := fsys.List(dir)
	if err != nil {
		return nil, err
	}
	var ids []ID
	for _, name := range names {
		id, err := identify(fsys, filepath.Join(dir, name))
		if err == nil {
			ids = append(ids, id)
		} else if !errors.Is(err, ErrNotFound) {
			return nil, err
		}
	}
	return ids, nil
}

// checkVersion returns the format version of dir, or 0 if it has not been set up. It refuses a newer format.
func checkVersion(fsys vfs.FS, dir string) (int, error) {
	name := filepath.Join(dir, versionFile)
	text, err := vfs.ReadFile(fsys, name, maxSmallFile)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	version, err := strconv.Atoi(strings.TrimSpace(string(text)))
	switch {
	case err != nil || version < oldestFormat:
		return 0, fmt.Errorf("%s holds %q instead of a format version; check that %s is an Arus data folder", name, text, dir)
	case version > newestFormat:
		return 0, fmt.Errorf("the data folder %s has format version %d, written by a newer Arus, and this one reads versions up to %d; upgrade Arus or use another folder",
			dir, version, newestFormat)
	}
	return version, nil
}

func writeVersion(fsys vfs.FS, dir string, version int) error {
	return vfs.WriteFile(fsys, filepath.Join(dir, versionFile), fmt.Appendln(nil, version))
}

// RaiseFormat durably marks the data folder with a format version, so that releases
// which do not know that version refuse the folder. It never lowers the version.
func (s *Store) RaiseFormat(version int) error {
	current, err := checkVersion(s.fs, s.dir)
	if err != nil || current >= version {
		return err
	}
	return writeVersion(s.fs, s.dir, version)
}

// lockFolder locks a data folder for this process. It refuses a folder of a newer format without writing to it.
func lockFolder(fsys vfs.FS, dir string) (io.Closer, error) {
	if _, err := checkVersion(fsys, dir); err != nil {
		return nil, err
	}
	lock, err := fsys.Lock(filepath.Join(dir, lockFile))
	if errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("the data folder %s is in use by another broker or a repair (%w); stop that first or use another folder", dir, err)
	}
	return lock, err
}

// prepareFolder sets up a locked data folder, or tidies it after a crash.
func prepareFolder(fsys vfs.FS, dir string) error {
	version, err := checkVersion(fsys, dir)
	if err == nil && version == 0 {
		err = writeVersion(fsys, dir, oldestFormat)
	}
	if err != nil {
		return err
	}
	return clearScratch(fsys, dir)
}

func scratchName(dir string) string { return filepath.Join(dir, scratchPrefix+rand.Text()) }

func clearScratch(fsys vfs.FS, dir string) error {
	// A process that was killed may have left renames that are not durable yet.
	if err := fsys.SyncDir(dir); err != nil {
		return err
	}
	names, err := fsys.List(dir)
	for _, name := range names {
		if strings.HasPrefix(name, scratchPrefix) {
			err = errors.Join(err, fsys.Remove(filepath.Join(dir, name)))
		}
	}
	return err
}
