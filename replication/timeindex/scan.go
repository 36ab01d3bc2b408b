package timeindex

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
)

const (
	// maxScans is how many ranges a broker reads at once, for all its searches.
	maxScans = 2
	// readBytes is how much of a range is read at a time, unless one batch is larger.
	readBytes = 256 << 10
)

// A Limiter bounds the memory and the processors that a broker's searches use. They take turns, a range at a time, so
// a long search does not hold up a short one.
type Limiter struct {
	turns   *semaphore.Weighted
	buffers sync.Pool // of *buffers
}

// buffers hold one read, and one batch of it once that is decompressed.
type buffers struct{ run, plain []byte }

// NewLimiter returns a limiter for a broker.
func NewLimiter() *Limiter {
	return &Limiter{turns: semaphore.NewWeighted(maxScans), buffers: sync.Pool{New: func() any { return new(buffers) }}}
}

// scan waits for a turn, and then visits the batches that have records from start up to end, until visit returns false.
// plain is the batch's records, and is valid only during the visit. Batches that are trimmed meanwhile are left out.
func (s *Search) scan(ctx context.Context, start, end int64, visit func(f batch.Frame, plain []byte) (more bool)) error {
	if s.Limiter.turns.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer s.Limiter.turns.Release(1)
	buf := s.Limiter.buffers.Get().(*buffers)
	defer s.Limiter.buffers.Put(buf)

	for start < end {
		var err error
		buf.run, err = s.Log.Read(buf.run[:0], start, min(readBytes, s.RangeBytes))
		if err != nil || len(buf.run) == 0 {
			return err
		}
		for frame := range batch.Frames(buf.run) {
			h := frame.Header()
			start = h.NextOffset()
			if h.BaseOffset >= end {
				return nil
			}
			if h.Count == 0 {
				continue
			}
			plain, err := frame.PlainIn(&buf.plain)
			if err != nil {
				return errs.StorageFailed.New("offset %d cannot be read: %v", h.BaseOffset, err)
			}
			if !visit(frame, plain) {
				return nil
			}
		}
	}
	return nil
}

// eachRecord visits the records of a batch that are within r, until visit returns false. It reports whether visit never did.
func eachRecord(f batch.Frame, plain []byte, r Range, visit func(Record, batch.Encoded) (more bool)) bool {
	term := f.Header().Term
	var fields batch.View
	for item := range f.Items(plain) {
		if item.Offset < r.Start || item.Offset >= r.End {
			continue
		}
		fields.Parse(item.Encoded, nil)
		if !visit(Record{Offset: item.Offset, Term: term, Time: fields.Time(item.AppendTime)}, item.Encoded) {
			return false
		}
	}
	return true
}
