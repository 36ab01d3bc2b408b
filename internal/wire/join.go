package wire

import (
	"encoding/binary"
	"io"
)

// prefixBytes come before each message of a stream: its flags, and its size.
const prefixBytes = 5

// JoinPrefixes wraps a stream's request body so that one read returns a prefix together with the start of its message.
// Connect writes the two separately, and net/http turns each read into an HTTP/2 frame and a system call. Without this,
// a small message would cost both ends twice as much.
func JoinPrefixes(body io.ReadCloser) io.ReadCloser { return &joiner{ReadCloser: body} }

type joiner struct {
	io.ReadCloser
	prefix [prefixBytes]byte
	unread []byte // of prefix
	left   int    // of the message
}

func (j *joiner) Read(p []byte) (n int, err error) {
	if len(j.unread) == 0 && j.left == 0 {
		if _, err := io.ReadFull(j.ReadCloser, j.prefix[:]); err != nil {
			return 0, err
		}
		j.unread, j.left = j.prefix[:], int(binary.BigEndian.Uint32(j.prefix[1:]))
	}
	copied := copy(p, j.unread)
	j.unread, p = j.unread[copied:], p[copied:]
	if most := min(len(p), j.left); most > 0 {
		n, err = j.ReadCloser.Read(p[:most])
		j.left -= n
	}
	return copied + n, err
}
