package consumergroup

import (
	"time"

	"github.com/arusmq/arus/internal/stored"
)

// An Effect is something for the caller to do: a Notice, a Perform or a Trim.
type Effect interface{ effect() }

// A Notice is news for a member's session.
type Notice struct {
	Session Session
	News    News
}

// News is an Assigned, a Revoking, an Unassigned or a Dismissed.
type News interface{ news() }

// Assigned begins epochs. A session's first lists all that it holds.
type Assigned []Assignment

// An Assignment begins an epoch, and ends the partition's earlier one.
type Assignment struct {
	Epoch     Epoch
	Topic     string
	TopicID   string
	Partition int32
	Offset    int64 // where delivery starts
	Committed int64
	Failures  int32         // of the record at Offset
	Delay     time.Duration // before delivery starts
}

// Revoking asks a member to release a partition.
type Revoking struct {
	Epoch   Epoch
	Timeout time.Duration
}

// Unassigned ends an epoch with no successor in the session. Cause is nil if it was released.
type Unassigned struct {
	Epoch Epoch
	Cause error
}

// Dismissed ends the session.
type Dismissed struct{ Cause error }

// Perform asks for a group's next intent to be carried out, and then reported
// with Finish. After a crash it is asked for again with the same numbering, so
// the write that it makes is stored once.
type Perform struct {
	Group      string
	Intent     *stored.Intent
	ProducerID uint64
	Sequence   uint64
}

// Trim says that a group no longer needs the records before Offset in one of its own topics.
type Trim struct {
	TopicID string
	Offset  int64
}

func (Notice) effect()  {}
func (Perform) effect() {}
func (Trim) effect()    {}

func (Assigned) news()   {}
func (Revoking) news()   {}
func (Unassigned) news() {}
func (Dismissed) news()  {}

// tell sends news to a member, if it is connected. One that is not learns where it stands when it joins again.
func (s *step) tell(m *member, news News) {
	if m.session != 0 {
		s.emit(Notice{m.session, news})
	}
}
