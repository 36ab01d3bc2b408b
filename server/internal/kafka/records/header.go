// Package records converts between Kafka's record batches and Arus's frames, from bytes to bytes, with no object for
// each record. It owns a cache of compressed batches in Kafka's form. Of this module it calls only batch, errs and filter.
package records

import (
	"encoding/binary"
	"hash/crc32"
)

// A Kafka record batch of format 2 begins with this header, in big-endian order. The records follow it, compressed or not.
const (
	atBaseOffset      = 0
	atLength          = atBaseOffset + 8 // of all that follows the length itself
	atLeaderEpoch     = atLength + 4
	atMagic           = atLeaderEpoch + 4 // the format, which older ones have at the same place
	atCRC             = atMagic + 1       // CRC32C of all that follows the CRC itself
	atAttributes      = atCRC + 4
	atLastOffsetDelta = atAttributes + 2
	atFirstTime       = atLastOffsetDelta + 4
	atMaxTime         = atFirstTime + 8
	atProducerID      = atMaxTime + 8
	atProducerEpoch   = atProducerID + 8
	atSequence        = atProducerEpoch + 2
	atCount           = atSequence + 4

	// HeaderSize is the number of bytes in a batch before its records.
	HeaderSize = atCount + 4
)

const magic = 2

// The bits of a batch's attributes.
const (
	codecBits        = 0b111
	appendTimeBit    = 1 << 3
	transactionalBit = 1 << 4
	controlBit       = 1 << 5
)

// none is a producer id, epoch, sequence or timestamp that is absent.
const none = -1

// routeHeader is the header that stands for a record's route.
const routeHeader = "arus-route"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A header has the fields of a batch's header that vary.
type header struct {
	baseOffset         int64
	leaderEpoch        int32
	attributes         int16
	lastOffsetDelta    int32
	firstTime, maxTime int64
	Producer
	count int32
}

// A Producer is the numbering that an idempotent producer gives a batch. ID is -1 for any other producer.
type Producer struct {
	ID       int64
	Epoch    int16
	Sequence int32 // of the first record
}

// ProducerOf returns the numbering that a batch claims, without checking the batch.
func ProducerOf(batch []byte) Producer {
	if len(batch) < HeaderSize || batch[atMagic] != magic {
		return Producer{none, none, none}
	}
	return parseHeader(batch).Producer
}

// IsTransactional reports whether a batch claims to be part of a transaction, without checking the batch.
func IsTransactional(batch []byte) bool {
	return len(batch) >= HeaderSize && batch[atMagic] == magic && parseHeader(batch).attributes&transactionalBit != 0
}

// parseHeader reads the first HeaderSize bytes of b.
func parseHeader(b []byte) header {
	be := binary.BigEndian
	return header{
		baseOffset:      int64(be.Uint64(b[atBaseOffset:])),
		leaderEpoch:     int32(be.Uint32(b[atLeaderEpoch:])),
		attributes:      int16(be.Uint16(b[atAttributes:])),
		lastOffsetDelta: int32(be.Uint32(b[atLastOffsetDelta:])),
		firstTime:       int64(be.Uint64(b[atFirstTime:])),
		maxTime:         int64(be.Uint64(b[atMaxTime:])),
		Producer: Producer{
			ID:       int64(be.Uint64(b[atProducerID:])),
			Epoch:    int16(be.Uint16(b[atProducerEpoch:])),
			Sequence: int32(be.Uint32(b[atSequence:])),
		},
		count: int32(be.Uint32(b[atCount:])),
	}
}

// seal writes h, with the length and the checksum, over the first HeaderSize bytes of a whole batch.
func (h header) seal(batch []byte) {
	be := binary.BigEndian
	be.PutUint64(batch[atBaseOffset:], uint64(h.baseOffset))
	be.PutUint32(batch[atLength:], uint32(len(batch)-atLeaderEpoch))
	be.PutUint32(batch[atLeaderEpoch:], uint32(h.leaderEpoch))
	batch[atMagic] = magic
	be.PutUint16(batch[atAttributes:], uint16(h.attributes))
	be.PutUint32(batch[atLastOffsetDelta:], uint32(h.lastOffsetDelta))
	be.PutUint64(batch[atFirstTime:], uint64(h.firstTime))
	be.PutUint64(batch[atMaxTime:], uint64(h.maxTime))
	be.PutUint64(batch[atProducerID:], uint64(h.ID))
	be.PutUint16(batch[atProducerEpoch:], uint16(h.Epoch))
	be.PutUint32(batch[atSequence:], uint32(h.Sequence))
	be.PutUint32(batch[atCount:], uint32(h.count))
	be.PutUint32(batch[atCRC:], crc32.Checksum(batch[atAttributes:], castagnoli))
}

func (h header) codec() codec { return codec(h.attributes & codecBits) }
