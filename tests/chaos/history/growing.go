package history

// Growing is a topic that gains partitions while it is in use.
const Growing = "growing"

// The events of that topic. One producer numbers its records in the order that it sends them.
const (
	GrowingStored  Op = "growing-stored"  // Key, and as ID its number: a record is acknowledged
	GrowingHandled Op = "growing-handled" // Group, Key, ID, Partition: a handler is about to succeed
	GrowingGrew    Op = "growing-grew"    // Count: the topic has grown to that many partitions
)
