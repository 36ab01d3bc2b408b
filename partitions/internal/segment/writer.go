package segment

import (
	"sync"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/partitions/internal/filecache"
)

const (
	gatherSize = 256 << 10
	directSize = 32 << 10 // payloads of at least this size are written directly, without a copy
)

// Buffers are shared by all logs, so an idle log holds none.
var gatherBuffers = sync.Pool{New: func() any { return new([gatherSize]byte) }}

// A writer gathers headers and small payloads into few system calls. After an
// error it writes nothing more.
type writer struct {
	file *filecache.File
	pos  int64
	buf  []byte
	err  error
}

func newWriter(file *filecache.File, pos int64) writer {
	return writer{file: file, pos: pos, buf: gatherBuffers.Get().(*[gatherSize]byte)[:0]}
}

func (w *writer) frame(h batch.Header, payload []byte) {
	if len(w.buf)+batch.Overhead+directSize > gatherSize {
		w.flush()
	}
	w.buf = h.AppendTo(w.buf)
	if len(payload) < directSize {
		w.buf = append(w.buf, payload...)
		return
	}
	w.flush()
	w.write(payload)
}

func (w *writer) flush() {
	w.write(w.buf)
	w.buf = w.buf[:0]
}

func (w *writer) write(p []byte) {
	if w.err == nil && len(p) > 0 {
		w.err = w.file.Write(p, w.pos)
		w.pos += int64(len(p))
	}
}

func (w *writer) finish() error {
	w.flush()
	gatherBuffers.Put((*[gatherSize]byte)(w.buf[:gatherSize]))
	return w.err
}
