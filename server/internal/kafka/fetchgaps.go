package kafka

import (
	"slices"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/server/internal/kafka/records"
)

// An offset has no record for a client if it was aborted, compacted, erased, lost in a repair, or left out by a forced filter.
//
// Kafka's format covers such offsets with an empty batch, but Kafka seldom sends one, and some clients mishandle it.
// kafka-go panics on several in a row, and kafkajs ignores them and asks for the same offset again. So a fetch leaves out
// the empty batches that records follow. It sends at most one for each partition, at the end, and that one does not count
// toward the client's minimum. Otherwise kafkajs would fetch in a tight loop at the end of such a partition.

// kafkaGoFetch is the version of Fetch that kafka-go's readers use. Current releases of other clients use later ones.
const kafkaGoFetch = 10

// skipLostEnd follows a read that gave nothing. If a repair has removed the partition's last records, it passes them.
func (p *fetchedPartition) skipLostEnd(isolation cluster.Isolation) {
	if limit := p.bounds.Limit(isolation); p.bounds.Start <= p.next && p.next < limit {
		p.next, p.gapTerm = limit, 0
	}
}

// finishGap ends a partition's batches with an empty one, if the last offsets that were read have no record. Without it,
// a client that reads up to the partition's end would wait until another record is stored.
func (f *fetch) finishGap(p *fetchedPartition) {
	result := p.result
	switch {
	case p.next == p.sent:
	case f.version == kafkaGoFetch && p.size == 0 && p.err == nil && p.next >= p.bounds.Limit(f.isolation):
		// If kafka-go gets only an empty batch, it goes back to offset 1 and delivers the records again. It also takes an
		// empty response for an error unless it is at the high watermark. So it is told that the partition ends where it is.
		result.HighWatermark, result.LastStableOffset = p.sent, p.sent
	default:
		result.RecordBatches = records.AppendGap(slices.Clip(result.RecordBatches), p.sent, p.next, p.gapTerm)
	}
}
