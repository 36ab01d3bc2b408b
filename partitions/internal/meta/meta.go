// Package meta keeps the two small files that bound a log: where it starts, and
// how far it is known to be durable.
package meta

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"path/filepath"

	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/filecache"
	"github.com/arusmq/arus/partitions/internal/index"
)

// The files' names in a partition's folder.
const (
	StartFile = "start"
	MarkFile  = "durable"
)

const (
	// MaxTopicID is the length of the longest topic id.
	MaxTopicID = 255
	// UnknownTopicID is what a repair writes when both files have lost the id.
	UnknownTopicID = "?"

	pointSize = 4 * 8
	slotSize  = 512 // a sector, so that a torn write harms one slot only
)

// ErrUnreadable means that a file is missing or fails its checksum.
var ErrUnreadable = errors.New("the file is missing or does not match its checksum")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Record is the content of the start file and of each slot of the mark. All hold
// the topic id, so that it outlives damage to one of them.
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

// read returns the furthest intact record in a file's slots.
func read(fsys vfs.FS, name string) (Record, error) {
	b, err := vfs.ReadFile(fsys, name, 2*slotSize)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Record{}, err
	}
	best, err := Record{}, ErrUnreadable
	for pos := 0; pos < len(b); pos += slotSize {
		if r, ok := decode(b[pos:]); ok && r.Index >= best.Index {
			best, err = r, nil
		}
	}
	return best, err
}

// ReadStart returns where the log in dir starts.
func ReadStart(fsys vfs.FS, dir string) (Record, error) {
	return read(fsys, filepath.Join(dir, StartFile))
}

// WriteStart sets the start, atomically and durably.
func WriteStart(fsys vfs.FS, dir string, r Record) error {
	return vfs.WriteFile(fsys, filepath.Join(dir, StartFile), r.encode())
}

// ReadMark returns a point up to which the log in dir was durable.
func ReadMark(fsys vfs.FS, dir string) (Record, error) {
	return read(fsys, filepath.Join(dir, MarkFile))
}

// CreateMark makes a new mark file, atomically and durably.
func CreateMark(fsys vfs.FS, dir string, r Record) error {
	slots := make([]byte, 2*slotSize)
	copy(slots[floorSlot:], r.encode())
	copy(slots[liveSlot:], r.encode())
	return vfs.WriteFile(fsys, filepath.Join(dir, MarkFile), slots)
}

// The live slot is overwritten after every fsync of the log and never waited
// for: any version of it is a true lower bound. The floor is there for when a
// power cut tears the live one, so it is never written in place.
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

// Advance notes that the log is durable up to p. The note survives the death of
// the process, and perhaps a power cut.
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
