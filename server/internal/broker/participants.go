package broker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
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
	addedAs KafkaProducer       // what stands for that transaction in Kafka's batches, or zero
	waiting []partWrite         // oldest first; the first stays here until it has been appended
}

// A partWrite is a part on its way to its partition.
type partWrite struct {
	cluster.Write
	kafka     *KafkaProducer // if set, the coordinator says what Transaction is
	partition *cluster.Partition
	done      func(cluster.Stored, error)
}

// isIn reports whether the partition is known to take part in a batch's transaction, or the batch has none.
func (p *participant) isIn(w partWrite) bool {
	if w.kafka != nil {
		// Before KIP-890 an epoch has many transactions, so an earlier answer says nothing of this batch.
		return w.kafka.EpochPerTransaction && p.addedAs == *w.kafka
	}
	t := w.Transaction
	return t == nil || p.added != nil &&
		p.added.GetEpoch() == t.GetEpoch() && p.added.GetNumber() == t.GetNumber() && p.added.GetProducer() == t.GetProducer()
}

// append appends a batch after the stream's earlier ones to its partition. It keeps no reference to the frame. Calls must not overlap.
func (ps *participants) append(ctx context.Context, w partWrite) {
	if w.kafka != nil {
		w.done = ps.explainingEnd(ctx, w.partition.Log(), *w.kafka, w.done)
	}
	if !ps.holdBack(ctx, &w) {
		w.partition.Append(w.Write, w.done)
	}
}

// holdBack queues a batch if it has to wait, and reports whether it did. Otherwise the batch has its transaction, if any.
func (ps *participants) holdBack(ctx context.Context, w *partWrite) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.byLog[w.partition.Log()]
	switch {
	case p == nil && w.Transaction == nil && w.kafka == nil:
		return false
	case p == nil:
		p = ps.newParticipant(w.partition.Log())
	case len(p.waiting) == 0 && p.isIn(*w):
		if w.kafka != nil {
			w.Transaction = p.added
		}
		return false
	}
	w.Frame = slices.Clone(w.Frame)
	p.waiting = append(p.waiting, *w)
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
		run := p.nextRun()
		ps.mu.Unlock()

		transaction, err := ps.add(ctx, p, run[0])
		for _, w := range run {
			if err != nil {
				w.done(cluster.Stored{}, err)
				continue
			}
			w.Transaction = transaction
			w.partition.Append(w.Write, w.done)
		}

		ps.mu.Lock()
		p.waiting = slices.Delete(p.waiting, 0, len(run))
		more = len(p.waiting) > 0
		ps.mu.Unlock()
	}
}

// nextRun returns the oldest waiting batches that one answer of the coordinator serves. The lock is held.
func (p *participant) nextRun() []partWrite {
	first, count := p.waiting[0].kafka, 1
	for first != nil && count < len(p.waiting) && p.waiting[count].kafka != nil && *p.waiting[count].kafka == *first {
		count++
	}
	return slices.Clone(p.waiting[:count])
}

// add makes the partition a participant of a batch's transaction, unless it is one, and returns that transaction. An error
// means that the batch is not stored.
func (ps *participants) add(ctx context.Context, p *participant, w partWrite) (added *arusv1.Transaction, err error) {
	ps.mu.Lock()
	isIn, added := p.isIn(w), p.added
	ps.mu.Unlock()
	switch {
	case isIn && w.kafka == nil:
		return w.Transaction, nil
	case isIn:
		return added, nil
	}
	if err := w.Gate(); err != nil {
		return nil, err
	}
	var addedAs KafkaProducer
	if w.kafka != nil {
		addedAs = *w.kafka
		added, err = ps.coordinator.AddKafka(ctx, addedAs.writingTo(w.partition.Log()))
	} else {
		added, err = ps.coordinator.AddPartition(ctx, &peerpb.AddPartitionRequest{Transaction: w.Transaction, Log: w.partition.Log()})
	}
	if err != nil {
		return nil, err
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p.added, p.addedAs = added, addedAs
	return added, nil
}

var errEarlierTransaction = errs.Unavailable.New("the batch was taken for its producer's earlier transaction; send it again")

// explainingEnd returns done for a Kafka producer's batch. If the partition says that the batch's transaction has ended, it asks the
// coordinator why, since Kafka's clients act on the difference between a fenced producer and a late batch.
func (ps *participants) explainingEnd(ctx context.Context, log string, producer KafkaProducer, done func(cluster.Stored, error)) func(cluster.Stored, error) {
	return func(at cluster.Stored, err error) {
		if !errors.Is(err, errs.TransactionEnded) {
			done(at, err)
			return
		}
		go func() {
			ps.mu.Lock()
			if p := ps.byLog[log]; p != nil {
				p.addedAs = KafkaProducer{}
			}
			ps.mu.Unlock()
			_, err := ps.coordinator.AddKafka(context.WithoutCancel(ctx), producer.writingTo(log))
			done(cluster.Stored{}, cmp.Or(err, errEarlierTransaction))
		}()
	}
}
