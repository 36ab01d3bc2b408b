package index

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"

	"github.com/arusmq/arus/internal/vfs"
)

// The suffixes of an index's two files. The rest of each name is the segment's base offset.
const (
	OffsetSuffix = ".index"
	TimeSuffix   = ".timeindex"
)

// rowSize is four little-endian 64-bit values and a checksum. Row n of both
// files describes the same cursor.
const (
	valuesSize = 4 * 8
	rowSize    = valuesSize + 4
)

// A layout says which fields of a cursor one of the files holds.
type layout struct {
	suffix string
	get    func(Cursor) [4]int64
	set    func(Cursor, [4]int64) Cursor
}

const (
	byOffset = iota
	byTime
)

var layouts = [...]layout{
	byOffset: {
		suffix: OffsetSuffix,
		get:    func(c Cursor) [4]int64 { return [4]int64{c.Offset, c.Pos, int64(c.Index), int64(c.Term)} },
		set: func(c Cursor, v [4]int64) Cursor {
			c.Offset, c.Pos, c.Index, c.Term = v[0], v[1], uint64(v[2]), uint64(v[3])
			return c
		},
	},
	byTime: {
		suffix: TimeSuffix,
		get:    func(c Cursor) [4]int64 { return [4]int64{c.Time, c.Offset, c.FirstRecord, c.LastRecord} },
		set: func(c Cursor, v [4]int64) Cursor {
			c.Time, c.Offset, c.FirstRecord, c.LastRecord = v[0], v[1], v[2], v[3]
			return c
		},
	},
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A table is one file's rows, for one segment.
type table struct {
	kind int // byOffset or byTime
	base int64
}

// checksum covers the row's number, file and segment as well as its values, so that a misplaced row fails the check.
func (t table) checksum(values []byte, n int) uint32 {
	seed := uint32(t.base) ^ uint32(t.base>>32)
	return crc32.Update(seed, castagnoli, values) ^ uint32(2*n+t.kind)
}

func (t table) appendRow(dst []byte, n int, c Cursor) []byte {
	for _, v := range layouts[t.kind].get(c) {
		dst = binary.LittleEndian.AppendUint64(dst, uint64(v))
	}
	return binary.LittleEndian.AppendUint32(dst, t.checksum(dst[len(dst)-valuesSize:], n))
}

// decodeRow returns c with the fields of row n filled in.
func (t table) decodeRow(row []byte, n int, c Cursor) (Cursor, error) {
	if len(row) < rowSize || binary.LittleEndian.Uint32(row[valuesSize:]) != t.checksum(row[:valuesSize], n) {
		return c, ErrDamaged
	}
	var v [4]int64
	for i := range v {
		v[i] = int64(binary.LittleEndian.Uint64(row[8*i:]))
	}
	return layouts[t.kind].set(c, v), nil
}

func (t table) readRow(r io.ReaderAt, scratch *[rowSize]byte, n int, c Cursor) (Cursor, error) {
	got, err := r.ReadAt(scratch[:], int64(n)*rowSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return c, err
	}
	return t.decodeRow(scratch[:got], n, c)
}

// Salvage returns every intact cursor in the index files whose path without the suffix is stem, and whether the files
// hold nothing else. It changes nothing, and treats an unreadable file as damaged.
func Salvage(fsys vfs.FS, stem string, base int64) (cursors []Cursor, intact bool) {
	const limit = 1 << 30
	offsets, err1 := vfs.ReadFile(fsys, stem+OffsetSuffix, limit)
	times, err2 := vfs.ReadFile(fsys, stem+TimeSuffix, limit)
	for n := range min(len(offsets), len(times)) / rowSize {
		c, err1 := table{byOffset, base}.decodeRow(offsets[n*rowSize:], n, Cursor{})
		c, err2 := table{byTime, base}.decodeRow(times[n*rowSize:], n, c)
		if err1 == nil && err2 == nil {
			cursors = append(cursors, c)
		}
	}
	size := len(cursors) * rowSize
	return cursors, err1 == nil && err2 == nil && len(offsets) == size && len(times) == size
}
