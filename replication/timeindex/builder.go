package timeindex

import (
	"math"

	"github.com/arusmq/arus/internal/batch"
)

const (
	// DefaultRangeBytes is the stored size at which a range ends. It is about what a search reads.
	DefaultRangeBytes = 4 << 20
	// rangeRecords ends a range sooner, because records that compress well take longer to read than their size suggests.
	rangeRecords = 1 << 17
)

// A Builder gathers consecutive batches into a range.
type Builder struct {
	Range
	bytes int
}

// Begin returns an empty range at an offset.
func Begin(offset int64) Builder {
	return Builder{Range: Range{Start: offset, End: offset, MaxTime: math.MinInt64}}
}

// Add extends the range over the next batch, whose highest time is maxTime.
func (b *Builder) Add(h batch.Header, maxTime int64) {
	b.End = h.NextOffset()
	b.MaxTime = max(b.MaxTime, maxTime)
	b.bytes += h.FrameSize()
}

// Full reports whether the range should end.
func (b *Builder) Full(rangeBytes int) bool {
	return b.bytes >= rangeBytes || b.End-b.Start >= rangeRecords
}
