// Package meta owns the small files beside a log's segments: where the log starts, where its history ends, the durable
// mark (how far it is known to be synced), and the dirty flag (a change to its files is under way). Of this module it
// calls only filecache, index and vfs.
package meta

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/filecache"
	"github.com/arusmq/arus/partitions/internal/index"
)

// The files' names in a partition's folder.
const (
	StartFile   = "start"
	HistoryFile = "history"
	MarkFile    = "durable"
	DirtyFile   = "unsettled"
)

const (
	// MaxTopicID is the length of the longest topic id.
	MaxTopicID = 255
	// UnknownTopicID is what a repair writes when both the start file and the mark file have lost the id.
	UnknownTopicID = "?"

	pointSize = 4 * 8
	slotSize  = 512 // a sector, so that a torn write harms one slot only
)

// ErrUnreadable means that a file is missing or fails its checksum.
var ErrUnreadable = errors.New("the file is missing or does not match its checksum")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Record is the content of the start file, the history file and each slot of the mark file. Each holds the topic id, so that
// the id survives damage to any one of them.
type Record struct {
	index.Point
	TopicID string
}

func (r Record) encode() []byte {
	b := make([]byte, 0, pointSize+1+len(r.TopicID)+4)
	for _, v := range [...]uint64{r.Index, r.Term, uint64(r.Offset), uint64(r.Time)} {
		b = binary.LittleEndian.AppendUint64(b, v)
	}
	b = append(append(b, byte(len(r.TopicID))), r.TopicID...)
	return binary.LittleEndian.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

func decode(b []byte) (r Record, ok bool) {
	if len(b) <= pointSize {
		return r, false
	}
	le := binary.LittleEndian
	size := pointSize + 1 + int(b[pointSize])
	if len(b) < size+4 || le.Uint32(b[size:]) != crc32.Checksum(b[:size], castagnoli) {
		return r, false
	}
	r.Index, r.Term = le.Uint64(b), le.Uint64(b[8:])
	r.Offset, r.Time = int64(le.Uint64(b[16:])), int64(le.Uint64(b[24:]))
	r.TopicID = string(b[pointSize+1 : size])
	return r, true
}

// read returns the intact record with the highest Raft index among a file's slots.
func read(fsys vfs.FS, name string) (Record, error) {
	f, err := fsys.Open(name, vfs.ReadOnly)
	if errors.Is(err, fs.ErrNotExist) {
		return Record{}, ErrUnreadable
	} else if err != nil {
		return Record{}, err
	}
	defer f.Close()
	b := make([]byte, 2*slotSize)
	n, err := f.ReadAt(b, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return Record{}, err
	}
	best, err := Record{}, ErrUnreadable
	for pos := 0; pos < n; pos += slotSize {
		if r, ok := decode(b[pos:n]); ok && r.Index >= best.Index {
			best, err = r, nil
		}
	}
	return best, err
}

// Init writes the start and the mark of an empty log into a folder that is not in use yet. The caller syncs the folder.
func Init(fsys vfs.FS, dir string, start Record) error {
	if err := vfs.WriteNew(fsys, filepath.Join(dir, StartFile), start.encode()); err != nil {
		return err
	}
	return vfs.WriteNew(fsys, filepath.Join(dir, MarkFile), start.encodeMark())
}

// SetDirty creates the dirty flag. Call it before a change that shortens or replaces a log's files. If the process dies
// before it has synced that change, the folder may look intact and yet not be durable, and the flag tells the next
// start to sync it. The flag itself needs no sync, because whatever is found after a power cut is durable.
func SetDirty(fsys vfs.FS, dir string) error {
	return vfs.Touch(fsys, filepath.Join(dir, DirtyFile))
}

// ClearDirty removes the dirty flag. Call it once the folder and its last segment are durable.
func ClearDirty(fsys vfs.FS, dir string) error { return fsys.Remove(filepath.Join(dir, DirtyFile)) }

// ReadStart returns where the log in dir starts.
func ReadStart(fsys vfs.FS, dir string) (Record, error) {
	return read(fsys, filepath.Join(dir, StartFile))
}

// WriteStart sets the start, atomically and durably.
func WriteStart(fsys vfs.FS, dir string, r Record) error {
	return vfs.WriteFile(fsys, filepath.Join(dir, StartFile), r.encode())
}

// ReadHistoryEnd returns the point up to which the log in dir may have been rewritten. Only such a log has the file.
func ReadHistoryEnd(fsys vfs.FS, dir string) (Record, error) {
	return read(fsys, filepath.Join(dir, HistoryFile))
}

// WriteHistoryEnd sets that point, atomically and durably.
func WriteHistoryEnd(fsys vfs.FS, dir string, r Record) error {
	return vfs.WriteFile(fsys, filepath.Join(dir, HistoryFile), r.encode())
}

// ReadMark returns a point up to which the log in dir was durable.
func ReadMark(fsys vfs.FS, dir string) (Record, error) {
	return read(fsys, filepath.Join(dir, MarkFile))
}

// CreateMark makes a new mark file, atomically and durably.
func CreateMark(fsys vfs.FS, dir string, r Record) error {
	return vfs.WriteFile(fsys, filepath.Join(dir, MarkFile), r.encodeMark())
}

func (r Record) encodeMark() []byte {
	slots := make([]byte, 2*slotSize)
	copy(slots[floorSlot:], r.encode())
	copy(slots[liveSlot:], r.encode())
	return slots
}

// The mark file has two slots. The live slot is overwritten after every fsync of the log, and nothing waits for that
// write to be durable, because an older value is still a correct lower bound of what is synced. The floor slot is the
// fallback for when a power cut tears the live slot, so it is never written in place.
const (
	floorSlot = 0
	liveSlot  = slotSize
)

// Mark writes a log's mark file, for one goroutine at a time.
type Mark struct {
	cache        *filecache.Cache
	file         *filecache.File
	dir, topicID string
}

// OpenMark returns the writer of an existing mark file.
func OpenMark(cache *filecache.Cache, dir, topicID string) *Mark {
	return &Mark{cache, cache.File(filepath.Join(dir, MarkFile), vfs.ReadWrite), dir, topicID}
}

// Advance records that the log is durable up to p. It does not sync, so the record survives the death of the process
// but may not survive a power cut.
func (m *Mark) Advance(p index.Point) error {
	return m.file.WriteHint(Record{p, m.topicID}.encode(), liveSlot)
}

// Set durably moves the mark to p, which may lower it, by replacing the file.
func (m *Mark) Set(p index.Point) error {
	if err := m.file.Close(); err != nil {
		return err
	}
	m.file = m.cache.File(m.file.Name(), vfs.ReadWrite)
	return CreateMark(m.cache.FS(), m.dir, Record{p, m.topicID})
}

// Sync makes the last Advance durable.
func (m *Mark) Sync() error { return m.file.Sync() }

// Close releases the file.
func (m *Mark) Close() error { return m.file.Close() }
