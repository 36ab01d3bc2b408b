package broker

import (
	"sync"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
)

const (
	maxFences = 65_536
	// maxTopicIDBytes is more than any topic's id has.
	maxTopicIDBytes = 64
)

// fences keep one stream's batches in order when some fail. After a batch has failed with an error that lets it be sent
// again, the later batches of its sequence are refused, because they would overtake it.
type fences struct {
	mu       sync.Mutex
	failedAt map[sequenceKey]uint64 // the sequence number of the first batch that failed
	closed   bool                   // every later batch is refused
}

// A sequenceKey identifies the batches that must stay in order: one producer's, in one partition. Unnumbered batches
// share producer 0.
type sequenceKey struct {
	topicID   string
	partition int32
	producer  uint64
}

// check fails if a batch would overtake one that failed. Resending that one lifts the fence.
func (f *fences) check(key sequenceKey, sequence uint64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	failedAt, fenced := f.failedAt[key]
	switch {
	case f.closed || fenced && key.producer == 0:
		return errs.EarlierBatchFailed.New("an earlier batch of this stream failed; open a new stream and send again from that one")
	case fenced && sequence > failedAt:
		return errs.EarlierBatchFailed.New("the batch with sequence %d failed; send again from that one", failedAt)
	case fenced && sequence == failedAt:
		delete(f.failedAt, key)
	}
	return nil
}

// fence refuses the batches after one that has failed.
func (f *fences) fence(key sequenceKey, sequence uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failedAt == nil {
		f.failedAt = map[sequenceKey]uint64{}
	}
	if len(f.failedAt) >= maxFences {
		f.closed = true
		return
	}
	if earlier, ok := f.failedAt[key]; !ok || sequence < earlier {
		f.failedAt[key] = sequence
	}
}

// fenceAfter fences the batches that could overtake a send that failed before it was split. If the send names its
// topic id and partition, only that sequence is fenced and the stream stays usable. A client library that keeps being
// refused on it then moves to another broker.
func (f *fences) fenceAfter(send Send) {
	if send.Partition == nil || len(send.TopicID) == 0 || len(send.TopicID) > maxTopicIDBytes {
		f.fenceAll()
		return
	}
	frame, err := batch.Check(send.Batch, batch.MaxFrameSize)
	if err != nil {
		f.fenceAll()
		return
	}
	h := frame.Header()
	f.fence(sequenceKey{send.TopicID, *send.Partition, h.ProducerID}, h.Sequence)
}

func (f *fences) fenceAll() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
}
