package batch

import "slices"

// A Builder encodes records straight into a frame. Its zero value is empty.
type Builder struct {
	buf   []byte // room for the header, then the records
	count int
}

// New returns a frame of these records, with h's offset, time and numbering.
func New(h Header, records ...Record) Frame {
	var b Builder
	for i := range records {
		b.Add(&records[i])
	}
	return b.Frame(h)
}

// Reset empties the builder, which will write into buf for as long as it fits.
func (b *Builder) Reset(buf []byte) {
	b.buf, b.count = slices.Grow(buf[:0], Overhead)[:Overhead], 0
}

// Add appends a copy of r.
func (b *Builder) Add(r *Record) { b.buf = r.appendBody(b.open(r.bodySize())) }

// AddEncoded appends a copy of r.
func (b *Builder) AddEncoded(r Encoded) { b.buf = append(b.open(len(r)), r...) }

func (b *Builder) open(size int) []byte {
	if b.buf == nil {
		b.Reset(nil)
	}
	b.count++
	return openField(b.buf, fieldRecords, size)
}

// Count is the number of records so far.
func (b *Builder) Count() int { return b.count }

// Size is their encoded size, which MaxBytes applies to.
func (b *Builder) Size() int { return max(len(b.buf)-Overhead, 0) }

// Frame seals the records under h, and gives up the builder's buffer. If h asks
// for compression, it is used only where it saves bytes.
func (b *Builder) Frame(h Header) Frame {
	if b.buf == nil {
		b.Reset(nil)
	}
	buf := b.buf
	h.Count = b.count
	*b = Builder{}
	if h.Compression != None {
		scratch := scratches.Get().(*[]byte)
		defer scratches.Put(scratch)
		packed := h.Compression.Compress((*scratch)[:0], buf[Overhead:])
		*scratch = packed
		if Overhead+sizeBytes(len(packed)) < len(buf) {
			return seal(append(openField(buf[:Overhead], fieldCompressed, len(packed)), packed...), h)
		}
		h.Compression = None
	}
	return seal(buf, h)
}
