package consumergroup

import (
	"time"

	"github.com/arusmq/arus/consumergroup/internal/kafkagroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
)

// An Effect is something for the caller to do: a Notice, a Perform, a Trim, a Scan, a CancelScan or a KafkaAnswer.
type Effect interface{ effect() }

// A Notice is an event for a member's session.
type Notice struct {
	Session Session
	Event   Event
}

// An Event is something that a member's session must learn. A stream group sends Assigned, Revoking, Unassigned,
// Limited and Committed. A queue group sends Joined, Granted, Gap, Stalled and Retired. Both send Unbound and Dismissed.
type Event interface{ event() }

// Assigned begins epochs. The first Assigned of a session lists every partition that its member owns.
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
	Filters   []*arusv1.Filter
	// If Losses is not 0, that many members in a row vanished while they held these records. The records before
	// SuspectEnd are then suspects, which might be crashing the consumer: see losses.go.
	Losses     int32
	SuspectEnd int64
	Limit      Limit
}

// Revoking asks a member to release a partition.
type Revoking struct {
	Epoch   Epoch
	Timeout time.Duration
}

// Unassigned ends an epoch, and the session gets no new one for the partition. Cause is nil if the member released it.
type Unassigned struct {
	Epoch Epoch
	Cause error
}

// Committed says that a transaction has committed an offset of the member's.
type Committed struct {
	Epoch  Epoch
	Offset int64
}

// Joined is the first event of a queue member's session. Between brokers it travels as peerpb.Joined.
type Joined struct {
	Term   uint64            // the coordinator's term
	Held   []*arusv1.Offsets // the records of Join.Holding that the member keeps
	Topics []string          // the group's current topics that the member subscribes to
	Lease  time.Duration     // the member's, on each record; 0 from a coordinator of release 1
}

// Granted leases records to a queue's member. Its session reads them from the log.
type Granted struct {
	Epoch     Epoch
	Topic     string
	TopicID   string
	Partition int32
	Offsets   []int64 // in order
	Failures  int32   // how many times each of these records has failed
}

// Gap says that records were gone before the queue could read them.
type Gap struct{ *arusv1.Gap }

// Stalled says that the queue cannot read a partition. It is sent again after each failed try.
type Stalled struct{ *arusv1.Stalled }

// Retired says that a member which sent Retire no longer holds any records.
type Retired struct{}

// Dismissed ends the session.
type Dismissed struct{ Cause error }

// Perform asks for an intent to be carried out, and then reported with Finish. After a crash it is asked for again with
// the same producer id and sequence, so the write that it makes is stored once. A group has at most one batch of dead
// letters and one redrive under way. A Perform that deletes the group tells the caller to abandon both.
type Perform struct {
	Group      string
	Intent     *stored.Intent
	ProducerID uint64
	Sequence   uint64
	// DeadLetters is set if Intent is a dead letter. It holds that dead letter and the others in the same batch.
	DeadLetters []*stored.DeadLetter
	// Unsized means that the caller chooses how many of the DeadLetters fit the batch. To send more than the first, it
	// must commit a SizeBatch beforehand.
	Unsized bool
}

// Trim says that the groups no longer need a partition's records before Offset. Either the partition is in a group's
// dead-letter or retry topic, or Offset is the partition's floor (see floors.go).
type Trim struct {
	TopicID   string
	Partition int32
	Offset    int64
}

// A KafkaAnswer ends a KafkaJoin or a KafkaSync.
type KafkaAnswer kafkagroup.Answer

func (KafkaAnswer) effect() {}
func (Notice) effect()      {}
func (Perform) effect()     {}
func (Trim) effect()        {}
func (Scan) effect()        {}
func (CancelScan) effect()  {}

func (Assigned) event()   {}
func (Revoking) event()   {}
func (Unassigned) event() {}
func (Committed) event()  {}
func (Joined) event()     {}
func (Granted) event()    {}
func (Gap) event()        {}
func (Stalled) event()    {}
func (Retired) event()    {}
func (Dismissed) event()  {}

// notify sends an event to a member, if it is connected. A disconnected member learns its state when it joins again.
func (s *step) notify(m *member, event Event) {
	if m.session != 0 {
		s.emit(Notice{m.session, event})
	}
}
