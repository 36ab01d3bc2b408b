package journal

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"slices"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/partitions/internal/index"
)

// A file is a run of blocks, each padded to whole pages so that no write touches
// a sector of the block before it:
//
//	block   file id (8) | size of the records (4) | checksum of all else (4) | records
//	record  segment's base offset (8) | position (8) | size of the frames (4) | size of the folder's name (1) | name | frames
//
// Files are reused, so the id distinguishes a block from a stale one that an earlier use left there.
const (
	pageSize       = 4 << 10
	blockOverhead  = 16
	recordOverhead = 21
	maxBlockSize   = 2 << 20
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// idStep is added to a file's id to get the next file's. It changes every byte of the id, so that a torn write cannot
// turn an old id into the new one.
const idStep = 0x9e3779b97f4a7c15

// A label is the information in a journal file's name. The size reveals a file that was cut short, and previousEnd
// reveals that the previous journal file has lost its last block.
type label struct {
	id          uint64
	size        int64
	previousEnd int64 // the durable bytes of the previous journal file, if that was not yet retired when this one began
}

const labelFormat = "%016x.%d.%d"

func (l label) String() string { return fmt.Sprintf(labelFormat, l.id, l.size, l.previousEnd) }

func parseLabel(name string) (l label, ok bool) {
	_, err := fmt.Sscanf(name, labelFormat, &l.id, &l.size, &l.previousEnd)
	return l, err == nil && name == l.String() && l.size%pageSize == 0
}

func padded(size int) int { return (size + pageSize - 1) &^ (pageSize - 1) }

// pack fills buf with a block of the leading pieces, and returns how many it holds. It leaves the header for seal to
// fill in. It stops at a piece that cannot be read back whole from its segment.
func pack(buf []byte, pieces []Piece) (block []byte, n int) {
	block = slices.Grow(buf[:0], blockOverhead)[:blockOverhead]
	for _, p := range pieces {
		end := len(block) + recordOverhead + len(p.Folder) + p.Range.Size()
		if end > maxBlockSize {
			break
		}
		b := le.AppendUint64(block, uint64(p.Segment.Start().Offset))
		b = le.AppendUint64(b, uint64(p.Range.From.Pos))
		b = le.AppendUint32(b, uint32(p.Range.Size()))
		b = append(append(b, byte(len(p.Folder))), p.Folder...)
		b, _ = p.Segment.Read(b, p.Range) // The log's own fsync and reads report any error.
		if len(b) != end {
			break
		}
		block, n = b, n+1
	}
	return block, n
}

// seal gives a packed block its header and its padding.
func seal(block []byte, id uint64) []byte {
	le.PutUint64(block, id)
	le.PutUint32(block[8:], uint32(len(block)-blockOverhead))
	le.PutUint32(block[12:], checksum(block))
	return append(block, make([]byte, padded(len(block))-len(block))...)
}

func checksum(block []byte) uint32 {
	return crc32.Update(crc32.Checksum(block[:12], castagnoli), castagnoli, block[blockOverhead:])
}

// A Record is a piece as the journal keeps it.
type Record struct {
	Folder    string
	Base, Pos int64 // the segment's base offset, and the frames' byte position in it
	Frames    []byte
	From, To  index.Point // the points before and after Frames, except that From has the first frame's term and time
}

// unpack returns a block's records, which alias its bytes. ok is false unless the whole block is valid.
func unpack(block []byte) (records []Record, ok bool) {
	if le.Uint32(block[12:]) != checksum(block) {
		return nil, false
	}
	for b := block[blockOverhead:]; len(b) > 0; {
		if len(b) < recordOverhead {
			return nil, false
		}
		frames := recordOverhead + int(b[20])
		end := int64(frames) + int64(le.Uint32(b[16:]))
		if end > int64(len(b)) {
			return nil, false
		}
		r := Record{Folder: string(b[recordOverhead:frames]), Base: int64(le.Uint64(b)), Pos: int64(le.Uint64(b[8:])), Frames: b[frames:end]}
		r.From, r.To, ok = boundsOf(r.Frames)
		if !ok || r.Base < 0 || r.Pos < 0 || !isFolderName(r.Folder) {
			return nil, false
		}
		records, b = append(records, r), b[end:]
	}
	return records, true
}

func isFolderName(name string) bool {
	return filepath.IsLocal(name) && name != "." && filepath.Base(name) == name
}

func boundsOf(run []byte) (from, to index.Point, ok bool) {
	for rest := run; ; {
		f, after, err := batch.Next(rest)
		if err != nil {
			return from, to, false
		}
		rest = after
		if len(rest) == 0 {
			h := batch.Frame(run).Header()
			return index.Point{Index: h.Index - 1, Term: h.Term, Offset: h.BaseOffset, Time: h.AppendTime}, index.PointAfter(f.Header()), true
		}
	}
}
