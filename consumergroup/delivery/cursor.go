package delivery

import (
	"time"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/internal/filter"
)

// A topicPartition is a partition as commands name it.
type topicPartition struct {
	topic     string
	partition int32
}

// A phase is where an epoch is in its life.
type phase int

const (
	flowing  phase = iota
	waiting        // for a backoff to pass, or to try a stalled partition again
	revoked        // the member has been asked to release the partition
	finished       // by a failure or a release; it waits for the coordinator's next event
	dropped        // the session no longer knows it
)

// A cursor is one epoch's position in one partition. The session's lock guards it.
type cursor struct {
	topicPartition
	epoch   consumergroup.Epoch
	topicID string
	filter  filter.Any
	limit   consumergroup.Limit // of a member's cursor

	phase  phase
	paused bool
	queued bool // in the session's ready list
	timer  *time.Timer
	window window

	next      int64 // the offset to deliver next
	delivered int64 // the offset after the last record that awaits a commit; gaps do not count
	committed int64
	first     int64 // no record that awaits a commit is before it

	// These fields are for a cursor that skips offsets: by a filter, or where records were compacted or erased.
	shown      int64 // the position that the client can tell from the events that it was sent
	gapEnd     int64 // the end of the last gap: a range of records that no longer exist
	unreported bool  // its position is yet to be reported to the client
	caughtUp   bool  // it has been at the partition's end

	unwatch func() // set once the partition has been opened

	// For Run's goroutine alone.
	source  *cluster.Partition
	stalled bool // the client has been told that the partition cannot be read
}

// uncommitted reports whether the member still owes a commit for records that it was sent.
func (c *cursor) uncommitted() bool { return c.phase < finished && c.delivered > c.committed }

// atCut reports whether the cursor has delivered all that it may until its group has finished a cut.
func (c *cursor) atCut() bool { return !c.limit.Allows(c.next) }

// A window limits the bytes that are delivered and not yet credited. Size 0 is no limit.
type window struct{ size, used int64 }

func (w window) open() bool { return w.size == 0 || w.used < w.size }

// room returns how many bytes to read: most, or what is left of the window if that is less.
func (w window) room(most int) int {
	if w.size == 0 {
		return most
	}
	return int(min(int64(most), w.size-w.used))
}

func (w *window) credit(bytes int64) { w.used = max(0, w.used-bytes) }
