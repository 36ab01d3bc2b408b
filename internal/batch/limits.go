package batch

const (
	// MaxBytes bounds the encoded, uncompressed records of a batch of several.
	// It keeps any one batch within gRPC's default message size of 4 MiB.
	MaxBytes = 3 << 20
	// MaxRecords bounds the records in a batch.
	MaxRecords = 1 << 16
	// MaxHeaders bounds the headers of a record.
	MaxHeaders = 1024
	// MaxRouteBytes bounds a record's route.
	MaxRouteBytes = 255

	// DefaultMaxRecordBytes is a topic's record limit unless it is set.
	DefaultMaxRecordBytes = 1 << 20
	// MaxRecordBytes is the highest record limit that a topic may have.
	MaxRecordBytes = 16 << 20

	// MaxFrameSize bounds any frame: the largest record, with room for its
	// encoding and for the headers of a dead letter.
	MaxFrameSize = MaxRecordBytes + 1<<20

	// MaxInFlight is how many of a producer's latest batches a partition remembers for detecting duplicates. A producer
	// may therefore have at most that many unacknowledged.
	MaxInFlight = 16

	// framingRoom is what tags, lengths and a compressor's framing may add to a limit.
	framingRoom = 64 << 10
)
