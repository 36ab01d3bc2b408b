package kafkagroup

import (
	"cmp"
	"encoding/binary"
	"hash/fnv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

// Share is a queue's share consumers (KIP-932). Each is assigned every partition of its topics, so one member's coming
// or going changes nothing for the others, and a member keeps the epoch that it joined with. The records that a member
// holds are not known here: they belong to its share sessions.
type Share struct{ roster }

// NewShare returns a group with no members.
func NewShare(header *stored.KafkaGroup, budget *Budget) *Share {
	return &Share{newRoster(header, budget)}
}

// Load adds a stored member.
func (s *Share) Load(id string, state *stored.KafkaMember) { s.add(id, state) }

// Resume follows the last Load, and gives each member a full session timeout.
func (s *Share) Resume(now time.Time) {
	for _, m := range s.members {
		s.heardFrom(now, m)
	}
}

// Tick removes the members whose sessions have run out.
func (s *Share) Tick(now time.Time) {
	if !s.takeDue(now) {
		return
	}
	for _, m := range s.members {
		if s.passed(now, m.expires) {
			s.drop(m)
		}
	}
}

// A ShareHeartbeat is a ShareGroupHeartbeat request.
type ShareHeartbeat struct {
	*kmsg.ShareGroupHeartbeatRequest
	Client Client
	// Names are those of SubscriptionAfter, and Subscribed those among them that exist.
	Names, Subscribed []string
	// SessionTimeout is the coordinator's setting.
	SessionTimeout time.Duration
}

// SubscriptionAfter returns the topics that a heartbeat's member names, and those that it subscribed to before. Both are
// in order. A heartbeat has only what has changed. s may be nil.
func (s *Share) SubscriptionAfter(req *kmsg.ShareGroupHeartbeatRequest) (names, before []string) {
	if s != nil && s.members[req.MemberID] != nil {
		m := s.members[req.MemberID]
		names, before = m.TopicNames, m.Topics
	}
	if req.SubscribedTopicNames != nil {
		names = TopicNames(req.SubscribedTopicNames)
	}
	return names, before
}

func (h ShareHeartbeat) check() error {
	invalid := errs.InvalidRequest.New
	switch {
	case h.MemberID == "":
		return invalid("the member id is empty")
	case h.RackID != nil && *h.RackID == "":
		return invalid("the rack may be null, but not empty")
	case h.MemberEpoch < leaveEpoch:
		return invalid("%d is not a member epoch", h.MemberEpoch)
	case h.MemberEpoch == joinEpoch && len(h.SubscribedTopicNames) == 0:
		return invalid("a member's first heartbeat needs topics")
	}
	return checkNames(h.MemberID, orEmpty(h.RackID))
}

// CheckHeartbeat fails unless Heartbeat may be called.
func (s *Share) CheckHeartbeat(h ShareHeartbeat) error {
	if err := h.check(); err != nil {
		return err
	}
	m := s.members[h.MemberID]
	switch {
	case m == nil && h.MemberEpoch != joinEpoch:
		return kerr.UnknownMemberID
	case m == nil && len(s.members) >= maxMembers:
		return errTooManyMembers
	case m == nil:
		return s.checkRoom(sizeOf(h.MemberID, h.applyTo(nil)))
	case h.MemberEpoch == leaveEpoch:
		return nil
	case h.MemberEpoch != joinEpoch && h.MemberEpoch != m.Epoch:
		return kerr.FencedMemberEpoch
	}
	return s.checkRoom(sizeOf(m.ID, h.applyTo(m.KafkaMember)) - m.bytes)
}

// applyTo returns a member's state with what the heartbeat says of it. old may be nil.
func (h ShareHeartbeat) applyTo(old *stored.KafkaMember) *stored.KafkaMember {
	return &stored.KafkaMember{
		ClientId: h.Client.ID, ClientHost: h.Client.Host, SessionTimeoutMs: int32(h.SessionTimeout.Milliseconds()),
		Topics: h.Subscribed, TopicNames: h.Names, Rack: cmp.Or(orEmpty(h.RackID), old.GetRack()), Epoch: old.GetEpoch(),
	}
}

// Heartbeat joins, updates or removes a member. assigned are the topics that it subscribes to and its group reads.
func (s *Share) Heartbeat(now time.Time, h ShareHeartbeat, assigned []Topic) *kmsg.ShareGroupHeartbeatResponse {
	m := s.members[h.MemberID]
	if h.MemberEpoch == leaveEpoch {
		s.drop(m)
		return &kmsg.ShareGroupHeartbeatResponse{MemberID: new(m.ID), MemberEpoch: leaveEpoch}
	}
	if m == nil {
		s.nextEpoch()
		m = s.add(h.MemberID, &stored.KafkaMember{Epoch: s.header.Epoch})
	}
	if state := h.applyTo(m.KafkaMember); !proto.Equal(state, m.KafkaMember) {
		m.KafkaMember = state
		s.save(m)
	}
	s.heardFrom(now, m)
	response := &kmsg.ShareGroupHeartbeatResponse{
		MemberID: new(m.ID), MemberEpoch: m.Epoch, HeartbeatIntervalMillis: int32(s.usualInterval(m).Milliseconds()),
	}
	// A client names its topics again after a request that failed, whose response may have had an assignment.
	if hash := hashOf(assigned); hash != m.told || h.SubscribedTopicNames != nil {
		m.told, response.Assignment = hash, new(kmsg.ShareGroupHeartbeatResponseAssignment)
		for _, t := range assigned {
			response.Assignment.TopicPartitions = append(response.Assignment.TopicPartitions,
				kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition{TopicID: t.UUID, Partitions: t.Indexes()})
		}
	}
	return response
}

func hashOf(topics []Topic) uint64 {
	hash := fnv.New64a()
	for _, t := range topics {
		hash.Write(binary.BigEndian.AppendUint32(t.UUID[:], uint32(t.Partitions)))
	}
	return hash.Sum64()
}

// Indexes lists the topic's partitions.
func (t Topic) Indexes() []int32 {
	indexes := make([]int32, t.Partitions)
	for i := range indexes {
		indexes[i] = int32(i)
	}
	return indexes
}

// DescribeShare returns the member as ShareGroupDescribe has it, without its assignment.
func (m *Member) DescribeShare() kmsg.ShareGroupDescribeResponseGroupMember {
	return kmsg.ShareGroupDescribeResponseGroupMember{
		MemberID: m.ID, RackID: orNull(m.Rack), MemberEpoch: m.Epoch, ClientID: m.ClientId, ClientHost: hostOf(m), SubscribedTopicNames: m.TopicNames,
	}
}
