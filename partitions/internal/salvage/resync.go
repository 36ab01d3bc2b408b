package salvage

import (
	"errors"
	"slices"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/segment"
)

// resync returns the first real frame boundary after the damaged header at pos, or the end of the file.
//
// Good checksums do not prove that a frame is real, because a record's value may itself hold frames. A candidate counts
// only if something outside the damaged payload confirms it.
func (r *reader) resync(f file, pos int64) (int64, error) {
	anchor := index.Cursor{Pos: f.Size}
	if i := slices.IndexFunc(f.cursors, func(c index.Cursor) bool { return c.Pos > pos && c.Pos <= f.Size }); i >= 0 {
		anchor = f.cursors[i]
	}
	if next, ok := r.byStatedSize(f, pos); ok && next <= anchor.Pos {
		return next, nil
	}
	deadEnds := map[int64]bool{}
	for p := pos + 1; p < anchor.Pos; p++ {
		h, ok, err := candidate(f, p)
		// The damaged frame used the next Raft index, so a real frame's must be higher.
		if ok && h.Index > r.at.Index+1 && r.plausible(f, h) {
			ok, err = r.confirmed(f, index.Cursor{Pos: p}, h, anchor, deadEnds)
			if ok {
				return p, nil
			}
		}
		if err != nil {
			return 0, err
		}
	}
	return anchor.Pos, nil
}

// byStatedSize returns the position after the frame at pos, according to the size in its damaged header. ok is true
// only if the header of the very next entry is there.
func (r *reader) byStatedSize(f file, pos int64) (next int64, ok bool) {
	b, _ := f.window.Peek(pos, batch.Overhead) // resync's search, which comes next, reports any error
	if len(b) < batch.Overhead {
		return 0, false
	}
	next = pos + int64(batch.Frame(b).Header().FrameSize())
	h, ok, _ := candidate(f, next)
	return next, ok && h.Index == r.at.Index+2 && r.plausible(f, h)
}

// frameTag is the first byte of every frame.
var frameTag = batch.Header{}.AppendTo(nil)[0]

// candidate returns the header at pos, if there is an intact one.
func candidate(f file, pos int64) (h batch.Header, ok bool, err error) {
	b, err := f.window.Peek(pos, batch.Overhead)
	if err != nil || len(b) == 0 || b[0] != frameTag {
		return h, false, err
	}
	h, err = batch.ParseHeader(b)
	if segment.IsFlaw(err) || errors.Is(err, batch.ErrNewer) {
		return h, false, nil
	}
	return h, err == nil, err
}

// confirmed follows the chain of headers that begins with h at c. It reports whether the chain reaches a position that
// is known from elsewhere: anchor (the index's next cursor), the durable mark or the start of the next segment.
// deadEnds has the positions that have been tried already.
func (r *reader) confirmed(f file, c index.Cursor, h batch.Header, anchor index.Cursor, deadEnds map[int64]bool) (bool, error) {
	for first := c.Pos; !deadEnds[c.Pos]; {
		if c.Pos-first > batch.MaxFrameSize { // the chain is longer than any payload, so it is not inside one
			return true, nil
		}
		deadEnds[c.Pos] = true
		c = c.After(h)
		switch {
		case c.Pos > anchor.Pos:
			return false, nil
		case c.Point == r.durable, c.Pos == anchor.Pos && c.Point == anchor.Point:
			return true, nil
		case c.Pos == f.Size: // the chain must meet the next segment, unless there is none and the mark is lost too
			return c.Offset == f.next || f.next < 0 && r.MarkLost, nil
		}
		next, ok, err := candidate(f, c.Pos)
		if !ok || c.Admits(next) != nil {
			return false, err
		}
		h = next
	}
	return false, nil
}
