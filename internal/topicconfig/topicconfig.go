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
