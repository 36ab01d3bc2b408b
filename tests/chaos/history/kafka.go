package history

// The groups whose members speak Kafka's protocol. Both read Log.
const (
	ClassicGroup = "classic"
	KIP848Group  = "kip-848"
)

// KafkaGroups lists them.
var KafkaGroups = []string{ClassicGroup, KIP848Group}

// What those groups do. An ID names one request, and is unique in the run.
const (
	Polled          Op = "polled"           // Group and a record: a member has finished it, and may now commit past it
	OffsetCommit    Op = "offset-commit"    // ID, Group, Partition, Offset: a request is on its way to a broker
	OffsetCommitted Op = "offset-committed" // ID, Partition: the broker confirmed that request
	OffsetFenced    Op = "offset-fenced"    // ID, Partition, Text: the broker refused it, since its member is out of date
	OffsetsAsked    Op = "offsets-asked"    // ID: a group's offsets are about to be asked for, in either protocol
	OffsetShown     Op = "offset-shown"     // ID, Group, Partition, Offset: a part of the answer. With no commit, it is 0 or -1
)

// The messages of a share session in QueueGroup. Who names its connection, and Member its program.
const (
	ShareOpened Op = "share-opened" // the connection's first ShareFetch is on its way to a broker
	Acquired    Op = "acquired"     // a record
	Accepting   Op = "accepting"    // ID, Partition, Offsets: a request is on its way to a broker
	Accepted    Op = "accepted"     // ID, Partition: the broker confirmed that request's acknowledgements
)
