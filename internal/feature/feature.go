// Package feature names the feature levels, which let brokers of two releases run side by side during an upgrade. It
// calls no other package.
//
// A cluster has one level, which is kept in its catalog. The controller raises it once
// every broker knows the new one, and it never goes down. Until then, brokers write
// only what the earlier release can read.
package feature

// A Level stands for all that one release added to what brokers store and send to
// each other. It is also the format version of the data folders at that level.
type Level uint32

const (
	// Release1 is the level of version 0.1.
	Release1 Level = 1
	// Release2 is the level of version 0.2.
	Release2 Level = 2

	// Latest is the highest level that this build knows.
	Latest = Release2
)

// FromField returns the level that a protobuf field holds. Release 1 sets no such fields, so 0 means Release1.
func FromField(field uint32) Level { return max(Level(field), Release1) }
