package delivery

import "github.com/arusmq/arus/internal/filter"

// A Caller is the identity, permissions and memory budget of the client behind a session or a fetch. The server
// provides it with each call.
type Caller struct {
	// Principal names the caller. A session takes commands only from the principal that opened it.
	Principal string
	Access    Access
	Memory    Memory

	shareMember string // set for the sessions of a Puller
}

// Access says which records a caller may read.
type Access interface {
	// Reads returns the filter of the topic's records that the caller may see, which is nil for all of them.
	Reads(topic string) (filter.Any, error)
	// ReadsAll fails unless the caller may see every record of the topic.
	ReadsAll(topic string) error
}

// Memory is one call's share of the memory that the broker allows for replies.
type Memory interface {
	// Reserve reports whether the call may read this many bytes. If not, it should ask again once Granted is
	// signalled.
	Reserve(bytes int64) bool
	Granted() <-chan struct{}
	// Tight reports whether other calls hold so much that this one should read little.
	Tight() bool
	// Hold sets how many bytes of records the call now has in memory. It ends any reservation.
	Hold(bytes int64)
	// Queue adds to the bytes of the events that wait to be sent. A negative number subtracts.
	Queue(bytes int64)
}
