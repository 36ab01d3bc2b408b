package arus

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/names"
)

const (
	defaultConsumerBuffer = 64 << 20
	// partitionShare limits each partition to 1/partitionShare of a consumer's buffer, so that a few slow partitions
	// cannot fill the buffer.
	partitionShare = 32
	// maxHeld is the most records of a queue that a member may hold, which is also the most that a command may name.
	maxHeld = 10_000
)

// A Mode is how a group shares records among its members.
type Mode uint8

// The modes. The zero value joins an existing group of either mode, and creates a new group as a stream group.
const (
	// Stream gives each partition to one member, who handles its records in order.
	Stream = Mode(arusv1.GroupMode_GROUP_MODE_STREAM)
	// Queue gives any record to any member, and keeps only the order of each key.
	Queue = Mode(arusv1.GroupMode_GROUP_MODE_QUEUE)
)

// ConsumerConfig sets up a Consumer. Only Group is required, and Topics for a new group.
//
// In a stream group, a partition's callbacks run on its goroutine, in order with its records, so those of different
// partitions can run at once. Redriven records come through a partition of the topic "_retry.<group>". In a queue
// group, OnGap and OnStalled run on a handler's goroutine and count toward Concurrency, and OnAssigned and OnRevoked
// are never called.
type ConsumerConfig struct {
	// Group is the group's name. Its first member creates it.
	Group string
	// Topics are the topics that this member takes; none means all that the group reads.
	Topics []string
	// Mode is the mode that the group must have, or is created with. By default either mode is accepted.
	Mode Mode
	// From is where the group starts in topics that are new to it. The default is Earliest.
	From Position
	// MemberID names the member, so that a process that restarts within the session timeout
	// keeps its partitions. By default the broker picks one.
	MemberID string
	// SessionTimeout is how long the group keeps this member's partitions or records for it after it loses its
	// connection. The default is 10 seconds.
	SessionTimeout time.Duration
	// ProgressTimeout is how long the member may hold records and commit none before it
	// loses its partitions. In a queue group it is a record's lease, which the consumer extends
	// for as long as the handler runs. The default is 5 minutes.
	ProgressTimeout time.Duration
	// Concurrency bounds the handlers that run at once: up to 10,000. The default is one per
	// partition in a stream group, and 1 in a queue group.
	Concurrency int
	// Prefetch bounds the records of a queue group that the member holds: up to 10,000. By
	// default the broker sizes it from Concurrency and the member's pace.
	Prefetch int
	// BufferBytes bounds the records fetched ahead of the handlers. In a stream group, each partition gets at most 1/32
	// of it. A single delivery can exceed either limit. The default is 64 MiB.
	BufferBytes int

	// OnAssigned is called when the member gains a partition, before its first record.
	OnAssigned func(TopicPartition)
	// OnRevoked is called after the member's last record of a partition. The partition moves to another member only
	// when the call has returned. If lost is set, though, another member might have the partition already.
	OnRevoked func(tp TopicPartition, lost bool)
	// OnGap is told of records that were removed before the group read them. The default logs.
	OnGap func(Gap)
	// OnStalled is called when a partition cannot be read and needs an operator, which is also logged. The other
	// partitions go on. A transient cause, such as an election, is only logged.
	OnStalled func(TopicPartition, error)
}

func (cfg *ConsumerConfig) check() error {
	err := names.CheckGroup(cfg.Group)
	if cfg.MemberID != "" {
		err = cmp.Or(err, names.CheckMember(cfg.MemberID))
	}
	for _, topic := range cfg.Topics {
		err = cmp.Or(err, names.CheckTopic(topic))
	}
	switch {
	case err != nil:
		return fromCatalogue(err)
	case cfg.Mode > Queue:
		return ErrInvalidRequest.errorf("Mode is %d; use Stream, Queue, or 0 for either", cfg.Mode)
	case cfg.Concurrency < 0 || cfg.Concurrency > maxHeld:
		return ErrInvalidRequest.errorf("Concurrency is %d; use 1 to %d, or 0 for the default", cfg.Concurrency, maxHeld)
	case cfg.Prefetch < 0 || cfg.Prefetch > maxHeld:
		return ErrInvalidRequest.errorf("Prefetch is %d; use 1 to %d, or 0 for the default", cfg.Prefetch, maxHeld)
	case cfg.BufferBytes < 0:
		return ErrInvalidRequest.errorf("BufferBytes is %d; use a positive size, or 0 for the default", cfg.BufferBytes)
	}
	return nil
}

func (cfg *ConsumerConfig) partitionWindow() int64 {
	return max(int64(cfg.BufferBytes)/partitionShare, 1)
}

// openMessage returns the Open message that joins the group as a member that holds nothing. It sets the fields of both
// modes.
func (cfg *ConsumerConfig) openMessage() *arusv1.Open {
	join := &arusv1.Join{
		Group:       cfg.Group,
		Topics:      cfg.Topics,
		Start:       cfg.From.Proto(),
		MemberId:    cfg.MemberID,
		Mode:        arusv1.GroupMode(cfg.Mode),
		Heartbeats:  true,
		Releases:    true,
		CommitsEach: true,
		Concurrency: int32(max(cfg.Concurrency, 1)),
		Prefetch:    int32(cfg.Prefetch),
	}
	if cfg.SessionTimeout != 0 {
		join.SessionTimeout = durationpb.New(cfg.SessionTimeout)
	}
	if cfg.ProgressTimeout != 0 {
		join.ProgressTimeout = durationpb.New(cfg.ProgressTimeout)
	}
	return &arusv1.Open{
		Role:                 &arusv1.Open_Join{Join: join},
		Raw:                  true,
		WindowBytes:          int64(cfg.BufferBytes),
		PartitionWindowBytes: cfg.partitionWindow(),
	}
}
