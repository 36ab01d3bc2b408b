// Package broker starts Arus and its peers on loopback, and gives them one face.
// Each file holds all the settings of one of them.
package broker

import (
	"context"

	"github.com/arusmq/arus/cmd/arus/load"
)

// bufferBytes is what any producer may have unacknowledged: the default of both Arus and kafka-clients.
const bufferBytes = 32 << 20

// A Broker is one or several running servers.
type Broker interface {
	Create(ctx context.Context, t Topic) error
	Delete(ctx context.Context, t Topic) error
	// Producer connects a new client. One that is eager sends each record at once, and does not wait to fill a batch.
	Producer(ctx context.Context, t Topic, eager bool) (Producer, error)
	// Consume passes all of a topic to handle, as a group. Its stop returns once the broker has confirmed every commit or ack.
	Consume(ctx context.Context, t Topic, handle Handler) (stop func() error, err error)
	// Servers returns the processes.
	Servers() Servers
}

// A Topic is what a run writes to.
type Topic struct {
	Name       string
	Partitions int
	Queue      bool // each record is acknowledged alone
	Flush      bool // Kafka's flush.messages=1
}

// A Producer is a connection.
type Producer interface {
	load.Producer
	Close(ctx context.Context) error
}

// A Handler takes a record.
type Handler func(partition int32, value []byte)

// A Start starts brokers, with their data under dir.
type Start func(ctx context.Context, dir string) (Broker, error)
