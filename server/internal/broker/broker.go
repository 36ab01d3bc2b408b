// Package broker has every operation that a client can ask for, once, whatever protocol it arrives in. An operation
// first checks its caller's grants and its limits, and then does the work here or on the broker that must. The caller
// comes from the context (auth.With), and a context with no caller may do nothing.
//
// Operations take and return plain Go values, and batches as bytes. There are two exceptions. What the catalog and the
// groups store as a message, such as a topic's config or a filter, is that message here too. And a call that is
// forwarded whole to another broker takes the message that is forwarded.
//
// The package calls cluster, consumergroup, transactions, requestreply, auth and telemetry. It knows no transport.
package broker

import (
	"context"
	"hash/maphash"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup/coordinator"
	"github.com/arusmq/arus/consumergroup/delivery"
	"github.com/arusmq/arus/server/internal/requestreply"
	"github.com/arusmq/arus/server/internal/telemetry"
	transactions "github.com/arusmq/arus/transactions/coordinator"
)

// ErrDraining ends or refuses an operation because the broker is shutting down.
var ErrDraining = delivery.ErrDraining

// Options are the parts that the operations call, and their settings.
type Options struct {
	Node         *cluster.Node
	Groups       *coordinator.Coordinator
	Transactions *transactions.Coordinator
	Consumers    *delivery.Hub
	Callers      *requestreply.Router
	Meter        *telemetry.Meter
	// Serving ends when the broker begins to shut down.
	Serving context.Context
	// AutoCreateTopics makes a topic when it is first written to.
	AutoCreateTopics bool
	// MaxPendingBytes bounds the batches that the whole broker has taken and not yet answered.
	MaxPendingBytes int64
}

// A Broker carries out clients' operations. It is safe for concurrent use.
type Broker struct {
	node         *cluster.Node
	groups       *coordinator.Coordinator
	transactions *transactions.Coordinator
	consumers    *delivery.Hub
	callers      *requestreply.Router
	meter        *telemetry.Meter
	serving      context.Context
	autoCreate   bool

	pending         *semaphore.Weighted
	maxPendingBytes int64

	// roundRobin counters spread keyless records over partitions. A topic uses the counter that its id hashes to.
	roundRobin [256]atomic.Uint32
	seed       maphash.Seed
}

// New returns a broker.
func New(o Options) *Broker {
	return &Broker{
		node: o.Node, groups: o.Groups, transactions: o.Transactions, consumers: o.Consumers,
		callers: o.Callers, meter: o.Meter, serving: o.Serving, autoCreate: o.AutoCreateTopics,
		pending: semaphore.NewWeighted(o.MaxPendingBytes), maxPendingBytes: o.MaxPendingBytes, seed: maphash.MakeSeed(),
	}
}

// Serving returns a context that ends when the broker begins to shut down.
func (b *Broker) Serving() context.Context { return b.serving }

// NotReady returns why the broker should get no clients just now, or "" if it is ready. Anyone may ask.
func (b *Broker) NotReady() string {
	switch {
	case b.serving.Err() != nil:
		return "draining"
	case !b.caughtUp():
		return "catching up"
	case b.node.CutOff():
		return "cut off from most brokers"
	case b.node.CatalogStale():
		return "its catalog may be out of date"
	case b.node.GroupsBehind():
		return "its copy of the groups' state is out of date"
	}
	return ""
}

func (b *Broker) caughtUp() bool {
	select {
	case <-b.node.Ready():
		return true
	default:
		return false
	}
}
