package replica

import (
	"context"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/schedule"
)

// A Release is the result of one attempt to append the records that are due.
type Release struct {
	// Records is how many were appended.
	Records int
	// NextMs is when the first record that is left is due, in Unix milliseconds. It is 0 if none is left, or if this
	// broker does not lead.
	NextMs int64
	// Held means that NextMs has passed, but its record waits for a transaction, or for a jump of the clock to be trusted.
	Held bool
	// Full means that the batch had no room for the next record, which may be due too.
	Full bool
}

// Release appends one batch of the records that are due, if this broker leads, and waits until that is committed. Just before the
// batch is proposed, it calls proposed with its size.
func (s *Scheduling) Release(ctx context.Context, clock schedule.Clock, proposed func(bytes int)) (Release, error) {
	r := s.replica
	var result Release
	err := s.inTurn(ctx, func(done func(error)) error {
		term := r.leaderTerm()
		if term == 0 || r.hasEnded() {
			done(nil)
			return nil
		}
		var due schedule.Due
		err := r.WhileIdle(func() (err error) {
			due, err = s.store.Due(clock, r.Committed().End)
			return r.storageError(err)
		})
		if err != nil {
			return err
		}
		s.nextDue.Store(due.FirstMs)
		result = Release{Records: due.Records.Count(), NextMs: due.NextMs, Held: due.Held, Full: due.Full}
		if result.Records == 0 {
			done(nil)
			return nil
		}
		frame := due.Records.Frame(batch.Header{Scheduling: batch.Released, HasTTL: due.HasTTL})
		proposed(len(frame))
		return s.proposeRelease(term, frame, due.LastMs, done)
	})
	return result, err
}

// proposeRelease proposes a batch whose records were chosen in a term, and were all due by dueMs.
func (s *Scheduling) proposeRelease(term uint64, frame batch.Frame, dueMs int64, done func(error)) error {
	r := s.replica
	times, err := frame.Times()
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leader == nil || r.leader.term != term { // Another leader may have released the records meanwhile.
		return r.NotLeader()
	}
	if err := r.checkRoom(); err != nil {
		return err
	}
	if err := r.proposeAt(max(r.appendTime(), dueMs), frame, partitions.Ordinary, done); err != nil {
		return err
	}
	r.indexTime(frame.Header(), times)
	return nil
}
