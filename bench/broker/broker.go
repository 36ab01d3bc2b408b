// Package broker starts Arus, Kafka, NATS and RabbitMQ on loopback, behind one interface. Each product has a file,
// which holds its settings. Those for compaction are in compact.go.
package broker

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/arusmq/arus/cmd/arus/load"
)

// bufferBytes limits the unacknowledged bytes of every producer. It is the default of both Arus and kafka-clients.
const bufferBytes = 32 << 20

// A Broker is one or several running servers.
type Broker interface {
	Create(ctx context.Context, t Topic) error
	Delete(ctx context.Context, t Topic) error
	// Producer connects a new client. If eager is set, the client sends each record at once, and does not wait to fill
	// a batch.
	Producer(ctx context.Context, t Topic, eager bool) (Producer, error)
	// Consume reads the whole topic as a group, and passes each record to handle. The returned stop function waits
	// until the broker has confirmed every commit or ack.
	Consume(ctx context.Context, t Topic, handle Handler) (stop func() error, err error)
	// Servers returns the processes.
	Servers() Servers
}

// A Topic is what a run writes to.
type Topic struct {
	Name       string
	Partitions int
	Queue      bool // it is read by a queue group, a share group or a quorum queue
	MergeAcks  bool // RabbitMQ's consumer acks many records at once, as the others always do
	Flush      bool // Kafka's flush.messages=1
	Table      bool // it has one partition, and is to be given to a Compactor
	// Codec is what a Kafka producer compresses with. The zero value is none.
	Codec kgo.CompressionCodec
}

// A Producer sends records over its own connection.
type Producer interface {
	load.Producer
	Close(ctx context.Context) error
}

// A Handler takes a record.
type Handler func(partition int32, value []byte)

// A Start starts brokers, with their data under dir.
type Start func(ctx context.Context, dir string) (Broker, error)
