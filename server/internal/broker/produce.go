package broker

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/server/internal/auth"
)

// partCost is what a part takes from the broker's budget besides its frame.
const partCost = 512

// A Send is one batch to store.
type Send struct {
	Topic string
	// TopicID, if set, refuses a topic that was deleted and made again.
	TopicID string
	// Partition is nil to have the broker partition each record by its key.
	Partition *int32
	// PartitionCount is the count that the sender partitioned its keys by, or 0. A stale one is refused.
	PartitionCount int32
	// Mandatory stores nothing unless each record matches a binding of some group.
	Mandatory bool
	// Batch is the records, as batch.Check takes them.
	Batch []byte
	// Convert, if set, is called in place of checking Batch. It checks records of another format against their topic, and
	// returns them as a frame. Such a send is never fenced, so its protocol must keep its batches in order itself.
	Convert func(*arusv1.Topic) (batch.Frame, batch.Times, error)
	// KnownProducerOnly refuses the batch if the partition does not know its producer.
	KnownProducerOnly bool
	// Transaction is the one that the batch belongs to, or nil.
	Transaction *arusv1.Transaction
	// KafkaProducer, in place of Transaction, adds the batch to that producer's current transaction.
	KafkaProducer *KafkaProducer
}

func (s Send) frame(topic *arusv1.Topic) (batch.Frame, batch.Times, error) {
	if s.Convert != nil {
		return s.Convert(topic)
	}
	return batch.CheckWithTimes(s.Batch, int(topic.GetConfig().GetMaxRecordBytes()))
}

// An Outcome is what became of the records of a Send that went to one partition.
type Outcome struct {
	// Indexes are those of the records in the Send's batch. They are nil for the whole batch.
	Indexes []int32
	// Err is nil if the records are stored. With errs.OutcomeUnknown they may be, and with any other error they are not.
	Err error
	// Partition and Stored say where the records are, if Err is nil.
	Partition int32
	Stored    cluster.Stored
	// Unroutable has the indexes of the records that match no binding, if Err is errs.Unroutable.
	Unroutable []int32
}

// A Producer is one stream of sends, which keep their order in each partition.
type Producer struct {
	broker       *Broker
	partitioned  partitionedSends
	fences       fences
	participants participants
}

// NewProducer returns a stream with no sends yet. Each send's topic is checked when it is sent, and fails alone.
func (b *Broker) NewProducer(ctx context.Context) (*Producer, error) {
	if err := auth.CallerOf(ctx).OnSomeTopic(auth.Produce); err != nil {
		return nil, err
	}
	if b.serving.Err() != nil {
		return nil, ErrDraining
	}
	return &Producer{broker: b, participants: participants{coordinator: b.transactions}}, nil
}

// Send stores a batch. It calls done exactly once, and done must not block. Send waits only while the broker has too
// much pending. It may overwrite the batch's bytes, and does not keep them. Calls must not overlap.
func (p *Producer) Send(ctx context.Context, send Send, done func([]Outcome)) {
	job, err := p.broker.prepare(ctx, send)
	if err != nil {
		if ctx.Err() != nil {
			err = interrupted(ctx)
		}
		if errs.Retryable(err) && send.Convert == nil {
			p.fences.fenceAfter(send)
		}
		done([]Outcome{p.failed(err)})
		return
	}
	refusal := cmp.Or(checkCount(job.topic, send), checkRouted(job.topic, job.unroutable))
	outcomes, unroutable := make([]Outcome, len(job.parts)), job.unroutable
	partitionedHere := send.Partition == nil
	if partitionedHere {
		p.partitioned.begin(job.topic.GetId(), job.topic.GetConfig().GetPartitions())
	}
	var unanswered atomic.Int32
	unanswered.Store(int32(len(job.parts)))
	for i, part := range job.parts {
		indexes := part.indexes // The callback must not keep the frame alive.
		part.brokerChoseCount = partitionedHere && send.PartitionCount == 0
		part.converted, part.knownProducerOnly = send.Convert != nil, send.KnownProducerOnly
		part.transaction, part.kafkaProducer = send.Transaction, send.KafkaProducer
		p.append(ctx, job.topic, part, refusal, func(outcome Outcome) {
			if errors.Is(outcome.Err, errs.Unroutable) {
				outcome.Unroutable = unroutable
			}
			outcome.Indexes = indexes
			outcomes[i] = outcome
			if unanswered.Add(-1) > 0 {
				return
			}
			if partitionedHere {
				p.partitioned.end()
			}
			done(outcomes)
		})
	}
}

// A job is a Send that has been checked and split by partition.
type job struct {
	topic      *arusv1.Topic
	parts      []part
	unroutable []int32 // indexes in its batch
}

