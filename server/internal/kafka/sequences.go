package kafka

import (
	"hash/maphash"
	"maps"
	"math"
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
//
// A client sends its batches again from the earliest that it still has. So a batch that does not come after the one before
// it on the connection is the earliest now. Any before it were stored through another broker, or given up.
type sequenceGuard struct {
	mu     sync.Mutex
	runs   map[sequenceKey]unstoredRun
	failed int  // of the runs
	large  bool // runs has been large, and a map never shrinks
}

// The topic is a hash, because the key outlasts the request that its name was charged to.
type sequenceKey struct {
	topic     uint64
	partition int32
	producer  int64
}

var topicSeed = maphash.MakeSeed()

// An unstoredRun is the batches that a producer has sent to a partition, while none of them is known to be stored.
type unstoredRun struct {
	latest int32 // the sequence of the last one
	epoch  int16
	failed bool
}

// continuedBy reports whether a batch comes after those of the run. Sequences wrap after the largest int32.
func (r unstoredRun) continuedBy(batch records.Producer) bool {
	ahead := (batch.Sequence - r.latest) & math.MaxInt32
	return batch.Epoch == r.epoch && ahead > 0 && ahead <= math.MaxInt32/2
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
	run, found := g.runs[key]
	if g.runs == nil {
		g.runs = map[sequenceKey]unstoredRun{}
	}
	g.runs[key] = unstoredRun{latest: batch.Sequence, epoch: batch.Epoch, failed: run.failed}
	g.large = g.large || len(g.runs) > maxFailedFirsts
	return found && run.continuedBy(batch), end
}

func (g *sequenceGuard) end(key sequenceKey, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch run, found := g.runs[key]; {
	case !found:
	case err == nil: // The partition now knows the producer.
		delete(g.runs, key)
		if run.failed {
			g.failed--
		}
	case !run.failed:
		run.failed = true
		g.runs[key] = run
		g.failed++
	}
	if g.large && len(g.runs) == g.failed && g.failed <= maxFailedFirsts {
		g.runs, g.large = maps.Collect(maps.All(g.runs)), false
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
