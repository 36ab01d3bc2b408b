package kafka

import (
	"bufio"
	"encoding/binary"
	"io"
	"slices"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/budget"
	"github.com/arusmq/arus/server/internal/kafka/records"
)

// A request is a 32-bit size and then a frame of that size: a header, and a body in the form that the header's key and
// version give. In the later, "flexible" versions, lengths are varints and each structure ends with optional tagged fields.

// malformed returns the error for a frame that breaks the protocol.
func malformed(format string, args ...any) error { return errs.InvalidRequest.New(format, args...) }

// A frameReader reads the fields of one frame from the socket. After an error it reads nothing, and gives only zeros.
type frameReader struct {
	source   *bufio.Reader
	left     int // of the frame's bytes
	flexible bool
	err      error
}

// take counts n bytes of the frame as read, and reports whether it has them.
func (r *frameReader) take(n int) bool {
	if r.err == nil && (n < 0 || n > r.left) {
		r.err = malformed("a field of %d bytes does not fit the %d that are left of the request", n, r.left)
	}
	if r.err != nil {
		return false
	}
	r.left -= n
	return true
}

// ReadByte lets binary.ReadUvarint read the frame.
func (r *frameReader) ReadByte() (b byte, err error) {
	if r.take(1) {
		b, r.err = r.source.ReadByte()
	}
	return b, r.err
}

func (r *frameReader) fixed(size int) (v uint32) {
	for range size {
		b, _ := r.ReadByte()
		v = v<<8 | uint32(b)
	}
	return v
}

func (r *frameReader) int16() int16 { return int16(r.fixed(2)) }
func (r *frameReader) int32() int32 { return int32(r.fixed(4)) }

func (r *frameReader) uvarint() int {
	v, err := binary.ReadUvarint(r)
	if r.err == nil && (err != nil || v > produceRequest) {
		r.err = malformed("a length in the request is too large")
	}
	if r.err != nil {
		return 0
	}
	return int(v)
}

// length reads the length of a list or of some bytes. It is negative for null.
func (r *frameReader) length() int {
	if r.flexible {
		return r.uvarint() - 1
	}
	return int(r.int32())
}

// string reads a string of at most maxBytes. A null one is empty.
func (r *frameReader) string(maxBytes int) string {
	var size int
	if r.flexible {
		size = r.uvarint() - 1
	} else {
		size = int(r.int16())
	}
	if r.err == nil && size > maxBytes {
		r.err = malformed("a name in the request has %d bytes, over the limit of %d", size, maxBytes)
	}
	if size <= 0 || !r.take(size) {
		return ""
	}
	text := make([]byte, size)
	_, r.err = io.ReadFull(r.source, text)
	return string(text)
}

func (r *frameReader) skip(n int) {
	if r.take(n) {
		_, r.err = r.source.Discard(n)
	}
}

// skipTags passes the tagged fields that end a structure in a flexible version.
func (r *frameReader) skipTags() {
	if !r.flexible {
		return
	}
	for count := r.uvarint(); count > 0 && r.err == nil; count-- {
		r.uvarint() // the tag
		r.skip(r.uvarint())
	}
}

const (
	// unchargedBytes of a request never count against the broker's limit. The limit on connections bounds them, and so
	// heartbeats and commits get through a flood.
	unchargedBytes = 4 << 10
	// firstPieceBytes is where reading in growing pieces begins.
	firstPieceBytes = 16 << 10
)

// A payload is bytes of a request, and their part of the broker's memory for requests.
type payload struct {
	bytes    []byte
	pooled   *records.Buffer // that bytes is in, or nil
	requests *budget.Requests
	charged  int64
}

// charge adds to the payload's part of the memory, and returns the broker's total.
func (p *payload) charge(bytes int) (total int64) {
	p.charged += int64(bytes)
	return p.requests.Add(int64(bytes))
}

// free ends the use of the payload's bytes.
func (p *payload) free() {
	p.requests.Add(-p.charged)
	if p.pooled != nil {
		p.pooled.Free()
	}
	*p = payload{requests: p.requests}
}

// payload reads n bytes of the frame. The caller must free them, also after an error.
//
// While half of the memory for requests is free, it takes a whole buffer at once. Otherwise the buffer grows as the bytes
// arrive, so that clients who announce large requests and send nothing cannot use up the rest.
func (r *frameReader) payload(n int, requests *budget.Requests) payload {
	p := payload{requests: requests}
	if !r.take(n) {
		return p
	}
	if n > unchargedBytes && requests.Add(0)+int64(n) <= requests.Limit/2 {
		p.pooled = records.NewBuffer(n)
		p.charge(cap(p.pooled.Bytes))
		p.bytes = p.pooled.Bytes[:n]
		_, r.err = io.ReadFull(r.source, p.bytes)
		return p
	}
	for len(p.bytes) < n && r.err == nil {
		filled := len(p.bytes)
		piece := min(n-filled, max(filled, firstPieceBytes))
		if n > unchargedBytes && p.charge(piece) > requests.Limit {
			r.err = requests.Refusal()
			break
		}
		p.bytes = slices.Grow(p.bytes, piece)[:filled+piece]
		_, r.err = io.ReadFull(r.source, p.bytes[filled:])
	}
	return p
}
