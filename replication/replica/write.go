package replica

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/timeindex"
)

// A Write is a checked batch on its way to a partition.
type Write struct {
	// Frame is the batch. Append writes its offset, its time and any slot into its header.
	Frame batch.Frame
	// Times are those of the frame's records. If they are left zero, Append reads the records to learn them.
	Times   batch.Times
	Urgency partitions.Urgency
	// Refusal, if set, is the reason why the batch must not be stored now. A duplicate of a stored
	// batch still succeeds, so that a refusal always means "not stored".
	Refusal error
	// KnownProducerOnly refuses the batch if the partition does not know its producer. It keeps a Kafka producer's batch
	// from overtaking a first one that failed. The refusal may be retried, since the partition may only have forgotten it.
	KnownProducerOnly bool
	// Transaction is the one that the batch belongs to, or nil. Its coordinator must already know that it writes to this partition.
	Transaction *arusv1.Transaction
	// PartitionCount is the count that the batch's keys were partitioned by, or 0. See Cut.
	PartitionCount int32
}

// Stored is where a batch's records are.
type Stored struct {
	BaseOffset int64
	Count      int
	Duplicate  bool
	// AppendTime is in Unix milliseconds. For a duplicate it is that of the producer's latest batch.
	AppendTime int64
	// StartOffset is the partition's oldest offset.
	StartOffset int64
}

// leader is the state that a leader has proposed and not yet applied. It is dropped when the term
// ends.
type leader struct {
	term       uint64
	nextOffset int64
	lastTime   int64
	pending    map[uint64]*producer // the producers with batches in flight, as they will be once those are applied
	open       openTransactions     // as they will be once all proposals are applied
	tail       timeindex.Builder    // the batches since the last range of the time index

	cutPartitions int32 // the partition count of the latest cut, applied or not
}

// applied drops a pending producer once its last proposed batch is in the producers' table. l may
// be nil.
func (l *leader) applied(h batch.Header) {
	if l == nil {
		return
	}
	if p := l.pending[h.ProducerID]; p != nil && p.next == h.NextSequence() {
		delete(l.pending, h.ProducerID)
	}
}

// Append stores a batch after those appended before it. If it returns an error, the batch is not
// stored and done is not called. Otherwise done, which must not block, gets one of three results:
// the offsets, once the batch is durable; the reason why it was not stored; or an OutcomeUnknown
// error.
func (r *Replica) Append(w Write, done func(Stored, error)) error {
	h := w.Frame.Header()
	if w.Times == (batch.Times{}) {
		var err error
		w.Times, err = w.Frame.Times()
		if err != nil {
			return errs.BatchMalformed.New("the batch's records cannot be read: %v", err)
		}
	}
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
		if sender == nil && w.KnownProducerOnly {
			return r.refuse(errs.Unavailable.New("an earlier batch of the producer may not be stored; send the batches again in order"), done)
		}
		original, err := sender.check(h)
		if err == nil && original.Duplicate && w.Transaction != nil {
			err = r.checkDuplicateIn(w.Transaction, original)
		}
		if err != nil {
			return r.refuse(err, done)
		}
		if original.Duplicate { // The original may not be committed yet, so wait for all earlier proposals.
			original.AppendTime, original.StartOffset = sender.lastTime, r.bounds.Start
			return r.Propose(r.leader.term, nil, func(err error) { done(original, err) })
		}
	}
	if w.Refusal != nil {
		return r.refuse(w.Refusal, done)
	}
	if err := cmp.Or(r.checkNotCut(w.PartitionCount), r.checkRoom()); err != nil {
		return err
	}
	if h.Scheduling != batch.Unscheduled {
		if refusal := r.scheduling.checkLimits(); refusal != nil {
			return r.refuse(refusal, done)
		}
	}
	if w.Transaction != nil {
		slot, refusal, err := r.slotFor(w.Transaction, w.Urgency)
		if err != nil {
			return err
		}
		if refusal != nil {
			return r.refuse(refusal, done)
		}
		h.Slot = slot
		w.Frame.SetHeader(h)
	}
	appendTime := r.appendTime()
	if h.Scheduling != batch.Unscheduled {
		var err error
		appendTime, err = r.scheduling.prepare(h)
		if err != nil {
			return err
		}
	}
	result := Stored{BaseOffset: r.leader.nextOffset, Count: h.Count, AppendTime: appendTime, StartOffset: r.bounds.Start}
	if err := r.proposeAt(result.AppendTime, w.Frame, w.Urgency, func(err error) { done(result, err) }); err != nil {
		return err
	}
	if h.ProducerID != 0 {
		r.leader.pending[h.ProducerID] = sender.after(w.Frame.Header())
	}
	r.indexTime(w.Frame.Header(), w.Times)
	return nil
}

