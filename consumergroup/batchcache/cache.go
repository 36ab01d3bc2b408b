// Package batchcache caches the decoded batches that queue groups have recently read. A queue reads a batch to learn
// its keys, and then again for each member that gets a few of its records. Without the cache, each of those reads
// would verify and decompress the whole batch. It reads only through cluster.Partition.
package batchcache

import (
	"context"
	"slices"
	"sync"
	"unsafe"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
)

const (
	maxBytes  = 32 << 20  // the size of the whole cache
	readBytes = 256 << 10 // the size of one read, unless a batch is larger
	runBytes  = 1 << 20   // the decompressed size of one run, unless a batch is larger
	minCost   = 32 << 10  // the least that a run is charged, so that runs are few enough to search
)

// A Source identifies the partition that cached records came from.
type Source struct {
	// Term is the coordinator's term. A recovery can reuse offsets, but it always starts a new term, so records cached
	// before it are never returned.
	Term      uint64
	TopicID   string
	Partition int32
}

// A Cache is safe for concurrent use. Its zero value is empty.
type Cache struct {
	mu    sync.Mutex
	runs  map[Source][]*run // oldest first
	order []*run            // the runs of all sources, oldest first
	bytes int
}

// A run is a slice of decoded records with consecutive offsets. It is never changed.
type run struct {
	source Source
	items  []batch.Item
	cost   int
}

func (r *run) from(offset int64) []batch.Item {
	if skip := offset - r.items[0].Offset; skip >= 0 && skip < int64(len(r.items)) {
		return r.items[skip:]
	}
	return nil
}

// Read returns some records of p, starting at the offset from, and the offset after them. The caller must not change
// them. If it returns no records, the offsets in [from, next) no longer exist. If it returns no records and next equals
// from, the partition ends there as far as this broker knows.
func (c *Cache) Read(ctx context.Context, p *cluster.Partition, source Source, from int64) (items []batch.Item, next int64, err error) {
	items = c.find(source, from)
	if items == nil {
		frames, bounds, err := p.Read(ctx, nil, from, readBytes)
		if err != nil {
			return nil, from, err
		}
		if next := cluster.FirstKept(frames, from, bounds); next > from || len(frames) == 0 {
			return nil, next, nil
		}
		r, err := index(source, frames)
		if err != nil {
			return nil, from, errs.StorageFailed.New("offset %d cannot be read: %v", from, err)
		}
		c.add(r)
		items = r.from(from)
	}
	return items, from + int64(len(items)), nil
}

// index decodes the leading frames into a run. It stops after about runBytes, or at a hole in the offsets, which a
// repair can leave.
func index(source Source, frames []byte) (*run, error) {
	r := &run{source: source, cost: cap(frames)}
	size, next := 0, batch.Frame(frames).Header().BaseOffset
	for f := range batch.Frames(frames) {
		h := f.Header()
		if h.BaseOffset != next || size >= runBytes {
			break
		}
		plain, err := f.Plain()
		if err != nil {
			return nil, err
		}
		size += len(plain)
		if h.Compression != batch.None {
			r.cost += cap(plain)
		}
		r.items = slices.Grow(r.items, h.Count)
		for record := range batch.Records(plain) {
			r.items = append(r.items, batch.Item{Encoded: record, Offset: next, AppendTime: h.AppendTime})
			next++
		}
	}
	r.cost = max(r.cost+cap(r.items)*int(unsafe.Sizeof(batch.Item{})), minCost)
	return r, nil
}

func (c *Cache) find(source Source, offset int64) []batch.Item {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range slices.Backward(c.runs[source]) {
		if items := r.from(offset); items != nil {
			return items
		}
	}
	return nil
}

func (c *Cache) add(r *run) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.runs == nil {
		c.runs = map[Source][]*run{}
	}
	for c.bytes += r.cost; c.bytes > maxBytes && len(c.order) > 0; c.order = slices.Delete(c.order, 0, 1) {
		oldest := c.order[0]
		c.bytes -= oldest.cost
		c.runs[oldest.source] = slices.Delete(c.runs[oldest.source], 0, 1)
		if len(c.runs[oldest.source]) == 0 {
			delete(c.runs, oldest.source)
		}
	}
	c.runs[r.source], c.order = append(c.runs[r.source], r), append(c.order, r)
}
