package batch

import "math"

// A KafkaOrigin is what a batch keeps of the Kafka batch that it was made from. It is packed into the header's
// sequence, whose top bit no other batch has:
//
//	bit 63      1
//	bit 52      Transactional
//	bit 51      AppendTime
//	bits 48-50  Codec
//	bits 32-46  Epoch
//	bits 0-30   Sequence
type KafkaOrigin struct {
	// Epoch and Sequence are 0 unless the batch has a producer id. A Kafka producer's sequence counts records, where
	// Arus's counts batches. It wraps to 0 after the largest int32, and starts again at 0 with each epoch.
	Epoch    int16
	Sequence int32
	// Codec is Kafka's number for the compression that the producer used.
	Codec uint8
	// AppendTime means that the topic gave the records the time of their append, in place of the producer's.
	AppendTime bool
	// Transactional means that the batch was part of a transaction.
	Transactional bool
}

const (
	kafkaBit         = 1 << 63
	transactionalBit = 1 << 52
	appendTimeBit    = 1 << 51
	codecShift       = 48
	codecMask        = 0b111
	epochShift       = 32
)

// Pack returns o as a header's sequence.
func (o KafkaOrigin) Pack() uint64 {
	packed := kafkaBit | uint64(o.Codec)<<codecShift | uint64(o.Epoch)<<epochShift | uint64(o.Sequence)
	if o.AppendTime {
		packed |= appendTimeBit
	}
	if o.Transactional {
		packed |= transactionalBit
	}
	return packed
}

// UnpackKafka is the inverse of Pack. It reports false for the sequence of any other batch.
func UnpackKafka(sequence uint64) (_ KafkaOrigin, fromKafka bool) {
	if sequence&kafkaBit == 0 {
		return KafkaOrigin{}, false
	}
	return KafkaOrigin{
		Epoch:         int16(sequence >> epochShift & math.MaxInt16),
		Sequence:      int32(sequence & math.MaxInt32),
		Codec:         uint8(sequence >> codecShift & codecMask),
		AppendTime:    sequence&appendTimeBit != 0,
		Transactional: sequence&transactionalBit != 0,
	}, true
}

// Kafka returns the batch's origin, if it came from a Kafka producer.
func (h Header) Kafka() (_ KafkaOrigin, fromKafka bool) { return UnpackKafka(h.Sequence) }

// Follows reports whether h is the batch that comes after one whose NextSequence was next.
func (h Header) Follows(next uint64) bool {
	if origin, fromKafka := h.Kafka(); fromKafka {
		return KafkaOrigin{Epoch: origin.Epoch, Sequence: origin.Sequence}.Pack() == next
	}
	return h.Sequence == next
}

// NextSequence returns the sequence that its producer's next batch must have.
func (h Header) NextSequence() uint64 {
	if origin, fromKafka := h.Kafka(); fromKafka {
		return KafkaOrigin{Epoch: origin.Epoch, Sequence: (origin.Sequence + int32(h.Count)) & math.MaxInt32}.Pack()
	}
	return h.Sequence + 1
}
