package kafka

import (
	"sync"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/kafka/records"
)

// maxUnconfirmed bounds the producers and partitions that one connection may have no stored batch for.
const maxUnconfirmed = 1 << 17

// A sequenceGuard keeps an idempotent producer's first batches in order.
//
// A partition checks the sequences of a producer that it knows, but lets an unknown one start anywhere. So if a producer's
// first batch failed, the second, which is already on its way, would be stored ahead of it. To prevent that, only the
// earliest of a connection's batches that are not known to be stored may introduce its producer to the partition.
type sequenceGuard struct {
	mu       sync.Mutex
	earliest map[sequenceKey]records.Producer
}

type sequenceKey struct {
	topic     string
	partition int32
	producer  int64
}

// begin notes a batch that is about to be written. It reports whether the partition must know the producer already.
func (g *sequenceGuard) begin(key sequenceKey, batch records.Producer) (knownOnly bool, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	earliest, found := g.earliest[key]
	if found && earliest.Epoch == batch.Epoch {
		return batch.Sequence != earliest.Sequence, nil
	}
	if len(g.earliest) >= maxUnconfirmed {
		return false, errs.LimitExceeded.New("the connection has failed batches of %d producers and partitions, which is the limit", maxUnconfirmed)
	}
	if g.earliest == nil {
		g.earliest = map[sequenceKey]records.Producer{}
	}
	g.earliest[key] = batch
	return false, nil
}

// stored notes that the partition now knows the producer.
func (g *sequenceGuard) stored(key sequenceKey) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.earliest, key)
}
