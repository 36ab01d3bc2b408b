package batch

import (
	"fmt"
	"iter"
)

// Plain returns the frame's records, ready for Records. They alias the frame
// unless they had to be decompressed.
func (f Frame) Plain() ([]byte, error) {
	h := f.Header()
	switch {
	case h.Count == 0:
		return nil, nil
	case h.Compression == None:
		return f.Payload(), nil
	}
	return f.Decompress(nil)
}

// Decompress appends the records of a compressed frame to dst.
func (f Frame) Decompress(dst []byte) ([]byte, error) {
	h := f.Header()
	plain, err := h.Compression.decompress(dst, soleField(f.Payload(), fieldCompressed))
	if err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrCorrupt, h.Compression, err)
	}
	return plain, nil
}

// AppendPlain appends the frame to dst with no compression, and without its
// records before the offset from.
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
			h := f.Header()
			offset := h.BaseOffset
			for record := range Records(plain) {
				if offset >= from && !yield(Item{record, offset, h.AppendTime}, nil) {
					return
				}
				offset++
			}
		}
	}
}
