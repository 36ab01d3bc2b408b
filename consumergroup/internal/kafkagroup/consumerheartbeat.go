package kafkagroup

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

// In this protocol the coordinator sets the timing.
const (
	// A member learns of a change only in a heartbeat, so a small group sends them often. A larger one sends
	// heartbeatsPerSecond in all, up to the longest interval.
	minHeartbeatInterval = time.Second
	maxHeartbeatInterval = 5 * time.Second
	heartbeatsPerSecond  = 100
	// However short the session timeout is, this many heartbeats fit in it.
	heartbeatsPerSession = 5
	// A member that waits for another's partition asks this many times as often.
	waitingSpeedup = 5
)

// A Heartbeat is a ConsumerGroupHeartbeat request.
type Heartbeat struct {
	*kmsg.ConsumerGroupHeartbeatRequest
	Client Client
	// Subscription is that of SubscriptionAfter. Subscribed has the topics that it stands for now, in order.
	Subscription Subscription
	Subscribed   []string
	// SessionTimeout is the coordinator's setting.
	SessionTimeout time.Duration
	// Nonce is random. It is the id of a new member that has not chosen one.
	Nonce string
}

func (h Heartbeat) check() error {
	invalid := errs.InvalidRequest.New
	joins := h.MemberEpoch == joinEpoch
	switch {
	case h.MemberID == "" && (h.Version > 0 || !joins):
		return invalid("the member id is empty")
	case h.InstanceID != nil && *h.InstanceID == "", h.RackID != nil && *h.RackID == "":
		return invalid("the instance id and the rack may be null, but not empty")
	case h.MemberEpoch < awayEpoch:
		return invalid("%d is not a member epoch", h.MemberEpoch)
	case h.MemberEpoch == awayEpoch && h.InstanceID == nil:
		return invalid("only a static member can leave for a while, and it must give its instance id")
	case joins && h.RebalanceTimeoutMillis < 0:
		return invalid("a member's first heartbeat needs a rebalance timeout")
	case joins && (h.Topics == nil || len(h.Topics) > 0):
		return invalid("a member's first heartbeat needs an empty list of partitions")
	case joins && h.SubscribedTopicNames == nil && h.SubscribedTopicRegex == nil:
		return invalid("a member's first heartbeat needs topics or a regular expression")
	case h.ServerAssignor != nil && assignors[*h.ServerAssignor] == nil:
		return errors.Join(invalid("there is no assignor %.32q; use %q or %q", *h.ServerAssignor, uniformAssignor, rangeAssignor), kerr.UnsupportedAssignor)
	}
	return checkNames(h.MemberID, orEmpty(h.InstanceID), orEmpty(h.RackID))
}

// CheckHeartbeat fails unless Heartbeat may be called.
func (c *Consumer) CheckHeartbeat(h Heartbeat) error {
	if err := h.check(); err != nil {
		return err
	}
	if h.MemberEpoch == joinEpoch {
		return c.checkJoin(h)
	}
	m, err := c.find(h.MemberID, h.InstanceID)
	if err != nil || h.MemberEpoch < joinEpoch {
		return err
	}
	if h.MemberEpoch != m.Epoch && !missedLastResponse(m, h) {
		return kerr.FencedMemberEpoch
	}
	if slices.Equal(m.Topics, h.Subscribed) && m.TopicRegex == h.Subscription.Regex {
		return nil
	}
	return c.checkRoom(sizeOf(m.ID, h.applyTo(m.KafkaMember)) - m.bytes)
}

// missedLastResponse reports whether a heartbeat has the member's previous epoch, and claims only what it still owns.
func missedLastResponse(m *Member, h Heartbeat) bool {
	if h.MemberEpoch != m.PreviousEpoch || m.Epoch == awayEpoch || h.Topics == nil {
		return false
	}
	return len(ownedPartitions(h.ConsumerGroupHeartbeatRequest).without(m.assigned)) == 0
}

func (c *Consumer) checkJoin(h Heartbeat) error {
	same, static := c.members[h.MemberID], c.instances[orEmpty(h.InstanceID)]
	switch {
	case same != nil && same.InstanceId != orEmpty(h.InstanceID):
		return errs.InvalidRequest.New("member %q has joined with another instance id", h.MemberID)
	case static != nil && static != same && static.Epoch != awayEpoch:
		return kerr.UnreleasedInstanceID
	case same == nil && static == nil && len(c.members) >= maxMembers:
		return errTooManyMembers
	}
	growth := sizeOf(h.MemberID, h.applyTo(new(stored.KafkaMember)))
	if old := cmp.Or(same, static); old != nil {
		growth -= old.bytes
	}
	return c.checkRoom(growth)
}

// applyTo returns a member's state with what the heartbeat says of it. The result shares the old one's lists.
func (h Heartbeat) applyTo(old *stored.KafkaMember) *stored.KafkaMember {
	state := &stored.KafkaMember{
		InstanceId: cmp.Or(old.InstanceId, orEmpty(h.InstanceID)), ClientId: h.Client.ID, ClientHost: h.Client.Host,
		SessionTimeoutMs: int32(h.SessionTimeout.Milliseconds()), RebalanceTimeoutMs: old.RebalanceTimeoutMs,
		Topics: h.Subscribed, TopicNames: h.Subscription.Names, TopicRegex: h.Subscription.Regex,
		Assignor: cmp.Or(orEmpty(h.ServerAssignor), old.Assignor), Rack: cmp.Or(orEmpty(h.RackID), old.Rack),
		Epoch: old.Epoch, PreviousEpoch: old.PreviousEpoch, Assigned: old.Assigned, Revoking: old.Revoking,
	}
	if h.RebalanceTimeoutMillis >= 0 {
		state.RebalanceTimeoutMs = h.RebalanceTimeoutMillis
	}
	return state
}

