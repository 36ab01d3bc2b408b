package batch

import (
	"fmt"
	"iter"
)

// Plain returns the frame's records, ready for Records. They alias the frame
// unless they had to be decompressed.
func (f Frame) Plain() ([]byte, error) { return f.PlainIn(new([]byte)) }

// PlainIn is Plain for a caller that reuses a buffer. Compressed records are decompressed into it, over its contents.
func (f Frame) PlainIn(buf *[]byte) ([]byte, error) {
	h := f.Header()
	_, records := f.splitPayload()
	switch {
	case h.Count == 0, h.Marker:
		return nil, nil
	case h.Compression == None:
		return records, nil
	}
	plain, err := h.Compression.decompress((*buf)[:0], soleField(records, fieldCompressed))
	if err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrCorrupt, h.Compression, err)
	}
	*buf = plain
	return plain, nil
}

// AppendPlain appends the frame to dst with no compression, and without its
// records before the offset from. The frame must not be sparse.
func (f Frame) AppendPlain(dst []byte, from int64) ([]byte, error) {
	h := f.Header()
	if h.Compression == None && from <= h.BaseOffset {
		return append(dst, f...), nil
	}
	plain, err := f.Plain()
	if err != nil {
		return dst, err
	}
	s := scanner{rest: plain}
	for h.BaseOffset < from && s.next() {
		h.BaseOffset++
		h.Count--
	}
	h.Compression, h.PayloadSize, h.PayloadCRC = None, len(s.rest), checksum(s.rest)
	return append(h.AppendTo(dst), s.rest...), nil
}

// An Item is a record with its offset and append time in a partition.
type Item struct {
	Encoded
	Offset     int64
	AppendTime int64
}

// Items walks the records of a run of verified frames, from the offset from on.
// An error ends the walk.
func Items(run []byte, from int64) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		for f := range Frames(run) {
			plain, err := f.Plain()
			if err != nil {
				yield(Item{}, err)
				return
			}
			for item := range f.Items(plain) {
				if item.Offset >= from && !yield(item, nil) {
					return
				}
			}
		}
	}
}

// Walk calls visit with the records of a run of verified frames, from the offset from on. It passes over the offsets whose
// records were compacted or erased. It stops when visit returns false, or at an offset whose record was lost, and returns the
// offset that it stopped at.
func Walk(run []byte, from int64, visit func(Item) (more bool)) (next int64, err error) {
	next = from
	for f := range Frames(run) {
		h := f.Header()
		if h.BaseOffset > next {
			break
		}
		plain, err := f.Plain()
		if err != nil {
			return next, err
		}
		for item := range f.Items(plain) {
			if item.Offset >= from && !visit(item) {
				return item.Offset, nil
			}
		}
		next = max(next, h.NextOffset())
	}
	return next, nil
}

// Items walks the frame's records. plain is the result of Plain.
func (f Frame) Items(plain []byte) iter.Seq[Item] {
	return func(yield func(Item) bool) {
		h, kept := f.Header(), f.Kept()
		for place, rest := 0, plain; len(rest) > 0; place++ {
			var record Encoded
			record, rest = NextRecord(rest)
			place = kept.Next(place)
			if record == nil || !yield(Item{record, h.BaseOffset + int64(place), h.AppendTime}) {
				return
			}
		}
	}
}
