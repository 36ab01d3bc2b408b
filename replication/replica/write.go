package replica

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
)

// A Write is a checked batch on its way to a partition.
type Write struct {
	// Frame is stamped with its offset and time.
	Frame   batch.Frame
	Urgency partitions.Urgency
	// Refusal, if set, is why the batch must not be stored now. A repeat of one
	// that is stored still succeeds, so that a refusal always means "not stored".
	Refusal error
}

// Stored is where a batch's records are.
type Stored struct {
	BaseOffset int64
	Count      int
	Duplicate  bool
}

// leader is what the leader has proposed beyond what is applied. It dies with its term.
type leader struct {
	term       uint64
	nextOffset int64
	lastTime   int64
	pending    map[uint64]*producer // those with batches in flight, as they will be afterwards
}

// applied notes that the table has caught up with a batch. l may be nil.
func (l *leader) applied(h batch.Header) {
	if l == nil {
		return
	}
	if p := l.pending[h.ProducerID]; p != nil && p.next == h.Sequence+1 {
		delete(l.pending, h.ProducerID)
	}
}

// Append stores a batch after those appended before it. An error means that it
// is not stored. Otherwise done, which must not block, gets its offsets once it
// is durable, or why it is not stored, or an OutcomeUnknown error.
func (r *Replica) Append(w Write, done func(Stored, error)) error {
	h := w.Frame.Header()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leader == nil {
		return r.NotLeader()
	}
	var sender *producer
	if h.ProducerID != 0 {
		var err error
		sender, err = r.findProducer(h.ProducerID)
		if err != nil {
			return err
		}
		original, err := sender.check(h)
		if err != nil {
			return r.refuse(err, done)
		}
		if original.Duplicate { // It may still be in flight, so the answer waits for all that is.
			return r.Propose(r.leader.term, nil, func(err error) { done(original, err) })
		}
	}
	if w.Refusal != nil {
		return r.refuse(w.Refusal, done)
	}
	if err := r.checkRoom(); err != nil {
		return err
	}
	result := Stored{BaseOffset: r.leader.nextOffset, Count: h.Count}
	if err := r.propose(w.Frame, w.Urgency, func(err error) { done(result, err) }); err != nil {
		return err
	}
	if h.ProducerID != 0 {
		r.leader.pending[h.ProducerID] = sender.after(w.Frame.Header())
	}
	return nil
}

// findProducer returns a producer as it will be once all that the leader has proposed is applied, or nil. The lock is held.
func (r *Replica) findProducer(id uint64) (*producer, error) {
	if p := r.leader.pending[id]; p != nil {
		return p, nil
	}
	p, err := r.producers.find(id)
	return p, r.storageError(err)
}

// refuse answers once this broker is known to lead still. A later leader may
// have stored the batch, or the one before it, and the producer acts on a refusal.
func (r *Replica) refuse(refusal error, done func(Stored, error)) error {
	return r.WhenConfirmed(func(err error) { done(Stored{}, cmp.Or(err, refusal)) })
}

// propose stamps frame with the next offset and a time that never goes back.
func (r *Replica) propose(frame batch.Frame, urgency partitions.Urgency, done func(error)) error {
	if err := r.disk.Store.CheckSpace(urgency, len(frame)); err != nil {
		return r.storageError(err)
	}
	if urgency != partitions.Reclaiming && !r.QuorumHasRoom(urgency) {
		return errs.DiskFull.New("most brokers that hold %s are nearly out of disk; `arus cluster status` shows which", r.name)
	}
	h := frame.Header()
	h.BaseOffset, h.AppendTime = r.leader.nextOffset, max(r.leader.lastTime, r.disk.Clock.Now().UnixMilli())
	frame.SetHeader(h)
	if err := r.Propose(r.leader.term, frame, done); err != nil {
		return err
	}
	r.leader.nextOffset, r.leader.lastTime = h.NextOffset(), h.AppendTime
	return nil
}

// Trim drops the records before offset, on every replica. An offset past the end drops none:
// it was meant for records that a recovery has lost, and newer ones may have their offsets.
func (r *Replica) Trim(ctx context.Context, offset int64) error {
	if offset > r.Committed().End {
		confirmed, err := r.Bounds(ctx) // This replica may only be behind.
		if err != nil || offset > confirmed.End {
			return err
		}
	}
	result := make(chan error, 1)
	if proposed, err := r.proposeTrim(offset, func(err error) { result <- err }); !proposed {
		return err
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (r *Replica) proposeTrim(offset int64, done func(error)) (proposed bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leader == nil {
		return false, r.NotLeader()
	}
	if offset = min(offset, r.bounds.End); offset <= r.bounds.Start {
		return false, nil
	}
	control, err := proto.Marshal(&stored.Control{TrimOffset: offset})
	if err == nil {
		err = r.propose(batch.NewControl(batch.Header{}, control), partitions.Reclaiming, done)
	}
	return err == nil, err
}
