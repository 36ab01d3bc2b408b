package replica

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/ctxtime"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/cleaner"
)

// Cleaning is compaction and erasure. The leader commits an entry that says what to remove, and each replica then rewrites its
// own files, in its own time.

const (
	// maxErasures bounds the erasures that a leader has yet to do.
	maxErasures = 1000
	// allowWait is how long a rewrite waits for Raft to be done with a segment's entries, before it gives way to other logs.
	allowWait  = 5 * time.Second
	allowPause = 10 * time.Millisecond
)

// ErrCleanLater means that a replica cannot be cleaned just now, since it or a follower is catching up.
var ErrCleanLater = errors.New("the replica cannot be cleaned until its peers have caught up")

// cleaning is what a replica has been told to remove, and how far it has got. Its messages and its slice are never changed in place.
type cleaning struct {
	wanted, done *stored.Compaction
	erasures     []*stored.Erasure // yet to be done, oldest first
	lastErasure  *stored.Point
	// askedAt is the Raft index of the entry that asked for the oldest work that is left, or of some entry before it.
	askedAt uint64
	failure error // of the latest attempt
}

func loadCleaning(c *stored.Checkpoint) cleaning {
	return cleaning{wanted: c.GetCompactionWanted(), done: c.GetCompactionDone(), erasures: c.GetErasures(), lastErasure: c.GetLastErasure()}
}

// saveTo returns c with the cleaning added.
func (s cleaning) saveTo(c *stored.Checkpoint) *stored.Checkpoint {
	c.CompactionWanted, c.CompactionDone, c.Erasures, c.LastErasure = s.wanted, s.done, s.erasures, s.lastErasure
	return c
}

func (s cleaning) compacting() bool {
	return s.done.GetBelow() < s.wanted.GetBelow() || s.done.GetTombstonesBelow() < s.wanted.GetTombstonesBelow()
}

func (s cleaning) pending() bool { return s.compacting() || len(s.erasures) > 0 }

// apply takes the instructions of an entry. After a snapshot it may be given an entry that it has taken already.
func (s *cleaning) apply(e partitions.Entry, h batch.Header, control *stored.Control) {
	if !s.pending() {
		s.askedAt = e.Index
	}
	if c := control.GetCompaction(); c != nil {
		was := s.wanted
		s.wanted = &stored.Compaction{
			Below: max(was.GetBelow(), c.GetBelow()), TombstonesBelow: max(was.GetTombstonesBelow(), c.GetTombstonesBelow()),
			EverywhereBelow: was.GetEverywhereBelow(), EverywhereTimeMs: was.GetEverywhereTimeMs(),
		}
		if c.GetEverywhereBelow() > was.GetEverywhereBelow() {
			s.wanted.EverywhereBelow, s.wanted.EverywhereTimeMs = c.GetEverywhereBelow(), max(c.GetEverywhereTimeMs(), h.AppendTime)
		}
	}
	if erasure := control.GetErasure(); erasure != nil {
		erasure.At = &stored.Point{Term: e.Term, Index: e.Index, Offset: h.NextOffset()}
		if !s.lastErasure.Reaches(erasure.At) {
			s.erasures, s.lastErasure = append(slices.Clip(s.erasures), erasure), erasure.At
		}
	}
}

// limitTo lowers the compaction's offsets to the end of the log. They are past it only if a forced recovery has made this
// replica the leader while it was copying the log, and new records will then reuse them.
func (s *cleaning) limitTo(end int64) {
	limited := func(c *stored.Compaction) *stored.Compaction {
		if c.GetBelow() <= end {
			return c
		}
		return &stored.Compaction{
			Below: end, TombstonesBelow: min(c.TombstonesBelow, end), EverywhereBelow: min(c.EverywhereBelow, end), EverywhereTimeMs: c.EverywhereTimeMs,
		}
	}
	s.wanted, s.done = limited(s.wanted), limited(s.done)
}

// erased returns the term and the index of the latest entry up to which this replica has done every erasure. mu must be held.
func (r *Replica) erased() *stored.Point {
	applied := &stored.Point{Term: r.appliedTerm, Index: r.applied}
	if pending := r.cleaning.erasures; len(pending) > 0 && applied.Reaches(pending[0].GetAt()) {
		return &stored.Point{Term: pending[0].GetAt().GetTerm(), Index: pending[0].GetAt().GetIndex() - 1}
	}
	return applied
}

