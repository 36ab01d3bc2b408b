package batch

import "fmt"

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
	plain, err := h.Compression.decompress(nil, soleField(f.Payload(), fieldCompressed))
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
