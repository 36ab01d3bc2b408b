// Package budget keeps the memory that clients can make a broker hold within one limit. It owns the division of that
// limit, and the accounting of unread request bytes and of unsent replies. It knows connections and byte counts only,
// and calls no other part of the broker.
package budget

import (
	"github.com/arusmq/arus/internal/memory"
	"github.com/arusmq/arus/internal/wire"
)

const (
	// Least is the memory needed to serve the largest request.
	Least = memory.Least

	connectionsPerGiB = 2500
	leastRequests     = wire.MaxMessageBytes + 1<<20
)

// Shares divide a broker's memory. They come to about a third of it: a request's
// buffer and copies take several times its size, and connections and garbage need the rest.
type Shares struct {
	// Unread is what has been taken from sockets, and not yet read by calls.
	Unread int64
	// Requests are the messages that are being read or served.
	Requests int64
	// Pending are the batches that have been taken and not yet answered.
	Pending int64
	// Replies are the records and answers that clients have yet to take.
	Replies int64
	// SendQueue bounds each of the two queues of Raft messages to one other broker.
	SendQueue int64
	// KafkaCache is the compressed batches that are kept in Kafka's form, and KafkaInflated those that are being
	// decompressed.
	KafkaCache, KafkaInflated int64
	// KeyMap is the keys of a compaction. A preview of one takes half as much again.
	KeyMap int64
	// Queues are the records that queue groups have set aside, because they wait for a retry or behind a stuck key.
	Queues int64

	Connections, Streams int
}

// mostKeyMap holds over four million keys. A larger map would save few passes.
const mostKeyMap = 128 << 20

// Divide returns the shares of so many bytes.
func Divide(total int64) Shares {
	connections := int((total >> 20) * connectionsPerGiB / 1024)
	return Shares{
		Unread: total / 64, Requests: max(total/16, leastRequests), Pending: total / 32, Replies: total / 8, SendQueue: total / 32,
		KafkaCache: total / 32, KafkaInflated: total / 32, KeyMap: min(total/16, mostKeyMap), Queues: total / 8,
		Connections: connections, Streams: 4 * connections,
	}
}
