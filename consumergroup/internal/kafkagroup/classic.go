package kafkagroup

import (
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/stored"
)

// The phases of a classic group:
//
//	empty ──▶ joining ──▶ syncing ──▶ stable
//	  ▲         │ ▲          │          │
//	  └─────────┘ └──────────┴──────────┘  a member joins, changes or goes
//
// The generation rises when joining ends. Every change of the phase or of a member is stored, so a new coordinator goes
// on in the same phase. Only the requests that were waiting are lost, and clients send those again.
const (
	empty   = stored.KafkaGroup_PHASE_EMPTY
	joining = stored.KafkaGroup_PHASE_JOINING
	syncing = stored.KafkaGroup_PHASE_SYNCING
	stable  = stored.KafkaGroup_PHASE_STABLE
)

// An empty group's first rebalance waits until no new member has come for gatherPause, and for gatherLimit at most.
// Members that start together then share one rebalance.
const (
	gatherPause = 500 * time.Millisecond
	gatherLimit = 3 * time.Second
)

// Classic is a group's members under Kafka's classic protocol.
type Classic struct {
	roster
	offered map[string]int       // how many members offer each assignment protocol
	invited map[string]time.Time // the ids that were given out and have yet to join, and when they expire
	joined  int                  // how many members have a join waiting
	// phaseEnd is the deadline for members to join or, after that, to sync. It is zero if there is none.
	phaseEnd time.Time
	// While the first members gather, joining lasts until gatherEnd, which moves up to gatherMax.
	gatherEnd, gatherMax time.Time
}

// NewClassic returns a group with no members.
func NewClassic(header *stored.KafkaGroup, budget *Budget) *Classic {
	return &Classic{roster: newRoster(header, budget), offered: map[string]int{}, invited: map[string]time.Time{}}
}

// Load implements Membership.
func (c *Classic) Load(id string, state *stored.KafkaMember) { c.countOffers(c.add(id, state), +1) }

// Resume implements Membership.
func (c *Classic) Resume(now time.Time) {
	for _, m := range c.members {
		c.heardFrom(now, m)
	}
	if phase := c.header.Phase; phase == joining || phase == syncing {
		c.startPhaseTimer(now)
	}
}

func (c *Classic) countOffers(m *Member, change int) {
	for _, p := range m.Protocols {
		c.offered[p.Name] += change
		if c.offered[p.Name] == 0 {
			delete(c.offered, p.Name)
		}
	}
}

func (c *Classic) setPhase(phase stored.KafkaGroup_Phase) {
	c.header.Phase = phase
	c.output.HeaderChanged = true
}

// startPhaseTimer gives the members the longest of their rebalance timeouts.
func (c *Classic) startPhaseTimer(now time.Time) {
	var longest time.Duration
	for _, m := range c.members {
		longest = max(longest, m.rebalanceTimeout())
	}
	c.phaseEnd = now.Add(longest)
	c.wakeAt(c.phaseEnd)
}

// answerJoin ends a member's waiting join, if it has one.
func (c *Classic) answerJoin(m *Member, response kmsg.Response, err error) {
	if m.join != 0 {
		c.output.Answers = append(c.output.Answers, Answer{m.join, response, err})
		m.join = 0
		c.joined--
	}
}

// answerSync ends a member's waiting sync, if it has one. Its session runs again from now.
func (c *Classic) answerSync(now time.Time, m *Member, err error) {
	if m.sync == 0 {
		return
	}
	answer := Answer{Ticket: m.sync, Err: err}
	if err == nil {
		answer.Response = &kmsg.SyncGroupResponse{
			ProtocolType: new(c.header.ProtocolType), Protocol: new(c.header.ProtocolName), MemberAssignment: m.Assignment,
		}
	}
	c.output.Answers = append(c.output.Answers, answer)
	m.sync = 0
	c.heardFrom(now, m)
}

// remove takes a member out, and ends its waiting request with cause. The caller sees to the rebalance.
func (c *Classic) remove(now time.Time, m *Member, cause error) {
	c.answerJoin(m, nil, cause)
	c.answerSync(now, m, cause)
	c.countOffers(m, -1)
	c.drop(m)
}

// rebalance has every member join again, and ends the joining if they all have.
func (c *Classic) rebalance(now time.Time) {
	if c.header.Phase != joining {
		for _, m := range c.members {
			c.answerSync(now, m, kerr.RebalanceInProgress)
		}
		c.setPhase(joining)
		c.startPhaseTimer(now)
	}
	gathering := len(c.members) > 0 && now.Before(c.gatherEnd)
	if c.joined == len(c.members) && !gathering {
		c.endJoining(now)
	}
}

// current returns the member that a request names, if the request is of this generation.
func (c *Classic) current(id string, instanceID *string, generation int32) (*Member, error) {
	m, err := c.find(id, instanceID)
	if err == nil && generation != c.header.Epoch {
		return nil, kerr.IllegalGeneration
	}
	return m, err
}

// Heartbeat keeps a member's session open. Its error tells the member when to join again.
func (c *Classic) Heartbeat(now time.Time, req *kmsg.HeartbeatRequest) error {
	m, err := c.current(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return err
	}
	c.heardFrom(now, m)
	if c.header.Phase == joining {
		return kerr.RebalanceInProgress
	}
	return nil
}

// CheckCommit implements Membership. A member may commit while the group is joining, since it has yet to give up its
// partitions.
func (c *Classic) CheckCommit(now time.Time, req *kmsg.OffsetCommitRequest, _ iter.Seq[Partition]) error {
	if req.Generation < 0 && len(c.members) == 0 {
		return nil
	}
	m, err := c.current(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return err
	}
	if c.header.Phase == syncing {
		return kerr.RebalanceInProgress
	}
	c.heardFrom(now, m)
	return nil
}

// Leave implements Membership.
func (c *Classic) Leave(now time.Time, leaving []kmsg.LeaveGroupRequestMember) []int16 {
	before := len(c.members)
	codes := c.leave(leaving, func(m *Member) { c.remove(now, m, kerr.UnknownMemberID) })
	for i, named := range leaving {
		if _, invited := c.invited[named.MemberID]; invited {
			c.uninvite(named.MemberID)
			codes[i] = 0
		}
	}
	if len(c.members) < before {
		c.rebalance(now)
	}
	return codes
}

// Tick implements Membership.
func (c *Classic) Tick(now time.Time) {
	if !c.takeDue(now) {
		return
	}
	for id, expires := range c.invited {
		if c.passed(now, expires) {
			c.uninvite(id)
		}
	}
	before := len(c.members)
	overdue := c.passed(now, c.phaseEnd)
	for _, m := range c.members {
		waiting := m.join != 0 || m.sync != 0 // It cannot send heartbeats meanwhile.
		if !waiting && (c.passed(now, m.expires) || overdue && c.missedPhase(m)) {
			c.remove(now, m, kerr.UnknownMemberID)
		}
	}
	if overdue {
		c.phaseEnd = time.Time{}
	}
	gathered := c.passed(now, c.gatherEnd)
	switch {
	case overdue && c.header.Phase == joining:
		c.endJoining(now)
	case gathered:
		c.gatherEnd = time.Time{}
		c.rebalance(now)
	case len(c.members) < before:
		c.rebalance(now)
	}
}

// missedPhase reports whether a member with no waiting request is removed at the phase's deadline. A static member that
// has not joined stays until its session ends, since it may only be restarting.
func (c *Classic) missedPhase(m *Member) bool {
	if c.header.Phase == joining {
		return m.InstanceId == ""
	}
	return !m.synced
}
