package route

import (
	"cmp"
	"container/list"
	"errors"
	"slices"
	"sync"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/replica"
)

const (
	// forwardBytes is the most bytes in one call to the leader, unless a single batch is larger.
	forwardBytes = 4 << 20
	// forwardBatches is the most batches in one call to the leader.
	forwardBatches = 1 << 16
)

// A Write is a validated batch on its way to a partition. Append might write the offset and time into Frame's header,
// and keeps no reference to Frame.
type Write struct {
	Frame batch.Frame
	// Times are those of the frame's records. If they are left zero, the leader reads the records to learn them.
	Times   batch.Times
	Urgency partitions.Urgency
	// Refusal, if set, is the error to fail the batch with, unless it is a duplicate of a stored batch. See
	// replica.Write.
	Refusal error
	// KnownProducerOnly refuses the batch if the partition does not know its producer.
	KnownProducerOnly bool
	// PartitionCount is the count that the batch's keys were partitioned by, or 0. The leader refuses the batch if the
	// topic has more partitions.
	PartitionCount int32
	// Transaction is as in replica.Write.
	Transaction *arusv1.Transaction
	// Gate, if set, is called just before each attempt to append the batch, and its error fails the batch. This keeps
	// the batch from overtaking an earlier batch that failed while this batch was waiting.
	Gate func() error
}

func (w Write) checkGate() error {
	if w.Gate == nil {
		return nil
	}
	return w.Gate()
}

func (w Write) toPeer() *peerpb.Write {
	sent := &peerpb.Write{
		Frame: w.Frame, Essential: w.Urgency != partitions.Ordinary, Refusal: errs.ToProto(w.Refusal),
		PartitionCount: w.PartitionCount, KnownProducerOnly: w.KnownProducerOnly, Untimed: w.Times.Untimed, Transaction: w.Transaction,
	}
	if w.Times.Timed {
		sent.MaxProducerTimeMs = new(w.Times.MaxProducerTime)
	}
	return sent
}

// Stored is where a batch's records are, and the leader that stored them.
type Stored struct {
	replica.Stored
	Leader uint64
}

// An outbox keeps a partition's batches in order, even when the leader changes. While this broker leads, batches are
// proposed directly. Otherwise they are queued, and forwarded by one call at a time. A batch is sent again only if it
// is known not to be stored. The queue has no limit of its own, because its writers limit what they have pending.
type outbox struct {
	proposed sync.WaitGroup // counts the directly proposed batches that have no result yet

	mu         sync.Mutex
	forwarding bool
	queue      list.List // of queued, oldest first
}

type queued struct {
	Write
	done func(Stored, error)
}

// Append stores a batch after those appended before it. It calls done exactly once, and done must not block. Any error
// other than OutcomeUnknown means that the batch is not stored.
func (p *Partition) Append(w Write, done func(Stored, error)) {
	o := &p.outbox
	o.mu.Lock()
	if !o.forwarding {
		if err := p.propose(w, done); !canTryElsewhere(err) && !errors.Is(err, errs.StorageFailed) {
			o.mu.Unlock()
			if err != nil {
				done(Stored{}, err)
			}
			return
		}
		o.forwarding = true
		p.router.spawn(p.forward)
	}
	// Copy the frame, which may be a small part of a large request buffer.
	w.Frame = slices.Clone(w.Frame)
	o.queue.PushBack(queued{w, done})
	o.mu.Unlock()
}

func (p *Partition) propose(w Write, done func(Stored, error)) error {
	r, err := p.router.Replicas.Replica(p.log)
	if err = cmp.Or(w.checkGate(), err); err != nil {
		return err
	}
	write := replica.Write{
		Frame: w.Frame, Times: w.Times, Urgency: w.Urgency, Refusal: w.Refusal, KnownProducerOnly: w.KnownProducerOnly,
		Transaction: w.Transaction, PartitionCount: w.PartitionCount,
	}
	if err := p.router.checkPartitionCount(p.log, &write); err != nil {
		return err
	}
	p.outbox.proposed.Add(1)
	err = r.Append(write, func(at replica.Stored, err error) {
		defer p.outbox.proposed.Done()
		done(Stored{at, p.router.Host.Node}, err)
	})
	if err != nil {
		p.outbox.proposed.Done()
	}
	return err
}

// forward sends the queue to the leader until it is empty. It first waits for the batches that were proposed directly,
// so that none is overtaken.
func (p *Partition) forward() {
	p.outbox.proposed.Wait()
	// The leader stops at the first batch that it has no room for, and the later ones are sent again. To avoid
	// resending the same bytes after every refusal, the limit then drops to one batch and doubles with each success.
	limit := forwardBatches
	for {
		writes := p.outbox.take(limit)
		if len(writes) == 0 {
			return
		}
		writes = slices.DeleteFunc(writes, func(w queued) bool {
			err := w.checkGate()
			if err != nil {
				w.done(Stored{}, err)
			}
			return err != nil
		})
		if len(writes) == 0 {
			continue
		}
		untried := p.send(writes)
		if len(untried) > 0 {
			p.outbox.putBack(untried)
			limit = 1
		} else {
			limit = min(2*limit, forwardBatches)
		}
	}
}

// take removes up to limit batches for one call. If the queue is empty, it ends forwarding.
func (o *outbox) take(limit int) []queued {
	o.mu.Lock()
	defer o.mu.Unlock()
	var writes []queued
	size := 0
	for o.queue.Len() > 0 && len(writes) < limit {
		oldest := o.queue.Front()
		w := oldest.Value.(queued)
		size += len(w.Frame)
		if size > forwardBytes && len(writes) > 0 {
			break
		}
		writes = append(writes, w)
		o.queue.Remove(oldest)
	}
	o.forwarding = len(writes) > 0
	return writes
}

// putBack returns batches to the front of the queue, in their order.
func (o *outbox) putBack(writes []queued) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, w := range slices.Backward(writes) {
		o.queue.PushFront(w)
	}
}

// refusesFirstOnly reports whether the error of a forwarded call is the leader's answer to its first batch alone. The
// other batches must then be sent again, because they might succeed: they could be duplicates of stored batches, or be
// allowed to use more of the disk's reserved space.
func refusesFirstOnly(err error) bool {
	return errors.Is(err, errs.TopicFull) || errors.Is(err, errs.DiskFull) || errors.Is(err, errs.LimitExceeded)
}

// send forwards writes to the leader in one call, and reports their results. It returns the writes that the leader did
// not try to store.
func (p *Partition) send(writes []queued) (untried []queued) {
	req := &peerpb.AppendRequest{Log: p.log}
	for _, w := range writes {
		req.Writes = append(req.Writes, w.toPeer())
	}
	res, leader, err := call(p.router.ctx, p.leader, true, replicaAPI.Append, req)
	if refusesFirstOnly(err) {
		writes[0].done(Stored{}, err)
		return writes[1:]
	}
	if err != nil {
		for _, w := range writes {
			w.done(Stored{}, err)
		}
		return nil
	}
	for i, r := range res.GetResults() {
		at := replica.Stored{
			BaseOffset: r.GetBaseOffset(), Count: int(r.GetCount()), Duplicate: r.GetDuplicate(),
			AppendTime: r.GetAppendTimeMs(), StartOffset: r.GetStartOffset(),
		}
		writes[i].done(Stored{at, leader}, errs.FromProto(r.GetError()))
	}
	return writes[len(res.GetResults()):]
}
