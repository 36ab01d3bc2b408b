package arus

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// A Record is one message. Its size, which the topic's limit applies to, is the
// sum of its key, value, route and header names and values.
//
// It is safe to keep a delivered record. But it shares memory with the records that arrived with it, and keeps all of
// that memory alive, so copy whatever you keep for long.
type Record struct {
	// Topic is the topic's name. In a send, empty means the producer's Topic.
	Topic string
	// Key decides the partition, and so the order. Nil means no key. An empty key is hashed like any other.
	// A compacted topic needs a key.
	Key []byte
	// Value is the body. Nil is absent, which differs from empty. In a compacted topic, it deletes the key.
	Value []byte
	// Headers keep their order and may repeat. There are at most 1,024.
	Headers []Header
	// TTL is the record's time to live, up to ten years, or 0 for none. Once that has passed since its append, groups
	// dead-letter the record instead of delivering it. It is sent as the header arus-ttl-ms, and is 0 on delivery.
	TTL time.Duration
	// Route is dot-separated words that classify the record: at most 255 bytes of UTF-8.
	Route string
	// ProducerTime is the time of the event according to the producer, kept to the millisecond. The zero time means
	// that there is none.
	ProducerTime time.Time
	// Delay and DeliverAt schedule the record: the broker keeps it, and appends it after that delay or at that time. Set at most
	// one, up to 366 days ahead. A time in the past means now. They are zero on delivery.
	Delay     time.Duration
	DeliverAt time.Time

	// The rest is set on delivery, and ignored in a send.

	// Time is when the broker appended the record.
	Time time.Time
	// Offset is the record's place in its partition.
	Offset int64
	// Attempt counts a group's tries of this record, from 1. It is 0 from a Reader.
	Attempt int
	// Partition is the record's partition.
	Partition int32
	// Redriven marks a dead letter that was given back to the group. Topic, Partition and
	// Offset say where it was first stored.
	Redriven bool
}

// A Header is a named value that travels with a record.
type Header struct {
	// Name is UTF-8.
	Name string
	// Value is empty if it is nil.
	Value []byte
	// Null marks a null value, which Kafka's clients tell apart from an empty one. It is ignored unless Value is empty.
	Null bool
}

// String returns the name and the value as text, in the form that fmt gives a struct.
func (h Header) String() string {
	if h.Null && len(h.Value) == 0 {
		return "{" + h.Name + " <null>}"
	}
	return "{" + h.Name + " " + string(h.Value) + "}"
}

// A Position is a place in a partition. The zero value is Earliest.
type Position struct {
	kind   positionKind
	offset int64
	time   time.Time
}

type positionKind uint8

const (
	atEarliest positionKind = iota
	atLatest
	atOffset
	atTime
)

// Earliest is the oldest record that is kept.
func Earliest() Position { return Position{} }

// Latest is the next record to be stored, or else the first of the oldest open transaction.
func Latest() Position { return Position{kind: atLatest} }

// AtOffset is the record at an offset.
func AtOffset(offset int64) Position { return Position{kind: atOffset, offset: offset} }

// AtTime is the first record that the broker appended at or after t.
func AtTime(t time.Time) Position { return Position{kind: atTime, time: t} }

// Proto returns the position as a protobuf message, for use in the requests that [Admin] takes.
func (p Position) Proto() *arusv1.Position {
	switch p.kind {
	case atLatest:
		return &arusv1.Position{At: &arusv1.Position_Edge{Edge: arusv1.Edge_EDGE_LATEST}}
	case atOffset:
		return &arusv1.Position{At: &arusv1.Position_Offset{Offset: p.offset}}
	case atTime:
		return &arusv1.Position{At: &arusv1.Position_Time{Time: timestamppb.New(p.time)}}
	default:
		return &arusv1.Position{At: &arusv1.Position_Edge{Edge: arusv1.Edge_EDGE_EARLIEST}}
	}
}

// A TopicPartition names a partition.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// A Gap is a range of offsets that retention, a trim or a repair removed before they were read. The holes that
// compaction, erasure and transactions leave are not gaps.
type Gap struct {
	Topic       string
	Partition   int32
	StartOffset int64 // the first that is missing
	EndOffset   int64 // the one after the last that is missing
}
