package history

// The topics of the transactional workload. Producers write to Inputs and Ledger in transactions. Each exactly-once group
// turns every record of Inputs into one of Outputs.
const (
	Inputs  = "inputs"
	Ledger  = "ledger"
	Outputs = "outputs"
)

// The events of transactions. An ID names one transaction, and is unique in the run. Who is its producer's name, and
// Epoch counts the openings of that name that have returned. Each transaction's checkpoint is its own ID.
const (
	Opened        Op = "opened"         // Epoch: the name has a new holder
	LastCommitted Op = "last-committed" // Epoch, and as ID the transaction that this opening was told had last committed, or 0
	Adding        Op = "adding"         // ID, Epoch, Topic, Value: a record is about to be sent in a transaction
	Added         Op = "added"          // ID, Topic, Partition, Offset, Value
	Committing    Op = "committing"     // ID: a commit is about to be asked for
	DidCommit     Op = "did-commit"     // ID: an answer says that the transaction has committed
	DidAbort      Op = "did-abort"      // ID, Text: an answer says that it never will
	InDoubt       Op = "in-doubt"       // ID, Text: a commit or an abort has failed, and tells nothing
	Replayed      Op = "replayed"       // ID, Text: a batch, a commit or an abort is about to be sent for a transaction that has ended
)

// What readers and exactly-once groups do with those topics.
const (
	Got      Op = "got"      // Topic, Partition, Offset, Value: from a reader that began at the start of each partition
	GotAll   Op = "got-all"  // that reader is at the end, and no transaction is left
	Emitting Op = "emitting" // Group, as Key an input's value and as Value its output's. Text may be HandlerFails
	Drained  Op = "drained"  // Group: it has committed past every input
)

// HandlerFails marks an output that must be dropped.
const HandlerFails = "fails"
