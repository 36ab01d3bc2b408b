package replica

import (
	"context"
	"errors"
	"time"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/partitions"
)

// Committed returns the bounds of what this replica has applied. The leader may be further on.
func (r *Replica) Committed() Bounds {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.bounds
}

// Bounds returns the partition's bounds as of some moment during the call, so they include every
// record acknowledged before it. Only the leader serves it.
func (r *Replica) Bounds(ctx context.Context) (Bounds, error) {
	if err := r.Confirm(ctx); err != nil {
		return Bounds{}, err
	}
	return r.Committed(), nil
}

// OffsetAt returns the first offset appended at or after t, or the end.
func (r *Replica) OffsetAt(ctx context.Context, t time.Time) (int64, error) {
	bounds, err := r.Bounds(ctx)
	if err != nil {
		return 0, err
	}
	offset, err := r.storage.Log().OffsetAt(t.UnixMilli())
	return min(max(offset, bounds.Start), bounds.End), r.storageError(err)
}

// TimeAt returns when the first kept record at or after offset was appended, or
// the zero time if there is none.
func (r *Replica) TimeAt(offset int64) (time.Time, error) {
	var at time.Time
	_, err := r.whileKept(func(b Bounds) error {
		if max(offset, b.Start) >= b.End {
			return nil
		}
		ms, err := r.storage.Log().TimeAt(max(offset, b.Start))
		if err == nil {
			at = time.UnixMilli(ms)
		}
		return err
	})
	return at, err
}

// Read appends to dst about maxBytes of committed batches, verified, starting with the one that
// holds from. It also returns the replica's bounds. It appends nothing if from is outside those
// bounds, or if a repair left no record between from and the end.
func (r *Replica) Read(dst []byte, from int64, maxBytes int) ([]byte, Bounds, error) {
	frames := dst
	bounds, err := r.whileKept(func(b Bounds) (err error) {
		frames = dst
		if b.Start <= from && from < b.End {
			frames, err = r.storage.Log().Read(dst, from, b.End, maxBytes)
		}
		return err
	})
	return frames, bounds, err
}

// Locate returns where on disk the batches that Read would give are, or nil.
func (r *Replica) Locate(from int64, maxBytes int) (span *partitions.Span, err error) {
	_, err = r.whileKept(func(b Bounds) (err error) {
		if b.Start <= from && from < b.End {
			span, err = r.storage.Log().Locate(from, b.End, maxBytes)
		}
		return err
	})
	return span, err
}

// Scrub reads batches only to verify their checksums. Any damage that it finds is then reported by
// Damage. It returns the batches and the offset after them, or no batches if from is at the end of
// the log or at the damage.
func (r *Replica) Scrub(dst []byte, from int64, maxBytes int) (run []byte, next int64) {
	run, _, _ = r.Read(dst, max(from, r.Committed().Start), maxBytes)
	return run, batch.End(run)
}

// whileKept calls read with the current bounds. It calls it again if a concurrent trim deleted what
// it was reading.
func (r *Replica) whileKept(read func(Bounds) error) (Bounds, error) {
	for {
		bounds := r.Committed()
		if err := r.Err(); err != nil {
			return bounds, err
		}
		err := read(bounds)
		if !errors.Is(err, partitions.ErrTrimmed) || r.Committed().Start == bounds.Start {
			return bounds, r.storageError(err)
		}
	}
}
