// Package topicconfig has the defaults and the limits of a topic's settings. Those of a record's size are in package
// batch. It calls no other package.
package topicconfig

import "time"

// The defaults and limits, as topic.proto describes them.
const (
	MaxPartitions = 10_000

	DefaultAge = 7 * 24 * time.Hour
	MinAge     = time.Second

	MinSegmentBytes = 4 << 10
	// MaxSegmentBytes is also the default.
	MaxSegmentBytes = 1 << 30

	// MinRecordBytes is the lowest limit on a record's size.
	MinRecordBytes = 1 << 10
)

// DefaultTombstoneAge is the tombstone retention of a compacted topic unless it is set.
const DefaultTombstoneAge = 24 * time.Hour

// Compaction says when a compacted topic's records are removed. Only Kafka's configs change the fields after the first.
type Compaction struct {
	// TombstoneAge is how long a tombstone is kept after every replica has removed its key's older records.
	TombstoneAge time.Duration
	// DirtyRatio is the share of the log that must be new for a compaction to begin. The active segment does not count, unless
	// its first record is older than SegmentAge.
	DirtyRatio float64
	SegmentAge time.Duration
	// No record is compacted until it is MinLag old. Once one is MaxLag old, a compaction begins whatever the share.
	MinLag, MaxLag time.Duration
}

// DefaultMaxCompactionLag is Compaction.MaxLag unless it is set.
const DefaultMaxCompactionLag = 24 * time.Hour
