package records

import (
	"container/list"
	"sync"
	"time"

	"github.com/arusmq/arus/internal/batch"
)

// entryCost is about what the cache takes for an entry besides its bytes.
const entryCost = 256

// A Partition names a partition by its topic's id.
type Partition struct {
	TopicID string
	Index   int32
}

// Packed is a batch's records, compressed in Kafka's form. It is immutable.
type Packed struct {
	bytes              []byte
	codec              codec
	firstTime, maxTime int64
	frameCRC           uint32 // of the payload of the frame that has the same records
}

// A Cache keeps the newest compressed batches in Kafka's form, so that readers near the end of a log get them with no
// decompressing and compressing. Uncompressed batches are not worth keeping, since converting one costs little more
// than copying it. A Cache is safe for concurrent use.
type Cache struct {
	limit int64

	mu      sync.Mutex
	size    int64
	entries map[cacheKey]*Packed
	order   list.List // of arrival, oldest first
}

// The checksum is part of the key because offsets are used again after a recovery that lost records.
type cacheKey struct {
	Partition
	baseOffset int64
	frameCRC   uint32
}

// An arrival is when an entry was added.
type arrival struct {
	key cacheKey
	at  time.Time
}

// NewCache returns a cache of at most limit bytes.
func NewCache(limit int64) *Cache { return &Cache{limit: limit, entries: map[cacheKey]*Packed{}} }

// Put keeps the records of the batch that is stored at baseOffset.
func (c *Cache) Put(partition Partition, baseOffset int64, packed *Packed) {
	key := cacheKey{partition, baseOffset, packed.frameCRC}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[key] != nil || packed.cost() > c.limit {
		return
	}
	c.entries[key] = packed
	c.order.PushBack(arrival{key, time.Now()})
	c.size += packed.cost()
	for c.size > c.limit {
		oldest := c.order.Remove(c.order.Front()).(arrival).key
		c.size -= c.entries[oldest].cost()
		delete(c.entries, oldest)
	}
}

// wants reports whether a batch that a reader has just had converted is worth keeping. One that is older than all the
// entries must not displace any, or a reader who is catching up would empty the cache before getting to them.
func (c *Cache) wants(h batch.Header) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	oldest := c.order.Front()
	return oldest == nil || c.size < c.limit/2 || h.AppendTime >= oldest.Value.(arrival).at.UnixMilli()
}

func (c *Cache) get(partition Partition, h batch.Header) *Packed {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries[cacheKey{partition, h.BaseOffset, h.PayloadCRC}]
}

func (p *Packed) cost() int64 { return int64(cap(p.bytes)) + entryCost }
