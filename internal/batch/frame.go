// Package batch owns the one format that records have on the wire and on disk: building, checking and decoding it. Of
// this module it calls only errs and names.
//
// A stored batch is an ordinary arus.v1.Batch message, written so that its
// header has a fixed size and can be read, checked and restamped without a
// protobuf parser. The package builds no object per record.
package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
)

// A Frame is one batch as field 1 of a message, so any run of frames is itself
// a valid arus.v1.Delivery or arus.v1.FetchResponse:
//
//	0x0A     the tag
//	4 bytes  the length of what follows, as a varint padded to a fixed width
//	81 bytes the header: fields 1 to 12 of Batch in order, each always present
//	the rest the payload: records, compressed_records or control
//
// A sparse frame, which only brokers see, has another payload. See sparse.go.
type Frame []byte

const (
	frameTag   = 1<<3 | byte(protowire.BytesType)
	prefixSize = 5
	headerSize = 6*9 + 5*5 + 2 // six 64-bit fields, five 32-bit ones and an enum, with their tags

	// Overhead is the number of bytes in a frame before its payload.
	Overhead = prefixSize + headerSize
)

// Field numbers of arus.v1.Batch.
const (
	fieldBaseOffset protowire.Number = iota + 1
	fieldCount
	fieldAppendTime
	fieldProducerID
	fieldSequence
	fieldTerm
	fieldIndex
	fieldFlags
	fieldCompression
	fieldPayloadSize
	fieldPayloadCRC
	fieldHeaderCRC
	fieldRecords
	fieldCompressed
	fieldControl
	fieldKept // only in a sparse frame
)

// The header's flags hold Header.Sparse, Header.Marker, Header.Slot, Header.HasTTL and Header.Scheduling.
const (
	flagSparse = 1 << 31
	flagMarker = 1 << 30
	slotShift  = 18
	flagTTL    = 1 << 17

	schedulingShift = 15
	schedulingMask  = 0b11

	knownFlags = flagSparse | flagMarker | MaxSlot<<slotShift | flagTTL | schedulingMask<<schedulingShift
)

