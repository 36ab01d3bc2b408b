package kafka

import (
	"hash/maphash"
	"maps"
	"sync"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/kafka/records"
)

// maxFailedFirsts bounds the producers and partitions that a connection remembers a failed batch of.
const maxFailedFirsts = 1 << 10

// A sequenceGuard keeps an idempotent producer's first batches in order.
//
// A partition checks the sequences of a producer that it knows, but lets an unknown one start anywhere. So if a producer's
// first batch failed, the second, which is already on its way, would be stored ahead of it. To prevent that, only the
// earliest of a connection's batches that are not known to be stored may introduce its producer to the partition.
type sequenceGuard struct {
	mu       sync.Mutex
	earliest map[sequenceKey]firstBatch
	failed   int  // of those in earliest
	large    bool // earliest has been large, and a map never shrinks
}

// The topic is a hash, because the key outlasts the request that its name was charged to.
type sequenceKey struct {
	topic     uint64
	partition int32
	producer  int64
}

var topicSeed = maphash.MakeSeed()

type firstBatch struct {
	sequence int32
	epoch    int16
	failed   bool
}

// begin notes a batch that is about to be written. It reports whether the partition must know the producer already. The
// caller must call end with the batch's error, or with nil once it is stored.
func (g *sequenceGuard) begin(topic string, partition int32, batch records.Producer) (knownOnly bool, end func(error)) {
	if batch.ID < 0 {
		return false, func(error) {}
	}
	key := sequenceKey{maphash.String(topicSeed, topic), partition, batch.ID}
	end = func(err error) { g.end(key, err) }
	g.mu.Lock()
	defer g.mu.Unlock()
	earliest, found := g.earliest[key]
	if found && earliest.epoch == batch.Epoch {
		return batch.Sequence != earliest.sequence, end
	}
	if g.earliest == nil {
		g.earliest = map[sequenceKey]firstBatch{}
	}
	g.earliest[key] = firstBatch{sequence: batch.Sequence, epoch: batch.Epoch, failed: earliest.failed}
	g.large = g.large || len(g.earliest) > maxFailedFirsts
	return false, end
}

func (g *sequenceGuard) end(key sequenceKey, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch earliest, found := g.earliest[key]; {
	case !found:
	case err == nil: // The partition now knows the producer.
		delete(g.earliest, key)
		if earliest.failed {
			g.failed--
		}
	case !earliest.failed:
		earliest.failed = true
		g.earliest[key] = earliest
		g.failed++
	}
	if g.large && len(g.earliest) == g.failed && g.failed <= maxFailedFirsts {
		g.earliest, g.large = maps.Collect(maps.All(g.earliest)), false
	}
}

// check fails if the guard remembers too much. Closing the connection is safe, because a client begins its next one with
// the earliest batches that it has.
func (g *sequenceGuard) check() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.failed > maxFailedFirsts {
		return errs.LimitExceeded.New("the connection has failed batches for more than %d producers and partitions", maxFailedFirsts)
	}
	return nil
}
