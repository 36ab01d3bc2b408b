package history

import "time"

// Timers is a topic that gets only scheduled records.
const Timers = "timers"

// The events of scheduled records. One process writes them all, and each record has its own Value.
const (
	// Scheduling has Key, Value and Due. Records with the same Key and Text have one due time or one delay, and are sent in
	// the order of these events.
	Scheduling     Op = "scheduling"
	Scheduled      Op = "scheduled"       // Value: it is acknowledged
	Cancelled      Op = "cancelled"       // Value: a cancellation has counted it
	MaybeCancelled Op = "maybe-cancelled" // Value: a cancellation got no answer
	Arrived        Op = "arrived"         // Value, Partition, Offset: a reader has got it
	StillScheduled Op = "still-scheduled" // Value: it is listed at the end, and is not due soon
	TimersRead     Op = "timers-read"     // the reader has got to the end of every partition

	// ClockWrong comes before a broker's clock is made wrong, and ClockRight after that is undone. Who is the broker.
	ClockWrong Op = "clock-wrong" // Count is the number of brokers
	ClockRight Op = "clock-right"
)

// Elapsed returns the At of an event that is added now.
func (w *Writer) Elapsed() time.Duration { return time.Since(w.opened) }
