package names

// The headers by which a record asks for something of the broker. They mean the same through every protocol. Each value is text.
const (
	// DelayHeader schedules the record for that many milliseconds from now.
	DelayHeader = "arus-delay-ms"
	// DeliverAtHeader schedules the record for a time, in Unix milliseconds.
	DeliverAtHeader = "arus-deliver-at-ms"
	// DueHeader takes the place of those two once the record is appended. It has the time when the record was due.
	DueHeader = "arus-due-ms"
	// ScheduledOffsetHeader comes with DueHeader. It has the offset that the record's producer was given.
	ScheduledOffsetHeader = "arus-scheduled-offset"
	// TTLHeader makes the record expire that many milliseconds after it is appended.
	TTLHeader = "arus-ttl-ms"
	// ReplyToHeader has the address that a request's reply goes to.
	ReplyToHeader = "arus-reply-to"
)