// Heartbeat joins, updates or removes a member, and moves it toward its target.
func (c *Consumer) Heartbeat(now time.Time, h Heartbeat) *kmsg.ConsumerGroupHeartbeatResponse {
	m := c.members[h.MemberID]
	switch h.MemberEpoch {
	case leaveEpoch, awayEpoch:
		c.depart(now, m, h.MemberEpoch)
		return &kmsg.ConsumerGroupHeartbeatResponse{MemberID: new(m.ID), MemberEpoch: h.MemberEpoch}
	case joinEpoch:
		m = c.join(h)
	default:
		c.update(m, h)
	}
	c.heardFrom(now, m)
	c.retarget()
	owned := ownedPartitions(h.ConsumerGroupHeartbeatRequest)
	changed := c.reconcile(now, m, owned)
	if changed {
		c.saveOwner(m)
	}
	response := &kmsg.ConsumerGroupHeartbeatResponse{
		MemberID: new(m.ID), MemberEpoch: m.Epoch, HeartbeatIntervalMillis: int32(c.heartbeatInterval(m).Milliseconds()),
	}
	// A client sends every field after a request that failed, whose response may have had an assignment.
	complete := owned != nil && h.RebalanceTimeoutMillis >= 0
	if changed || complete || h.MemberEpoch != m.Epoch || owned != nil && !owned.equals(m.assigned) {
		response.Assignment = assignmentOf(m)
	}
	return response
}

// join adds a member. One that has joined before, by its id or its instance id, keeps its partitions.
func (c *Consumer) join(h Heartbeat) *Member {
	id := cmp.Or(h.MemberID, h.Nonce)
	old := cmp.Or(c.members[id], c.instances[orEmpty(h.InstanceID)])
	state := new(stored.KafkaMember)
	if old != nil {
		state.Assigned = old.Assigned // A member that joins has stopped work, so nothing is left to revoke.
		c.remove(old)
	}
	m := c.addOwner(id, h.applyTo(state))
	if old != nil {
		m.target = old.target
	}
	c.save(m)
	c.stale, c.membersChanged = true, true
	return m
}

func (c *Consumer) update(m *Member, h Heartbeat) {
	state := h.applyTo(m.KafkaMember)
	if proto.Equal(state, m.KafkaMember) {
		return
	}
	if !slices.Equal(state.Topics, m.Topics) || state.Assignor != m.Assignor {
		c.stale, c.membersChanged = true, true
	}
	m.KafkaMember = state
	c.save(m)
}

func (c *Consumer) depart(now time.Time, m *Member, epoch int32) {
	if epoch == leaveEpoch {
		c.remove(m)
	} else {
		m.Epoch = awayEpoch
		c.release(m, m.revoking)
		c.release(m, m.assigned.without(m.target))
		c.saveOwner(m)
		c.heardFrom(now, m)
	}
	c.retarget()
}

// reconcile moves a member as far toward its target as it can go now, and reports whether it has changed.
// owned is what the member says that it owns, or nil.
func (c *Consumer) reconcile(now time.Time, m *Member, owned partitionSet) (changed bool) {
	if len(m.revoking) == 0 {
		m.revoking = m.assigned.without(m.target)
		if len(m.revoking) > 0 {
			m.assigned = m.assigned.without(m.revoking)
			c.startReleaseTimer(now, m)
			changed = true
		}
	}
	if len(m.revoking) > 0 {
		if owned == nil || m.revoking.overlaps(owned) {
			return changed
		}
		c.release(m, m.revoking)
		c.reconcile(now, m, owned) // Its target may have shrunk again meanwhile.
		return true
	}
	if m.Epoch != c.header.Epoch {
		m.PreviousEpoch, m.Epoch = m.Epoch, c.header.Epoch
		changed = true
	}
	for p := range m.target {
		if c.owners[p] == nil {
			c.owners[p], m.assigned[p] = m, m.Epoch
			changed = true
		}
	}
	return changed
}

// usualInterval returns the time between the heartbeats of a member that waits for nothing.
func (r *roster) usualInterval(m *Member) time.Duration {
	interval := time.Duration(len(r.members)) * time.Second / heartbeatsPerSecond
	return min(max(interval, minHeartbeatInterval), maxHeartbeatInterval, m.sessionTimeout()/heartbeatsPerSession)
}

func (c *Consumer) heartbeatInterval(m *Member) time.Duration {
	interval := c.usualInterval(m)
	if len(m.assigned) < len(m.target) {
		return interval / waitingSpeedup
	}
	return interval
}

func assignmentOf(m *Member) *kmsg.ConsumerGroupHeartbeatResponseAssignment {
	assignment := new(kmsg.ConsumerGroupHeartbeatResponseAssignment)
	for _, t := range m.Assigned {
		assignment.Topics = append(assignment.Topics, kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{
			TopicID: [16]byte(t.TopicUuid), Partitions: t.Partitions,
		})
	}
	return assignment
}
