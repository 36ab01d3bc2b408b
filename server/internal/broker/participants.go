package broker

import (
	"context"
	"slices"
	"sync"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/replication/peerpb"
	transactions "github.com/arusmq/arus/transactions/coordinator"
)

// maxParticipants bounds the partitions that a stream remembers having added to a transaction.
const maxParticipants = 16_384

// participants makes each partition a participant of a transaction before one stream's first batch of that transaction is
// appended to it. Meanwhile the stream's batches for that partition wait in order, and those for other partitions go on. So
// the partitions of a transaction are added together, and share an fsync.
//
// The waiting batches are bounded by the broker's budget of pending bytes.
type participants struct {
	coordinator *transactions.Coordinator

	mu    sync.Mutex
	byLog map[string]*participant
}

// A participant is one partition of a stream.
type participant struct {
	added   *arusv1.Transaction // the latest transaction that it was added to, or nil
	waiting []partWrite         // oldest first; the first stays here until it has been appended
}

// A partWrite is a part on its way to its partition.
type partWrite struct {
	cluster.Write
	partition *cluster.Partition
	done      func(cluster.Stored, error)
}

// isIn reports whether the partition has been added to a transaction, or t is nil.
func (p *participant) isIn(t *arusv1.Transaction) bool {
	return t == nil || p.added != nil &&
		p.added.GetEpoch() == t.GetEpoch() && p.added.GetNumber() == t.GetNumber() && p.added.GetProducer() == t.GetProducer()
}

// append appends a batch after the stream's earlier ones to its partition. It keeps no reference to the frame. Calls must not overlap.
func (ps *participants) append(ctx context.Context, w partWrite) {
	if !ps.holdBack(ctx, w) {
		w.partition.Append(w.Write, w.done)
	}
}

// holdBack queues a batch if it has to wait, and reports whether it did.
func (ps *participants) holdBack(ctx context.Context, w partWrite) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.byLog[w.partition.Log()]
	if p == nil && w.Transaction == nil || p != nil && len(p.waiting) == 0 && p.isIn(w.Transaction) {
		return false
	}
	if p == nil {
		p = ps.newParticipant(w.partition.Log())
	}
	w.Frame = slices.Clone(w.Frame)
	p.waiting = append(p.waiting, w)
	if len(p.waiting) == 1 {
		go ps.drain(context.WithoutCancel(ctx), p)
	}
	return true
}

// newParticipant makes room for another partition. The lock is held.
func (ps *participants) newParticipant(log string) *participant {
	if len(ps.byLog) >= maxParticipants {
		for other, p := range ps.byLog {
			if len(p.waiting) == 0 {
				delete(ps.byLog, other)
			}
		}
	}
	if ps.byLog == nil {
		ps.byLog = map[string]*participant{}
	}
	ps.byLog[log] = new(participant)
	return ps.byLog[log]
}

// drain appends a partition's waiting batches, until there are none. The stream waits for their results, and so for drain.
func (ps *participants) drain(ctx context.Context, p *participant) {
	for more := true; more; {
		ps.mu.Lock()
		w := p.waiting[0]
		ps.mu.Unlock()

		// No lock is needed for p.added, because holdBack reads it only while no batch waits.
		if err := ps.add(ctx, p, w); err != nil {
			w.done(cluster.Stored{}, err)
		} else {
			w.partition.Append(w.Write, w.done)
		}

		ps.mu.Lock()
		p.waiting = slices.Delete(p.waiting, 0, 1)
		more = len(p.waiting) > 0
		ps.mu.Unlock()
	}
}

// add makes the partition a participant of a batch's transaction, unless it is one. An error means that the batch is not stored.
func (ps *participants) add(ctx context.Context, p *participant, w partWrite) error {
	if p.isIn(w.Transaction) {
		return nil
	}
	if err := w.Gate(); err != nil {
		return err
	}
	added, err := ps.coordinator.AddPartition(ctx, &peerpb.AddPartitionRequest{Transaction: w.Transaction, Log: w.partition.Log()})
	if err != nil {
		return err
	}
	p.added = added
	return nil
}
