// Package kafkagroup has the state machines of Kafka's membership protocols. In Classic the members assign the work
// among themselves, and the coordinator only gathers them into generations. In Consumer, the protocol of KIP-848, the
// coordinator assigns partitions and moves them through heartbeats. In Share, that of KIP-932, every member is assigned
// all partitions of its topics.
//
// All take Kafka's own requests, and have no goroutine, clock or I/O. A refusal is one of Kafka's errors, or one from
// errs, and it changes nothing that is stored. The package knows nothing of offsets.
package kafkagroup

import (
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/stored"
)

// The names of the protocols, as in the client's setting group.protocol.
const (
	ClassicProtocol  = "classic"
	ConsumerProtocol = "consumer"
	ShareProtocol    = "share"
)

// ConsumerType is the protocol type of the classic members that read topics. Their metadata and assignments have a
// known form. Those of any other type are opaque.
const ConsumerType = "consumer"

// The bounds on members.
const (
	maxMembers    = 10_000    // of a group, with those that have only been given an id
	maxGroupBytes = 16 << 20  // of a group's members as they are stored, so that one response can list them
	maxTotalBytes = 256 << 20 // of the members of all groups
	maxNameBytes  = 255       // of an instance id, a rack, a protocol's name, or a member id that a client chooses
)

// A Membership is the members of one group, under the classic or the consumer protocol.
type Membership interface {
	// Header returns the state that is stored with the group. The Membership changes it in place.
	Header() *stored.KafkaGroup
	// Load adds a stored member. Resume follows the last one, and gives each a full session timeout.
	Load(id string, m *stored.KafkaMember)
	Resume(now time.Time)
	// Tick acts on the deadlines that have passed.
	Tick(now time.Time)
	// Leave removes members, and returns Kafka's error code for each.
	Leave(now time.Time, leaving []kmsg.LeaveGroupRequestMember) []int16
	// CheckCommit fails unless the sender of a request may commit offsets in these partitions.
	CheckCommit(now time.Time, req *kmsg.OffsetCommitRequest, partitions iter.Seq[Partition]) error
	// TakeOutput returns what has happened since the last call.
	TakeOutput() Output
	// Close gives back to the Budget what a Membership with no members still counts for. It is not used again.
	Close()

	// Size returns the number of members.
	Size() int
	// Members returns them by id.
	Members() []*Member
	// Subscribes reports whether some member subscribes to a topic.
	Subscribes(topic string) bool
	// Owners returns the id of the member that owns each partition, as far as that is known.
	Owners() map[NamedPartition]string
	// State returns Kafka's name for the group's state.
	State() string
}

// A Client is where a member's requests come from. Both fields are valid UTF-8.
type Client struct{ ID, Host string }

// A Partition is named by its topic's uuid.
type Partition struct {
	Topic [16]byte
	Index int32
}

// A NamedPartition is named by its topic's name.
type NamedPartition struct {
	Topic string
	Index int32
}

// A Ticket names a request that may have to wait for other members. The caller chooses it, and 0 is none.
type Ticket uint64

// An Answer ends such a request, with a response or an error.
type Answer struct {
	Ticket   Ticket
	Response kmsg.Response
	Err      error
}

// Output is what a Membership needs done. The answers must not be sent before the changes are durable.
type Output struct {
	HeaderChanged bool
	Changed       []*Member // to store, or to delete if they are gone
	Answers       []Answer
}

// A Budget counts the bytes of all groups' members and invitations. Its zero value is ready.
type Budget struct{ used int }
