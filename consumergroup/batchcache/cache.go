// Package batchcache caches the decoded batches that queue groups have recently read. A queue reads a batch to learn
// its keys, and then again for each member that gets a few of its records. Without the cache, each of those reads
// would verify and decompress the whole batch. It reads only through cluster.Partition.
package batchcache

import (
	"cmp"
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

// A key is a Source as of its latest erasure, so that records cached before an erasure are never returned.
type key struct {
	Source
	erasedIndex uint64
}

// A Cache is safe for concurrent use. Its zero value is empty.
type Cache struct {
	mu    sync.Mutex
	runs  map[key][]*run // oldest first
	order []*run         // the runs of all sources, oldest first
	bytes int
}

// A run is the decoded records of the offsets from start up to end. It is never changed.
type run struct {
	source     key
	start, end int64
	items      []batch.Item
	cost       int
}

// Records are the records that a partition has from some offset up to Next.
type Records struct {
	// Items must not be changed. They lack the offsets whose records were compacted or erased, which may be all.
	Items []batch.Item
	// Next equals the first offset if the partition ends there, as far as this broker knows.
	Next int64
	// Gap means that there are no items because retention, a trim or a repair has removed the records.
	Gap bool
}

// At returns the record at an offset, or nil.
func (r Records) At(offset int64) *batch.Item {
	if items := from(r.Items, offset); len(items) > 0 && items[0].Offset == offset {
		return &items[0]
	}
	return nil
}

// from returns the items at or after an offset.
func from(items []batch.Item, offset int64) []batch.Item {
	if len(items) == 0 {
		return nil
	}
	if skip := offset - items[0].Offset; skip >= 0 && skip < int64(len(items)) && items[skip].Offset == offset { // There is no hole before it.
		return items[skip:]
	}
	i, _ := slices.BinarySearchFunc(items, offset, func(item batch.Item, offset int64) int { return cmp.Compare(item.Offset, offset) })
	return items[i:]
}

// Read returns some records of p, starting at an offset.
func (c *Cache) Read(ctx context.Context, p *cluster.Partition, source Source, offset int64) (Records, error) {
	k := key{source, p.Erased().GetIndex()}
	r := c.find(k, offset)
	if r == nil {
		frames, bounds, err := p.Read(ctx, nil, offset, readBytes)
		if err != nil {
			return Records{Next: offset}, err
		}
		if next := cluster.FirstKept(frames, offset, bounds); next > offset || len(frames) == 0 {
			return Records{Next: next, Gap: next > offset}, nil
		}
		r, err = index(k, frames)
		if err != nil {
			return Records{Next: offset}, errs.StorageFailed.New("offset %d cannot be read: %v", offset, err)
		}
		c.add(r)
	}
	return Records{Items: from(r.items, offset), Next: r.end}, nil
}

// index decodes the leading frames into a run. It stops after about runBytes, or at a jump in the offsets, which a
// repair can leave.
func index(source key, frames []byte) (*run, error) {
	start := batch.Frame(frames).Header().BaseOffset
	r, size := &run{source: source, start: start, end: start, cost: cap(frames)}, 0
	for f := range batch.Frames(frames) {
		h := f.Header()
		if h.BaseOffset != r.end || size >= runBytes {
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
		r.items, r.end = slices.AppendSeq(slices.Grow(r.items, f.Records()), f.Items(plain)), h.NextOffset()
	}
	r.cost = max(r.cost+cap(r.items)*int(unsafe.Sizeof(batch.Item{})), minCost)
	return r, nil
}

func (c *Cache) find(source key, offset int64) *run {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range slices.Backward(c.runs[source]) {
		if r.start <= offset && offset < r.end {
			return r
		}
	}
	return nil
}

func (c *Cache) add(r *run) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.runs == nil {
		c.runs = map[key][]*run{}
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
