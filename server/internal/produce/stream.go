package produce

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/wire"
	"github.com/arusmq/arus/server/internal/auth"
)

const (
	// partCost is what a part takes from the broker's budget besides its frame.
	partCost  = 512
	maxFences = 65_536
	// maxTopicIDBytes is more than any topic's id has.
	maxTopicIDBytes = 64
)

// A Stream is one producer's sends, which keep their order in each partition.
type Stream struct {
	service     *Service
	partitioned partitionedSends

	mu sync.Mutex
	// fences has the sequence of each batch that failed and may be sent again. Later batches with the same key are
	// refused, because they would overtake it.
	fences map[sequenceKey]uint64
	closed bool // every later batch is refused
}

// A sequenceKey identifies the batches that must stay in order: one producer's, in one partition. Unnumbered batches
// share producer 0.
type sequenceKey struct {
	topicID   string
	partition int32
	producer  uint64
}

// NewStream returns a stream with no sends yet.
func (s *Service) NewStream() *Stream { return &Stream{service: s} }

// Send stores a batch. It calls done exactly once, and done must not block. Send waits only while the broker has too
// much pending. It may overwrite the batch's bytes, and does not keep them. Calls must not overlap.
func (st *Stream) Send(ctx context.Context, send *arusv1.Send, done func([]*arusv1.Outcome)) {
	job, err := st.prepare(ctx, send)
	if err != nil {
		if ctx.Err() != nil {
			err = interrupted(ctx)
		}
		if errs.Retryable(err) {
			st.fenceAfter(send)
		}
		done([]*arusv1.Outcome{st.failed(err)})
		return
	}
	refusal := cmp.Or(checkCount(job.topic, send), checkRouted(job.topic, job.unroutable))
	outcomes, unroutable := make([]*arusv1.Outcome, len(job.parts)), job.unroutable
	partitionedHere := send.Partition == nil
	if partitionedHere {
		st.partitioned.begin(job.topic.GetId(), job.topic.GetConfig().GetPartitions())
	}
	var open atomic.Int32
	open.Store(int32(len(job.parts)))
	for i, p := range job.parts {
		indexes := p.indexes // The callback must not keep the frame alive.
		p.brokerChoseCount = partitionedHere && send.GetPartitionCount() == 0
		st.append(ctx, job.topic, p, refusal, func(outcome *arusv1.Outcome) {
			if outcome.GetNotStored().GetReason() == arusv1.Reason_REASON_UNROUTABLE {
				outcome.Unroutable = unroutable
			}
			outcome.Places, outcomes[i] = indexes, outcome
			if open.Add(-1) > 0 {
				return
			}
			if partitionedHere {
				st.partitioned.end()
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

func (st *Stream) prepare(ctx context.Context, send *arusv1.Send) (j job, err error) {
	s := st.service
	if err := auth.CallerOf(ctx).OnTopic(auth.Produce, send.GetTopic()); err != nil {
		return j, err
	}
	j.topic, err = s.Topic(ctx, send.GetTopic(), send.GetTopicId())
	count := j.topic.GetConfig().GetPartitions()
	if err == nil && (send.GetPartitionCount() > count || send.GetPartition() >= count) {
		if err = s.node.Sync(ctx); err == nil { // The sender may know of partitions that this broker does not yet.
			j.topic, err = s.Topic(ctx, send.GetTopic(), send.GetTopicId())
		}
	}
	if err != nil {
		return j, err
	}
	frame, err := batch.Check(wire.Batches(send), int(j.topic.GetConfig().GetMaxRecordBytes()))
	if err == nil && send.GetMandatory() {
		j.unroutable, err = s.groups.Unroutable(ctx, j.topic.GetId(), frame)
	}
	if err == nil {
		j.parts, err = s.split(j.topic, send, frame)
	}
	// The whole batch will be refused, so one partition's answer is enough.
	if len(j.unroutable) > 0 && len(j.parts) > 1 {
		j.parts = []part{{partition: j.parts[0].partition, frame: frame}}
	}
	return j, err
}

func (st *Stream) append(ctx context.Context, topic *arusv1.Topic, p part, refusal error, done func(*arusv1.Outcome)) {
	h, index, size := p.frame.Header(), p.partition, len(p.frame)
	brokerChoseCount := p.brokerChoseCount // The callback must not keep the frame alive.
	cost, taken := min(int64(size+partCost), st.service.maxPendingBytes), time.Now()
	key := sequenceKey{topic.GetId(), index, h.ProducerID}
	if err := st.checkFence(key, h.Sequence); err != nil {
		done(st.failed(err))
		return
	}
	if err := st.service.pending.Acquire(ctx, cost); err != nil {
		done(st.failed(interrupted(ctx)))
		return
	}
	finish := func(at cluster.Stored, err error) {
		// Release the budget after setting any fence, so that a send that waits for the budget sees the fence.
		defer st.service.pending.Release(cost)
		if err == nil {
			if !at.Duplicate {
				st.service.meter.Stored(topic.GetName(), h.Count, size, taken)
			}
			done(&arusv1.Outcome{Result: &arusv1.Outcome_Stored{Stored: &arusv1.Stored{
				Partition: index, BaseOffset: at.BaseOffset, Count: int32(at.Count), Duplicate: at.Duplicate, Leader: at.Leader,
			}}})
			return
		}
		if brokerChoseCount && errors.Is(err, errs.StalePartitionCount) {
			err = grewError(topic.GetName())
			st.fenceAll() // Later records of its keys go to other partitions.
		}
		if errs.Retryable(err) {
			st.fence(key, h.Sequence)
		}
		done(st.failed(err))
	}
	partition, err := st.service.node.Partition(ctx, topic.GetId(), index)
	if err != nil {
		finish(cluster.Stored{}, err)
		return
	}
	gate := func() error { return st.checkFence(key, h.Sequence) }
	partition.Append(cluster.Write{Frame: p.frame, Refusal: refusal, PartitionCount: p.partitionedBy, Gate: gate}, finish)
}

func interrupted(ctx context.Context) error {
	return errs.Unavailable.New("the call ended before the batch was taken: %v", context.Cause(ctx))
}

func (st *Stream) failed(err error) *arusv1.Outcome {
	st.service.meter.BatchFailed(err)
	if errors.Is(err, errs.OutcomeUnknown) {
		return &arusv1.Outcome{Result: &arusv1.Outcome_Unknown{Unknown: errs.ToProto(err)}}
	}
	return &arusv1.Outcome{Result: &arusv1.Outcome_NotStored{NotStored: errs.ToProto(err)}}
}

// checkFence fails if a batch would overtake one that failed. Resending that one lifts the fence.
func (st *Stream) checkFence(key sequenceKey, sequence uint64) error {
	st.mu.Lock()
	defer st.mu.Unlock()
	failedAt, fenced := st.fences[key]
	switch {
	case st.closed || fenced && key.producer == 0:
		return errs.EarlierBatchFailed.New("an earlier batch of this stream failed; open a new stream and send again from that one")
	case fenced && sequence > failedAt:
		return errs.EarlierBatchFailed.New("the batch with sequence %d failed; send again from that one", failedAt)
	case fenced && sequence == failedAt:
		delete(st.fences, key)
	}
	return nil
}

func (st *Stream) fence(key sequenceKey, sequence uint64) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.fences == nil {
		st.fences = map[sequenceKey]uint64{}
	}
	if len(st.fences) >= maxFences {
		st.closed = true
	} else if earlier, ok := st.fences[key]; !ok || sequence < earlier {
		st.fences[key] = sequence
	}
}

// fenceAfter fences the batches that could overtake a send that failed before it was split. If the send names its
// topic id and partition, only that sequence is fenced and the stream stays usable. A client library that keeps being
// refused on it then moves to another broker.
func (st *Stream) fenceAfter(send *arusv1.Send) {
	if send.Partition == nil || len(send.GetTopicId()) == 0 || len(send.GetTopicId()) > maxTopicIDBytes {
		st.fenceAll()
		return
	}
	frame, err := batch.Check(wire.Batches(send), batch.MaxFrameSize)
	if err != nil {
		st.fenceAll()
		return
	}
	h := frame.Header()
	st.fence(sequenceKey{send.GetTopicId(), send.GetPartition(), h.ProducerID}, h.Sequence)
}

func (st *Stream) fenceAll() {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.closed = true
}
