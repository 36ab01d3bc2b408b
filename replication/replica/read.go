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
	_, err := r.whileKept(func(v view) error {
		if max(offset, v.Start) >= v.End {
			return nil
		}
		ms, err := v.log.TimeAt(max(offset, v.Start))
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
func (r *Replica) Read(isolation Isolation, dst []byte, from int64, maxBytes int) ([]byte, Bounds, error) {
	frames := dst
	bounds, err := r.whileKept(func(v view) error {
		frames = dst
		if from < v.Start || from >= v.Limit(isolation) {
			return nil
		}
		grown, err := v.log.Read(dst, from, v.Limit(isolation), maxBytes)
		if err != nil {
			return err
		}
		run := grown[len(dst):]
		if isolation == ReadCommitted && from < v.abortedEnd {
			run, err = r.hideAborted(run, func() error { return r.checkAbortedVersion(v.aborted) })
			if err != nil {
				return err
			}
		}
		if from < v.transactionsEnd || v.HeldBack > 0 {
			batch.ClearSlots(run)
		}
		frames = grown[:len(dst)+len(run)]
		if from < v.schedulingEnd {
			run, err = batch.HideScheduled(run)
			frames = append(frames[:len(dst)], run...)
		}
		return err
	})
	return frames, bounds, err
}

// Locate returns where on disk the batches that Read would give are. It returns nil if there are none, or if Read might have to change them.
func (r *Replica) Locate(from int64, maxBytes int) (span *partitions.Span, err error) {
	_, err = r.whileKept(func(v view) (err error) {
		if max(v.Start, v.transactionsEnd, v.schedulingEnd) <= from && from < v.End {
			span, err = v.log.Locate(from, v.End, maxBytes)
		}
		return err
	})
	return span, err
}

// Scrub reads batches only to verify their checksums. Any damage that it finds is then reported by
// Damage. It returns the batches and the offset after them, or no batches if from is at the end of
// the log or at the damage.
func (r *Replica) Scrub(dst []byte, from int64, maxBytes int) (run []byte, next int64) {
	run, _, _ = r.Read(ReadUncommitted, dst, max(from, r.Committed().Start), maxBytes)
	return run, batch.End(run)
}

// A view is the state that a read depends on, as of one moment.
type view struct {
	Bounds
	log                         *partitions.Log
	transactionsEnd, abortedEnd int64
	schedulingEnd               int64
	aborted                     abortedVersion
}

func (r *Replica) view() view {
	r.mu.Lock()
	defer r.mu.Unlock()
	return view{r.bounds, r.loaded, r.transactions.end, r.transactions.abortedEnd, r.schedulingEnd, r.abortedVersion()}
}

// errReadAgain means that the replica changed during a read.
var errReadAgain = errors.New("the replica changed during the read")

// whileKept calls read with the current view, and returns that view's bounds. It calls it again if a concurrent trim or
// compaction deleted what it was reading.
func (r *Replica) whileKept(read func(view) error) (Bounds, error) {
	for {
		v := r.view()
		if err := r.Err(); err != nil {
			return v.Bounds, err
		}
		err := read(v)
		trimmed := errors.Is(err, partitions.ErrTrimmed) && r.Committed().Start != v.Start
		switch {
		case trimmed, errors.Is(err, errReadAgain):
		case err != nil && r.hasEnded():
			return v.Bounds, r.Err()
		default:
			return v.Bounds, r.storageError(err)
		}
	}
}
