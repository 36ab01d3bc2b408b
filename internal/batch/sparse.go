package batch

import (
	"math"
	"math/bits"

	"google.golang.org/protobuf/encoding/protowire"
)

// Compaction and erasure remove records, and change no offset. A frame that has lost records is sparse. It keeps its base
// offset and its count, and its payload begins with a bitmap of the offsets that still have a record.
//
// A hole is a sparse frame with no payload. It stands for one or more consecutive entries that have no record left, and has
// the Raft index and the append time of the last. So a log's frames still cover every offset, and a missing offset always
// means that records were lost.
//
// Clients are never sent a sparse frame. They get its records in plain frames, one for each run of consecutive offsets.

// maxHoleOffsets is the most offsets that one hole covers. It is also the most that one of Kafka's batches can.
const maxHoleOffsets = math.MaxInt32

// A Bitmap has a bit for each offset of a frame, from the lowest bit of its first byte. A nil Bitmap has every bit set.
type Bitmap []byte

// Next returns the first place, at or after this one, whose bit is set.
func (b Bitmap) Next(place int) int {
	for place/8 < len(b) {
		if rest := b[place/8] >> (place % 8); rest != 0 {
			return place + bits.TrailingZeros8(rest)
		}
		place += 8 - place%8
	}
	return place
}

// Kept returns which of the frame's offsets have a record.
func (f Frame) Kept() Bitmap {
	kept, _ := f.splitPayload()
	return kept
}

// splitPayload returns a sparse frame's bitmap, and the rest of the payload.
func (f Frame) splitPayload() (kept Bitmap, records []byte) {
	if !f.sparse() {
		return nil, f.Payload()
	}
	_, kept, records = nextField(f.Payload())
	return kept, records
}

// Records returns how many records the frame has.
func (f Frame) Records() (count int) {
	switch h := f.Header(); {
	case h.Marker:
		return 0
	case !h.Sparse:
		return h.Count
	}
	for _, b := range f.Kept() {
		count += bits.OnesCount8(b)
	}
	return count
}

// HasSparse reports whether any frame in a run of verified frames is sparse.
func HasSparse(run []byte) bool {
	for f := range Frames(run) {
		if f.sparse() {
			return true
		}
	}
	return false
}

// IsHole reports whether h begins a hole.
func (h Header) IsHole() bool { return h.Sparse && h.PayloadSize == 0 }

// Hole returns the header of a hole that takes the place of h's frame.
func (h Header) Hole() Header {
	return Header{BaseOffset: h.BaseOffset, Count: h.Count, AppendTime: h.AppendTime, Term: h.Term, Index: h.Index, Sparse: true}
}

// JoinHole returns one hole that takes the place of the hole h and of the frame after it. It reports false if no hole can.
func (h Header) JoinHole(next Header) (_ Header, joined bool) {
	if next.Term != h.Term || next.BaseOffset != h.NextOffset() || next.Count > maxHoleOffsets-h.Count {
		return h, false
	}
	hole := next.Hole()
	hole.BaseOffset, hole.Count = h.BaseOffset, h.Count+next.Count
	return hole, true
}

// A Remover removes records from frames. Its zero value is ready for use, and it reuses its buffers from one frame to the next.
type Remover struct {
	inflated, records, packed, frame []byte
	kept                             Bitmap
}

// Remove returns f without the records for which unwanted is true, and how many those are. The result is f itself if there
// are none, and nil if f has no record left. It is valid until the next call.
func (r *Remover) Remove(f Frame, unwanted func(Item) bool) (_ Frame, removed int, err error) {
	if f.Records() == 0 {
		return nil, 0, nil
	}
	plain, err := f.PlainIn(&r.inflated)
	if err != nil {
		return nil, 0, err
	}
	h := f.Header()
	r.records, r.kept = r.records[:0], append(r.kept[:0], make([]byte, (h.Count+7)/8)...)
	for item := range f.Items(plain) {
		if unwanted(item) {
			removed++
			continue
		}
		place := item.Offset - h.BaseOffset
		r.kept[place/8] |= 1 << (place % 8)
		r.records = append(openField(r.records, fieldRecords, len(item.Encoded)), item.Encoded...)
	}
	switch {
	case removed == 0:
		return f, 0, nil
	case len(r.records) == 0:
		return nil, removed, nil
	}
	return r.build(h), removed, nil
}

// build returns a sparse frame of the records that were kept. They stay compressed if that saves bytes.
func (r *Remover) build(h Header) Frame {
	r.frame = append(r.frame[:0], make([]byte, Overhead)...)
	r.frame = protowire.AppendBytes(protowire.AppendTag(r.frame, fieldKept, protowire.BytesType), r.kept)
	h.Sparse = true
	if h.Compression != None {
		r.packed = h.Compression.Compress(r.packed[:0], r.records)
		if sizeBytes(len(r.packed)) < len(r.records) {
			r.frame = append(openField(r.frame, fieldCompressed, len(r.packed)), r.packed...)
			return seal(r.frame, h)
		}
	}
	h.Compression = None
	r.frame = append(r.frame, r.records...)
	return seal(r.frame, h)
}