var (
	// ErrShort means that the bytes end inside a batch.
	ErrShort = errors.New("the batch is cut short")
	// ErrCorrupt means that a batch is not what was written.
	ErrCorrupt = errors.New("the batch is damaged")
	// ErrNewer means that an intact batch needs a feature that this build lacks.
	ErrNewer = errors.New("the batch was written by a newer version of Arus")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

// Header holds the fixed-size fields at the start of a batch.
type Header struct {
	BaseOffset  int64  // of the first record; with no records, the next offset of the log
	Count       int    // offsets, each with a record unless the frame is sparse or a marker; 0 in Raft's own entries
	AppendTime  int64  // Unix milliseconds, by the leader's clock
	ProducerID  uint64 // 0 if the batch has no producer id and sequence
	Sequence    uint64
	Term        uint64
	Index       uint64
	Compression Compression
	PayloadSize int
	PayloadCRC  uint32
	Sparse      bool   // compaction or erasure has removed some or all of its records
	Marker      bool   // it is a transaction's marker, which takes an offset and has no record
	Slot        uint32 // of the transaction that it belongs to, or 0
	HasTTL      bool   // some of its records may have a time to live
	Scheduling  Scheduling
}

// NextOffset is the offset after the batch's last record.
func (h Header) NextOffset() int64 { return h.BaseOffset + int64(h.Count) }

// FrameSize is the length of the frame that h begins.
func (h Header) FrameSize() int { return Overhead + h.PayloadSize }

// AppendTo appends the first Overhead bytes of h's frame.
func (h Header) AppendTo(dst []byte) []byte {
	size := headerSize + h.PayloadSize
	dst = append(dst, frameTag, byte(size)|0x80, byte(size>>7)|0x80, byte(size>>14)|0x80, byte(size>>21))
	start := len(dst)
	dst = append64(dst, fieldBaseOffset, uint64(h.BaseOffset))
	dst = append32(dst, fieldCount, uint32(h.Count))
	dst = append64(dst, fieldAppendTime, uint64(h.AppendTime))
	dst = append64(dst, fieldProducerID, h.ProducerID)
	dst = append64(dst, fieldSequence, h.Sequence)
	dst = append64(dst, fieldTerm, h.Term)
	dst = append64(dst, fieldIndex, h.Index)
	dst = append32(dst, fieldFlags, h.flags())
	dst = append(protowire.AppendTag(dst, fieldCompression, protowire.VarintType), byte(h.Compression))
	dst = append32(dst, fieldPayloadSize, uint32(h.PayloadSize))
	dst = append32(dst, fieldPayloadCRC, h.PayloadCRC)
	return append32(dst, fieldHeaderCRC, checksum(dst[start:]))
}

func (h Header) flags() uint32 {
	flags := h.Slot<<slotShift | uint32(h.Scheduling)<<schedulingShift
	if h.Sparse {
		flags |= flagSparse
	}
	if h.Marker {
		flags |= flagMarker
	}
	if h.HasTTL {
		flags |= flagTTL
	}
	return flags
}

func append64(dst []byte, field protowire.Number, v uint64) []byte {
	return protowire.AppendFixed64(protowire.AppendTag(dst, field, protowire.Fixed64Type), v)
}

func append32(dst []byte, field protowire.Number, v uint32) []byte {
	return protowire.AppendFixed32(protowire.AppendTag(dst, field, protowire.Fixed32Type), v)
}

// Where each header value starts in a frame.
const (
	atBaseOffset  = prefixSize + 1
	atCount       = atBaseOffset + 9
	atAppendTime  = atCount + 5
	atProducerID  = atAppendTime + 9
	atSequence    = atProducerID + 9
	atTerm        = atSequence + 9
	atIndex       = atTerm + 9
	atFlags       = atIndex + 9
	atCompression = atFlags + 5
	atPayloadSize = atCompression + 2
	atPayloadCRC  = atPayloadSize + 5
	atHeaderCRC   = atPayloadCRC + 5
)

// ParseHeader checks and returns the header of the frame that starts b. It
// needs only the first Overhead bytes, and does not look at the payload.
func ParseHeader(b []byte) (Header, error) {
	if len(b) < Overhead {
		return Header{}, ErrShort
	}
	const crcTag = byte(fieldHeaderCRC)<<3 | byte(protowire.Fixed32Type)
	if b[0] != frameTag || b[atHeaderCRC-1] != crcTag ||
		checksum(b[prefixSize:atHeaderCRC-1]) != binary.LittleEndian.Uint32(b[atHeaderCRC:]) {
		return Header{}, fmt.Errorf("%w: its header does not match its checksum", ErrCorrupt)
	}
	h := Frame(b).Header()
	size, n := protowire.ConsumeVarint(b[1:prefixSize])
	if n != prefixSize-1 || size != uint64(headerSize+h.PayloadSize) || h.FrameSize() > MaxFrameSize {
		return Header{}, fmt.Errorf("%w: its length does not match its header", ErrCorrupt)
	}
	if Frame(b).flags()&^knownFlags != 0 || h.Compression > LZ4 {
		return Header{}, ErrNewer
	}
	return h, nil
}

// Next splits the first frame off a run of frames, and verifies both of its checksums.
func Next(run []byte) (f Frame, rest []byte, err error) {
	h, err := ParseHeader(run)
	if err != nil {
		return nil, run, err
	}
	size := h.FrameSize()
	if len(run) < size {
		return nil, run, ErrShort
	}
	if checksum(run[Overhead:size]) != h.PayloadCRC {
		return nil, run, fmt.Errorf("%w: its payload does not match its checksum", ErrCorrupt)
	}
	return Frame(run[:size:size]), run[size:], nil
}

// Frames walks a run of whole frames that has been verified already.
func Frames(run []byte) iter.Seq[Frame] {
	return func(yield func(Frame) bool) {
		for len(run) > 0 {
			size := Overhead + int(binary.LittleEndian.Uint32(run[atPayloadSize:]))
			if !yield(Frame(run[:size:size])) {
				return
			}
			run = run[size:]
		}
	}
}

// End returns the offset after a run of verified frames, or 0 if the run is empty.
func End(run []byte) (next int64) {
	for f := range Frames(run) {
		next = f.Header().NextOffset()
	}
	return next
}

// Header returns the frame's header without checking it.
func (f Frame) Header() Header {
	le := binary.LittleEndian
	return Header{
		BaseOffset:  int64(le.Uint64(f[atBaseOffset:])),
		Count:       int(le.Uint32(f[atCount:])),
		AppendTime:  int64(le.Uint64(f[atAppendTime:])),
		ProducerID:  le.Uint64(f[atProducerID:]),
		Sequence:    le.Uint64(f[atSequence:]),
		Term:        le.Uint64(f[atTerm:]),
		Index:       le.Uint64(f[atIndex:]),
		Compression: Compression(f[atCompression]),
		PayloadSize: int(le.Uint32(f[atPayloadSize:])),
		PayloadCRC:  le.Uint32(f[atPayloadCRC:]),
		Sparse:      f.sparse(),
		Marker:      f.flags()&flagMarker != 0,
		Slot:        f.flags() >> slotShift & MaxSlot,
		HasTTL:      f.flags()&flagTTL != 0,
		Scheduling:  Scheduling(f.flags() >> schedulingShift & schedulingMask),
	}
}

func (f Frame) flags() uint32 { return binary.LittleEndian.Uint32(f[atFlags:]) }
func (f Frame) sparse() bool  { return f.flags()&flagSparse != 0 }

// SetHeader overwrites the header in place. h must describe the same payload.
func (f Frame) SetHeader(h Header) { h.AppendTo(f[:0]) }

// Payload returns the bytes after the header.
func (f Frame) Payload() []byte { return f[Overhead:] }

// seal turns buf, Overhead spare bytes and then a payload, into a frame.
func seal(buf []byte, h Header) Frame {
	h.PayloadSize, h.PayloadCRC = len(buf)-Overhead, checksum(buf[Overhead:])
	f := Frame(buf)
	f.SetHeader(h)
	return f
}

// NewControl returns a frame of no records that carries data, which may be
// empty. Raft's own entries are stored that way.
func NewControl(h Header, data []byte) Frame {
	buf := make([]byte, Overhead, Overhead+len(data)+binary.MaxVarintLen32+1)
	if len(data) > 0 {
		buf = protowire.AppendBytes(protowire.AppendTag(buf, fieldControl, protowire.BytesType), data)
	}
	h.Count, h.Compression = 0, None
	return seal(buf, h)
}

// Control returns the data given to NewControl, or nil for any other frame.
func (f Frame) Control() []byte { return soleField(f.Payload(), fieldControl) }

// soleField returns the contents of the bytes field that payload starts with, if it has that number.
func soleField(payload []byte, want protowire.Number) []byte {
	field, kind, n := protowire.ConsumeTag(payload)
	if n < 0 || field != want || kind != protowire.BytesType {
		return nil
	}
	data, _ := protowire.ConsumeBytes(payload[n:])
	return data
}