// CheckErased fails if a read from an offset could give records that were erased up to a point, which may be nil.
func (r *Replica) CheckErased(erased *stored.Point, from int64) error {
	if from >= erased.GetOffset() {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.erased().Reaches(erased) {
		return nil
	}
	return errs.Unavailable.New("this replica of %s has yet to erase some records; try again", r.name)
}

// Erase has every replica erase some records. It returns a point at or after that of its entry, and does not wait for the work.
func (r *Replica) Erase(ctx context.Context, erasure *stored.Erasure) (*stored.Point, error) {
	err := r.scheduling.inTurn(ctx, func(done func(error)) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.cleaning.erasures) >= maxErasures {
			return errs.LimitExceeded.New("%s has %d erasures under way; wait for some to end", r.name, maxErasures)
		}
		return r.proposeControl(&stored.Control{Erasure: erasure}, done)
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.cleaning.lastErasure, err
}

// TakeNewWork reports whether the replica has been given cleaning to do since the last call.
func (r *Replica) TakeNewWork() bool { return r.hasWork.Load() && r.hasWork.Swap(false) }

// Work is the cleaning that a replica had yet to do at some moment.
type Work struct {
	replica *Replica
	log     *partitions.Log
	state   cleaning
	end     int64
}

// Work returns the cleaning that can be done now, or nil if none is left. It fails with ErrCleanLater if some has to wait.
func (r *Replica) Work() (*Work, error) {
	r.mu.Lock()
	w := &Work{replica: r, log: r.loaded, state: r.cleaning, end: r.bounds.LogEnd()}
	applied := &stored.Point{Term: r.appliedTerm, Index: r.applied}
	r.mu.Unlock()
	if r.hasEnded() || !w.state.pending() {
		return nil, nil
	}
	// A snapshot may have brought instructions whose entries are yet to come.
	w.state.erasures = slices.DeleteFunc(slices.Clone(w.state.erasures), func(e *stored.Erasure) bool { return !applied.Reaches(e.GetAt()) })
	canCompact := w.state.compacting() && w.state.wanted.GetBelow() <= w.end
	if !w.Erases() && !canCompact || r.FollowersNeed(w.state.askedAt) {
		return nil, ErrCleanLater
	}
	if w.Erases() && !r.scheduling.canPurge() {
		return nil, ErrCleanLater
	}
	return w, nil
}

func (r *Replica) hasEnded() bool { return r.Err() != nil }

// Erases reports whether the work is erasure, and not compaction. The caller must then wipe the journal before it calls Do.
func (w *Work) Erases() bool { return len(w.state.erasures) > 0 }

// Do does the erasures, or else one pass of compaction. It may fail with ErrCleanLater.
func (w *Work) Do(ctx context.Context, c *cleaner.Cleaner) error {
	r := w.replica
	log := cleaner.Log{Log: w.log, Name: r.storage.Name(), Allow: r.allowRewrite, Hide: w.hide}
	done := w.state.done
	var err error
	if w.Erases() {
		err = w.erase(ctx, c, log)
	} else {
		done, err = c.Compact(ctx, log, done, w.state.wanted)
	}
	if err == nil {
		err = r.WhileIdle(func() error { return w.finish(done) })
	}
	// A log is closed if the replica has ended, or has installed a snapshot.
	if errors.Is(err, ErrCleanLater) || errors.Is(err, partitions.ErrClosed) || ctx.Err() != nil || r.hasEnded() {
		return ErrCleanLater
	}
	return w.Fail(err)
}

// erase removes the erasures' records from the log, from any unfinished transfer of a snapshot, and from Pebble's files.
func (w *Work) erase(ctx context.Context, c *cleaner.Cleaner, log cleaner.Log) error {
	r := w.replica
	var hadStaged bool
	err := r.WhileIdle(func() (err error) {
		hadStaged, err = r.storage.DiscardTransfer()
		return err
	})
	if hadStaged {
		r.scheduling.hadStaged.Store(true)
	}
	switch {
	case err != nil:
		return err
	case !r.scheduling.canPurge():
		return ErrCleanLater
	}
	if err := c.Erase(ctx, log, w.state.erasures, w.end); err != nil {
		return err
	}
	return r.scheduling.purge(ctx)
}

// hide takes the records that readers never get out of a run of the work's log.
func (w *Work) hide(run []byte) ([]byte, error) {
	run, err := w.hideAborted(run)
	if err != nil {
		return nil, err
	}
	return batch.HideScheduled(run)
}

// hideAborted is Replica.hideAborted for a run of the work's log.
//
// Unlike a reader, it need not notice that a trim has dropped some ranges. Their records could only replace earlier ones,
// which are trimmed too.
func (w *Work) hideAborted(run []byte) ([]byte, error) {
	r := w.replica
	return r.hideAborted(run, func() error {
		if r.storage.Log() != w.log { // The index is now that of a snapshot.
			return ErrCleanLater
		}
		return nil
	})
}

// Fail records why the work was not done, for the replica's status, and returns that as an error of package errs. nil clears it.
func (w *Work) Fail(err error) error {
	r := w.replica
	err = r.storageError(err)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cleaning.failure = err
	return err
}

// finish durably records that the work is done. No worker may be running the replica.
func (w *Work) finish(done *stored.Compaction) error {
	r := w.replica
	if r.storage.Log() != w.log {
		return ErrCleanLater
	}
	if w.Erases() { // An unfinished copy of a leader's history may have the records too.
		if err := r.storage.DiscardCopy(); err != nil {
			return err
		}
	}
	r.mu.Lock()
	r.cleaning.done, r.cleaning.erasures = done, r.cleaning.erasures[len(w.state.erasures):]
	r.mu.Unlock()
	if err := (*machine)(r).dropAborted(w.state.done.GetBelow(), done.GetBelow()); err != nil {
		return err
	}
	return (*machine)(r).checkpoint(pebble.Sync)
}

// allowRewrite returns once Raft is done with the entries up to index: this replica will never replay them, and no follower
// that is catching up still needs them. A follower that is down gets a snapshot when it is back.
func (r *Replica) allowRewrite(ctx context.Context, index uint64) error {
	ctx, cancel := context.WithTimeout(ctx, allowWait)
	defer cancel()
	if r.Await(ctx, index) != nil {
		return ErrCleanLater
	}
	for r.FollowersNeed(index) {
		if !ctxtime.Sleep(ctx, allowPause) {
			return ErrCleanLater
		}
	}
	if index <= r.storage.Log().TailStart().Index {
		return nil
	}
	return r.WhileIdle(func() error { return (*machine)(r).checkpoint(pebble.Sync) })
}