// findProducer returns a producer's state as it will be once all of the leader's proposals are
// applied, or nil if it is unknown. mu must be held.
func (r *Replica) findProducer(id uint64) (*producer, error) {
	if p := r.leader.pending[id]; p != nil {
		return p, nil
	}
	p, err := r.producers.find(id)
	return p, r.storageError(err)
}

// refuse gives done a refusal, but only after confirming that this broker still leads. A producer
// acts on a refusal, and a stale leader's could be wrong: a newer leader may have stored this
// batch, or the one before it.
func (r *Replica) refuse(refusal error, done func(Stored, error)) error {
	return r.WhenConfirmed(func(err error) { done(Stored{}, cmp.Or(err, refusal)) })
}

// appendTime returns the time of the next entry, which never decreases. mu must be held.
func (r *Replica) appendTime() int64 { return max(r.leader.lastTime, r.disk.Clock.Now().UnixMilli()) }

// propose stamps frame with the next offset and the time, and proposes it. mu must be held.
func (r *Replica) propose(frame batch.Frame, urgency partitions.Urgency, done func(error)) error {
	return r.proposeAt(r.appendTime(), frame, urgency, done)
}

func (r *Replica) proposeAt(appendTime int64, frame batch.Frame, urgency partitions.Urgency, done func(error)) error {
	if err := r.disk.Store.CheckSpace(urgency, len(frame)); err != nil {
		return r.storageError(err)
	}
	if urgency != partitions.Reclaiming && !r.QuorumHasRoom(urgency) {
		return errs.DiskFull.New("most brokers that hold %s are nearly out of disk; `arus cluster status` shows which", r.name)
	}
	h := frame.Header()
	h.BaseOffset, h.AppendTime = r.leader.nextOffset, appendTime
	frame.SetHeader(h)
	if err := r.Propose(r.leader.term, frame, done); err != nil {
		return err
	}
	r.leader.nextOffset, r.leader.lastTime = h.NextOffset(), h.AppendTime
	return nil
}

// Trim deletes the records before offset, on every replica. An offset past the end deletes nothing.
// Such an offset was meant for records that were lost in a recovery, and newer records may have
// reused their offsets. A trim stops at the oldest open transaction.
func (r *Replica) Trim(ctx context.Context, offset int64) error {
	if offset > r.Committed().LogEnd() {
		confirmed, err := r.Bounds(ctx) // This replica may only be behind.
		if err != nil || offset > confirmed.LogEnd() {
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
	offset = min(offset, r.bounds.End)
	if offset <= r.bounds.Start {
		return false, nil
	}
	err = r.proposeControl(&stored.Control{TrimOffset: offset}, done)
	return err == nil, err
}

// proposeControl proposes an instruction that even a nearly full disk takes, such as one that removes records. mu must be held.
func (r *Replica) proposeControl(control *stored.Control, done func(error)) error {
	if r.leader == nil {
		return r.NotLeader()
	}
	data, err := proto.Marshal(control)
	if err != nil {
		return err
	}
	return r.propose(batch.NewControl(batch.Header{}, data), partitions.Reclaiming, done)
}
