package segment

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/partitions/internal/index"
)

// ScanAhead is how much to read at a time when going through a whole file.
const ScanAhead = 1 << 20

// Causes of damage that are not inside any frame.
var (
	ErrMissing   = errors.New("the file is missing, or the one before it is cut short")
	ErrEndsEarly = errors.New("the file ends before entries that were durable")
)

// Damage is a position where a file does not hold the frame that it should.
type Damage struct {
	File     string
	Pos      int64
	From, To int64 // the offsets from there to the end of the segment, as far as known
	Err      error
}

func (d *Damage) Error() string { return fmt.Sprintf("%s at byte %d: %v", d.File, d.Pos, d.Err) }
func (d *Damage) Unwrap() error { return d.Err }

// IsFlaw reports whether err means that bytes are wrong or missing. Any other error is a failure to read, which says
// nothing about the file's contents and must never lead to a truncation.
func IsFlaw(err error) bool {
	return errors.Is(err, batch.ErrCorrupt) || errors.Is(err, batch.ErrShort) || errors.Is(err, fs.ErrNotExist)
}

// A Window reads frames from the first Size bytes of a file, through a buffer.
type Window struct {
	File  io.ReaderAt
	Size  int64
	Ahead int // the least to read at a time

	buf []byte
	pos int64 // of buf in the file
}

// Peek returns the n bytes at pos, or fewer at the end. They last until the next call.
func (w *Window) Peek(pos int64, n int) ([]byte, error) {
	n = int(min(int64(n), w.Size-pos))
	if n <= 0 {
		return nil, nil
	}
	if pos < w.pos || pos+int64(n) > w.pos+int64(len(w.buf)) {
		want := int(min(int64(max(n, w.Ahead)), w.Size-pos))
		w.buf = slices.Grow(w.buf[:0], want)
		got, err := w.File.ReadAt(w.buf[:want], pos)
		w.buf, w.pos = w.buf[:got], pos
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
	}
	rest := w.buf[pos-w.pos:]
	return rest[:min(n, len(rest))], nil
}

// Header returns the verified header at pos.
func (w *Window) Header(pos int64) (batch.Header, error) {
	b, err := w.Peek(pos, batch.Overhead)
	if err != nil {
		return batch.Header{}, err
	}
	return batch.ParseHeader(b)
}

// Next returns the header at c, if it is intact and follows on from c.
func (w *Window) Next(c index.Cursor) (batch.Header, error) {
	h, err := w.Header(c.Pos)
	if err != nil {
		return h, err
	}
	return h, follows(c, h)
}

// Verify checks the payload of the frame that h begins at pos.
func (w *Window) Verify(pos int64, h batch.Header) error {
	b, err := w.Peek(pos, h.FrameSize())
	if err == nil {
		_, _, err = batch.Next(b)
	}
	return err
}

func follows(c index.Cursor, h batch.Header) error {
	if err := c.Admits(h); err != nil {
		return fmt.Errorf("%w: %w", batch.ErrCorrupt, err)
	}
	return nil
}
