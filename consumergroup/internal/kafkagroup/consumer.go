package kafkagroup

import (
	"iter"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/stored"
)

// Each member of a consumer group has a target: the partitions that it should own. The group's epoch rises whenever the
// targets or the members change. A member moves toward its target in its heartbeats. First it releases what it must not
// keep, then it takes the group's epoch, and then it gets each new partition as soon as no other member owns that.
//
// What each member owns is stored, and the targets are not. A new coordinator works them out from what is owned, which
// in a stable group gives the same ones.

// The member epochs with a meaning of their own.
const (
	joinEpoch  = 0
	leaveEpoch = -1
	awayEpoch  = -2 // a static member has stopped, and keeps its partitions until its session ends
)

// commitVersionWithEpoch is the first version of OffsetCommit that can carry a member epoch.
const commitVersionWithEpoch = 9

// A Topic is one that a consumer group may assign.
type Topic struct {
	Name       string
	UUID       [16]byte
	Partitions int32
}

// Consumer is a group's members under the protocol of KIP-848.
type Consumer struct {
	roster
	topics func() []Topic
	owners map[Partition]*Member // of the partitions that are assigned or being revoked
	// stale means that the targets must be worked out again, and membersChanged that the epoch must then rise.
	stale, membersChanged bool
}

// NewConsumer returns a group with no members. It calls topics for those that it may assign.
func NewConsumer(header *stored.KafkaGroup, budget *Budget, topics func() []Topic) *Consumer {
	return &Consumer{roster: newRoster(header, budget), topics: topics, owners: map[Partition]*Member{}}
}

// Load implements Membership.
func (c *Consumer) Load(id string, state *stored.KafkaMember) { c.addOwner(id, state) }

// addOwner adds a member with the partitions that its state lists.
func (c *Consumer) addOwner(id string, state *stored.KafkaMember) *Member {
	m := c.add(id, state)
	m.assigned, m.revoking = loadPartitionSet(m.Assigned), loadPartitionSet(m.Revoking)
	m.target = maps.Clone(m.assigned)
	for _, owned := range []partitionSet{m.assigned, m.revoking} {
		for p := range owned {
			c.owners[p] = m
		}
	}
	return m
}

// Resume implements Membership.
func (c *Consumer) Resume(now time.Time) {
	for _, m := range c.members {
		c.heardFrom(now, m)
		if len(m.revoking) > 0 {
			c.startReleaseTimer(now, m)
		}
	}
	c.stale = true
}

// TopicsChanged has the next tick or heartbeat look at the topics again.
func (c *Consumer) TopicsChanged() { c.stale = true }

func (c *Consumer) startReleaseTimer(now time.Time, m *Member) {
	m.releaseBy = now.Add(m.rebalanceTimeout())
	c.wakeAt(m.releaseBy)
}

// saveOwner stores a member with the partitions that it now owns.
func (c *Consumer) saveOwner(m *Member) {
	m.Assigned, m.Revoking = m.assigned.byTopic(), m.revoking.byTopic()
	c.save(m)
}

// release frees some of a member's partitions for others.
func (c *Consumer) release(m *Member, partitions partitionSet) {
	for p := range partitions {
		delete(c.owners, p)
		delete(m.assigned, p)
		delete(m.revoking, p)
	}
	if len(m.revoking) == 0 {
		m.releaseBy = time.Time{}
	}
}

func (c *Consumer) remove(m *Member) {
	c.release(m, m.assigned)
	c.release(m, m.revoking)
	c.drop(m)
	c.stale, c.membersChanged = true, true
}

// Leave implements Membership. Only operators send this request to a consumer group.
func (c *Consumer) Leave(_ time.Time, leaving []kmsg.LeaveGroupRequestMember) []int16 {
	codes := c.leave(leaving, c.remove)
	c.retarget()
	return codes
}

// Tick implements Membership.
func (c *Consumer) Tick(now time.Time) {
	if c.takeDue(now) {
		for _, m := range c.members {
			if c.passed(now, m.expires) || c.passed(now, m.releaseBy) {
				c.remove(m)
			}
		}
	}
	c.retarget()
}

// CheckCommit implements Membership. A commit may cross the heartbeat that raises its member's epoch. So an earlier
// epoch will do for the partitions that the member has owned ever since.
func (c *Consumer) CheckCommit(_ time.Time, req *kmsg.OffsetCommitRequest, partitions iter.Seq[Partition]) error {
	if req.Generation < 0 && len(c.members) == 0 {
		return nil
	}
	m := c.members[req.MemberID]
	switch {
	case m == nil:
		return kerr.UnknownMemberID
	case req.Version < commitVersionWithEpoch:
		return kerr.UnsupportedVersion
	case req.Generation > m.Epoch || m.Epoch == awayEpoch:
		return kerr.StaleMemberEpoch
	case req.Generation == m.Epoch:
		return nil
	}
	for p := range partitions {
		if c.owners[p] != m || req.Generation < max(m.assigned[p], m.revoking[p]) {
			return kerr.StaleMemberEpoch
		}
	}
	return nil
}

// CheckFetch fails if a request for offsets names a member, and not with its current epoch.
func (c *Consumer) CheckFetch(req kmsg.OffsetFetchRequestGroup) error {
	m := c.members[orEmpty(req.MemberID)]
	switch {
	case orEmpty(req.MemberID) == "" && req.MemberEpoch < 0:
		return nil
	case m == nil:
		return kerr.UnknownMemberID
	case req.MemberEpoch != m.Epoch:
		return kerr.StaleMemberEpoch
	}
	return nil
}

// A Subscription is the topics that a member asks for.
type Subscription struct {
	Names []string // in order
	Regex string
}

// SubscriptionAfter returns what a heartbeat's member subscribes to. A heartbeat has only what has changed.
// c may be nil.
func (c *Consumer) SubscriptionAfter(req *kmsg.ConsumerGroupHeartbeatRequest) (s Subscription) {
	if c != nil && req.MemberEpoch != joinEpoch && c.members[req.MemberID] != nil {
		m := c.members[req.MemberID]
		s = Subscription{m.TopicNames, m.TopicRegex}
	}
	if req.SubscribedTopicNames != nil {
		s.Names = TopicNames(req.SubscribedTopicNames)
	}
	if req.SubscribedTopicRegex != nil {
		s.Regex = *req.SubscribedTopicRegex
	}
	return s
}
