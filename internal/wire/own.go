package wire

import (
	"bytes"
	"io"
	"sync"
)

// readAll returns a message's bytes. Unless they are on loan they are a copy: Connect reuses the buffer behind src.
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

// A Loan has a stream's latest message stay where Connect read it, which saves
// a copy and its garbage. The zero value is ready.
type Loan struct{ buffer *bytes.Buffer }

type lent struct{ *bytes.Buffer }

// spares are what Connect gets in exchange.
var spares = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Take returns what to give a codec in place of src. The message's batches are then valid only until End.
// A message that is small for its buffer is copied as usual, so that it cannot hold much more than it is charged for.
func (l *Loan) Take(src io.Reader) io.Reader {
	theirs, ok := src.(*bytes.Buffer)
	if !ok || theirs.Cap() > 4*theirs.Len() {
		return src
	}
	l.buffer = spares.Get().(*bytes.Buffer)
	*l.buffer, *theirs = *theirs, *l.buffer
	return lent{l.buffer}
}

// End gives up the latest message's bytes.
func (l *Loan) End() {
	if l.buffer != nil {
		l.buffer.Reset()
		spares.Put(l.buffer)
		l.buffer = nil
	}
}
