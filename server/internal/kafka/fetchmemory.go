package kafka

import (
	"context"

	"github.com/arusmq/arus/internal/batch"
)

// readWithinMemory makes one pass over the partitions, once it has the memory for that. It reports false if the response
// should go now instead.
func (f *fetch) readWithinMemory(ctx context.Context) bool {
	c := f.conn
	if c.claim.Tight() {
		f.maxBytes = min(f.maxBytes, tightBytes)
	}
	wanted, largest := 0, batch.MaxBytes
	for _, p := range f.partitions {
		if p.err == nil {
			wanted += min(max(p.maxBytes, 0), maxFetchBytes)
			largest = max(largest, int(p.reader.Topic.GetConfig().GetMaxRecordBytes()))
		}
	}
	f.room = max(min(wanted, f.maxBytes), 0)
	const copies = 3 // of the largest batch: as stored, decompressed and converted
	working := int64(copies * largest)
	cost := int64(f.room) + working
	reserved := c.claim.Reserve(cost)
	if reserved || !f.readSmallBatches(ctx, working) {
		if !c.reserve(ctx, c.server.Broker.Serving().Done(), cost) {
			return false
		}
		f.readPartitions(ctx, func(*fetchedPartition) bool { return false })
	}
	// Encoding the response may copy the batches.
	c.claim.Hold(int64(cap(f.batches.Bytes) + len(f.batches.Bytes)))
	return true
}

// readSmallBatches is the pass of a fetch that would have to wait for memory. It reads only the partitions whose next
// batches are known to be small, so that a consumer who keeps up does not wait behind many that are stuck on large
// responses. It reports false if it has read nothing, and some partition has more.
func (f *fetch) readSmallBatches(ctx context.Context, workingBytes int64) bool {
	f.maxBytes, f.room = min(f.maxBytes, tightBytes), min(f.room, tightBytes)
	release, err := f.conn.server.awaitInflating(ctx, workingBytes)
	if err != nil {
		return false
	}
	defer release()
	postponed := false
	f.readPartitions(ctx, func(p *fetchedPartition) bool {
		// A batch that is sent uncompressed may be far larger than it is stored.
		if !p.encoder.NoZstd && p.reader.NextFits(p.next, tightBytes) {
			return false
		}
		if p.reader.KnownBounds(p.next).Limit(f.isolation) > p.next {
			p.unread.Store(true)
			postponed = true
		}
		return true
	})
	f.batches.Shrink()
	if postponed && len(f.batches.Bytes) > 0 {
		f.complete = true
	}
	return !postponed || f.complete
}
