package history

import "time"

// Table is a compacted topic of one partition, and TombstoneAge its tombstone retention.
const (
	Table        = "table"
	TombstoneAge = 4 * time.Second
)

// The events of the table. One writer makes its changes and reads it, never both at once. Another stores keys and erases them.
const (
	Changing  Op = "changing"   // Key, and Value unless it is deleted
	Changed   Op = "changed"    // Key, Value, Offset
	Scanning  Op = "scanning"   // the writer begins to read the table from its start
	Row       Op = "row"        // Key, Value, Offset: a record that it read
	Scanned   Op = "scanned"    // it has read to the end
	KeyErased Op = "key-erased" // Key, which is never written again
)
