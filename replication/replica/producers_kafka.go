package replica

import (
	"math"
	"slices"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
)

// fromKafka reports whether the producer's last batch came through Kafka's protocol.
func (p *producer) fromKafka() bool {
	_, isKafka := batch.UnpackKafka(p.next)
	return isKafka
}

// checkKafka is check for a batch from a Kafka producer, by Kafka's rules. An unknown producer may start at any sequence,
// because most of Kafka's clients cannot recover if the partition has forgotten them. A new epoch must start at 0.
func (p *producer) checkKafka(h batch.Header, origin batch.KafkaOrigin) (Stored, error) {
	if p == nil {
		return Stored{}, nil
	}
	next, isKafka := batch.UnpackKafka(p.next)
	switch {
	case !isKafka:
		return Stored{}, errs.SequenceGap.New("the batch's producer id belongs to another producer; ask for a new one")
	case origin.Epoch < next.Epoch:
		return Stored{}, errs.StaleEpoch.New("the batch has epoch %d, but its producer is at epoch %d", origin.Epoch, next.Epoch)
	case origin.Epoch > next.Epoch && origin.Sequence != 0:
		return Stored{}, errs.SequenceGap.New("the first batch of epoch %d has sequence %d, and not 0", origin.Epoch, origin.Sequence)
	case origin.Epoch > next.Epoch, origin.Sequence == next.Sequence:
		return Stored{}, nil
	}
	// The recent batches are consecutive, so each one's sequence follows from the sizes of those after it.
	sequence := next.Sequence
	for _, original := range slices.Backward(p.recent) {
		count := int(original.end - original.start)
		sequence = (sequence - int32(count)) & math.MaxInt32
		if sequence == origin.Sequence && count == h.Count {
			return Stored{BaseOffset: original.start, Count: count, Duplicate: true}, nil
		}
	}
	return Stored{}, errs.SequenceGap.New("the batch has sequence %d, but %d is next", origin.Sequence, next.Sequence)
}