func (b *Broker) prepare(ctx context.Context, send Send) (job, error) {
	if send.KafkaProducer != nil {
		if err := b.mayUseKafkaProducer(ctx, auth.Produce, send.KafkaProducer.Name); err != nil {
			return job{}, err
		}
	}
	if err := auth.CallerOf(ctx).OnTopic(auth.Produce, send.Topic); err != nil {
		return job{}, err
	}
	if send.Transaction != nil {
		if err := b.mayUseProducer(ctx, auth.Produce, send.Transaction.GetProducer()); err != nil {
			return job{}, err
		}
	}
	topic, err := b.topicOf(ctx, send)
	if err != nil {
		return job{}, err
	}
	frame, times, err := send.frame(topic)
	if err != nil {
		return job{}, err
	}
	if err := checkKeys(topic, frame); err != nil {
		return job{}, err
	}
	if frame.Header().HasTTL {
		if err := b.node.Require(feature.Release2, "a record's time to live"); err != nil {
			return job{}, err
		}
	}
	if times.Scheduled {
		if err := b.admitScheduled(ctx, topic, frame); err != nil {
			return job{}, err
		}
	}
	j := job{topic: topic}
	if send.Mandatory {
		j.unroutable, err = b.groups.Unroutable(ctx, topic.GetId(), frame)
		if err != nil {
			return job{}, err
		}
	}
	j.parts, err = b.split(topic, send, frame, times)
	// The whole batch will be refused, so one partition's answer is enough.
	if len(j.unroutable) > 0 && len(j.parts) > 1 {
		j.parts = []part{{partition: j.parts[0].partition, frame: frame, times: times}}
	}
	if err == nil && times.Scheduled {
		err = markScheduled(j.parts)
	}
	return j, err
}

// topicOf returns a send's topic. If the sender knows of more partitions than this broker does, the catalog is first
// brought up to date.
func (b *Broker) topicOf(ctx context.Context, send Send) (*arusv1.Topic, error) {
	topic, err := b.writableTopic(ctx, send.Topic, send.TopicID)
	if err != nil {
		return nil, err
	}
	count := topic.GetConfig().GetPartitions()
	if send.PartitionCount <= count && (send.Partition == nil || *send.Partition < count) {
		return topic, nil
	}
	if err := b.node.Sync(ctx); err != nil {
		return nil, err
	}
	return b.writableTopic(ctx, send.Topic, send.TopicID)
}

// writableTopic returns a topic that may be written to, and creates it if the broker is set to. If id is not empty, the
// topic must have it.
func (b *Broker) writableTopic(ctx context.Context, name, id string) (*arusv1.Topic, error) {
	if err := checkWritable(name); err != nil {
		return nil, err
	}
	if b.autoCreate && id == "" {
		return b.node.EnsureTopic(ctx, name, nil)
	}
	return b.node.Topic(ctx, name, id)
}

func checkWritable(topic string) error {
	if names.Reserved(topic) {
		return errs.InvalidName.New("topic %.249q is reserved: only its group writes to it", topic)
	}
	return nil
}

// checkCount fails if the sender partitioned its keys by a different partition count than the topic has.
func checkCount(topic *arusv1.Topic, send Send) error {
	used, count := send.PartitionCount, topic.GetConfig().GetPartitions()
	if used != 0 && used != count {
		return errs.StalePartitionCount.New(
			"the records were placed over %d partitions, but topic %q has %d; place them again", used, topic.GetName(), count)
	}
	return nil
}

// checkRouted fails if some records of a batch match no binding.
func checkRouted(topic *arusv1.Topic, unroutable []int32) error {
	if len(unroutable) == 0 {
		return nil
	}
	return errs.Unroutable.New("record %d of the batch is mandatory, and matches no group's binding to topic %q; "+
		"`arus group list` shows the bindings", unroutable[0], topic.GetName())
}

// append sends one part to its partition. If refusal is set, the part fails with it unless it is a duplicate.
func (p *Producer) append(ctx context.Context, topic *arusv1.Topic, part part, refusal error, done func(Outcome)) {
	b := p.broker
	// The callback uses these copies, because it must not keep the frame alive.
	h, index, size, brokerChoseCount := part.frame.Header(), part.partition, len(part.frame), part.brokerChoseCount
	fenced := !part.converted
	cost, taken := min(int64(size+partCost), b.maxPendingBytes), time.Now()
	key := sequenceKey{topic.GetId(), index, h.ProducerID}
	if err := p.fences.check(key, h.Sequence); err != nil {
		done(p.failed(err))
		return
	}
	if err := b.pending.Acquire(ctx, cost); err != nil {
		done(p.failed(interrupted(ctx)))
		return
	}
	finish := func(at cluster.Stored, err error) {
		// Release the budget after setting any fence, so that a send that waits for the budget sees the fence.
		defer b.pending.Release(cost)
		if err == nil {
			if !at.Duplicate {
				b.meter.Stored(topic.GetName(), h.Count, size, taken)
			}
			done(Outcome{Partition: index, Stored: at})
			return
		}
		if brokerChoseCount && errors.Is(err, errs.StalePartitionCount) {
			err = grewError(topic.GetName())
			p.fences.fenceAll() // Later records of its keys go to other partitions.
		}
		if errs.Retryable(err) && fenced {
			p.fences.fence(key, h.Sequence)
		}
		done(p.failed(err))
	}
	partition, err := b.node.Partition(ctx, topic.GetId(), index)
	if err != nil {
		finish(cluster.Stored{}, err)
		return
	}
	gate := func() error { return p.fences.check(key, h.Sequence) }
	write := cluster.Write{
		Frame: part.frame, Times: part.times, Refusal: refusal, Transaction: part.transaction,
		PartitionCount: part.partitionedBy, KnownProducerOnly: part.knownProducerOnly, Gate: gate,
	}
	p.participants.append(ctx, partWrite{write, part.kafkaProducer, partition, finish})
}

func interrupted(ctx context.Context) error {
	return errs.Unavailable.New("the call ended before the batch was taken: %v", context.Cause(ctx))
}

func (p *Producer) failed(err error) Outcome {
	p.broker.meter.BatchFailed(err)
	return Outcome{Err: err}
}
