package wire

import (
	"bytes"
	"io"
	"sync"
)

// readAll returns a message's bytes. It copies them, because Connect reuses the buffer behind src, unless src came from
// Loan.Take.
func readAll(src io.Reader) ([]byte, error) {
	if b, ok := src.(lent); ok {
		return b.Bytes(), nil
	}
	var own appender
	_, err := io.Copy(&own, src)
	return own, err
}

// An appender, unlike a bytes.Buffer, does not zero the memory that it is about to fill.
type appender []byte

func (a *appender) Write(p []byte) (int, error) {
	*a = append(*a, p...)
	return len(p), nil
}

// A Loan borrows the buffer into which Connect read a stream's latest message, which saves a copy and its garbage. The
// zero value is ready for use.
type Loan struct{ buffer *bytes.Buffer }

type lent struct{ *bytes.Buffer }

// spares are the empty buffers that Connect gets in exchange for borrowed ones.
var spares = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Take borrows src's buffer, and returns the reader to give to a codec in place of src. The message's batches are then
// valid only until End. A message that fills less than a quarter of its buffer is copied as usual, so that it cannot
// keep much more memory alive than the caller's budget counts for it.
func (l *Loan) Take(src io.Reader) io.Reader {
	theirs, ok := src.(*bytes.Buffer)
	if !ok || theirs.Cap() > 4*theirs.Len() {
		return src
	}
	l.buffer = spares.Get().(*bytes.Buffer)
	*l.buffer, *theirs = *theirs, *l.buffer
	return lent{l.buffer}
}

// End releases the borrowed buffer. The latest message's bytes must not be used afterwards.
func (l *Loan) End() {
	if l.buffer != nil {
		l.buffer.Reset()
		spares.Put(l.buffer)
		l.buffer = nil
	}
}
