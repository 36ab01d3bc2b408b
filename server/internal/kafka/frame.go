package kafka

import (
	"bufio"
	"encoding/binary"
	"io"

	"github.com/arusmq/arus/internal/errs"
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

// has reports whether n more bytes can be read. It is an error if the frame does not have them.
func (r *frameReader) has(n int) bool {
	if r.err == nil && (n < 0 || n > r.left) {
		r.err = malformed("a field of %d bytes does not fit the %d that are left of the request", n, r.left)
	}
	return r.err == nil
}

// take counts n bytes of the frame as read, and reports whether it has them.
func (r *frameReader) take(n int) bool {
	if !r.has(n) {
		return false
	}
	r.left -= n
	return true
}

// read fills dst.
func (r *frameReader) read(dst []byte) {
	if r.take(len(dst)) {
		_, r.err = io.ReadFull(r.source, dst)
	}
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
	if size <= 0 || !r.has(size) {
		return ""
	}
	text := make([]byte, size)
	r.read(text)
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
