package kafkagroup

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

// The bounds on a join.
const (
	minSessionTimeout = 100 * time.Millisecond
	maxSessionTimeout = 30 * time.Minute
	maxProtocols      = 32
	maxMemberBytes    = 1 << 20 // with the metadata of all its protocols
)

// invitationBytes is what an id that was given out counts for in the budget. No member counts for less.
const invitationBytes = 512

// The versions of JoinGroup that change its meaning.
const (
	// From here on a new member is first only given its id, so that a join which is sent twice makes one member.
	joinVersionWithInvitation = 4
	// From here on a leader can be told to keep the assignment that the group has.
	joinVersionWithSkip = 9
)

// A Join is a JoinGroup request.
type Join struct {
	*kmsg.JoinGroupRequest
	Ticket Ticket
	Client Client
	// Topics are those of SubscribedTopics.
	Topics []string
	// Nonce is random. It ends the id of a new member.
	Nonce string
}

// state returns the member that the request describes, with no assignment.
func (j Join) state() *stored.KafkaMember {
	state := &stored.KafkaMember{
		InstanceId: orEmpty(j.InstanceID), ClientId: j.Client.ID, ClientHost: j.Client.Host, Topics: j.Topics,
		SessionTimeoutMs: j.SessionTimeoutMillis, RebalanceTimeoutMs: j.RebalanceTimeoutMillis,
	}
	if state.RebalanceTimeoutMs < 0 { // Version 0 has none.
		state.RebalanceTimeoutMs = state.SessionTimeoutMs
	}
	for _, p := range j.Protocols {
		if findProtocol(state, p.Name) == nil {
			state.Protocols = append(state.Protocols, &stored.KafkaProtocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)})
		}
	}
	return state
}

func findProtocol(m *stored.KafkaMember, name string) *stored.KafkaProtocol {
	for _, p := range m.Protocols {
		if p.Name == name {
			return p
		}
	}
	return nil
}

func (j Join) check() error {
	session := time.Duration(j.SessionTimeoutMillis) * time.Millisecond
	switch {
	case session < minSessionTimeout || session > maxSessionTimeout:
		return kerr.InvalidSessionTimeout
	case j.ProtocolType == "" || len(j.Protocols) == 0:
		return kerr.InconsistentGroupProtocol
	case len(j.Protocols) > maxProtocols:
		return errs.InvalidRequest.New("a member offers at most %d protocols, not %d", maxProtocols, len(j.Protocols))
	}
	names := []string{j.ProtocolType, orEmpty(j.InstanceID)}
	for _, p := range j.Protocols {
		names = append(names, p.Name)
	}
	return checkNames(names...)
}

// CheckJoin fails unless Join may be called.
func (c *Classic) CheckJoin(j Join) error {
	if err := j.check(); err != nil {
		return err
	}
	offeredByAll := func(p kmsg.JoinGroupRequestProtocol) bool { return c.offered[p.Name] == len(c.members) }
	if len(c.members) > 0 && (j.ProtocolType != c.header.ProtocolType || !slices.ContainsFunc(j.Protocols, offeredByAll)) {
		return kerr.InconsistentGroupProtocol
	}
	old, err := c.predecessor(j)
	if err != nil {
		return err
	}
	size := sizeOf(j.MemberID, j.state())
	switch {
	case size > maxMemberBytes:
		return errs.InvalidRequest.New("a member's metadata may have %d bytes, not %d", maxMemberBytes, size)
	case old != nil:
		return c.checkRoom(size + len(old.Assignment) - old.bytes)
	case j.MemberID == "" && len(c.members)+len(c.invited) >= maxMembers:
		return errTooManyMembers
	}
	return c.checkRoom(size)
}

// predecessor returns the member that a join updates or replaces, or nil if it adds one.
func (c *Classic) predecessor(j Join) (*Member, error) {
	if j.MemberID == "" {
		return c.instances[orEmpty(j.InstanceID)], nil
	}
	if _, invited := c.invited[j.MemberID]; invited && orEmpty(j.InstanceID) == "" {
		return nil, nil
	}
	return c.find(j.MemberID, j.InstanceID)
}

// Join adds or updates a member. The answer to its ticket comes at once, or when the group's joining ends.
func (c *Classic) Join(now time.Time, j Join) {
	old, _ := c.predecessor(j) // CheckJoin has passed.
	state := j.state()
	id := cmp.Or(j.MemberID, cmp.Or(state.InstanceId, j.Client.ID)+"-"+j.Nonce)
	switch {
	case j.MemberID == "" && state.InstanceId == "" && j.Version >= joinVersionWithInvitation:
		c.invite(now, j, id)
	case old == nil:
		c.admit(now, j, id, state)
	case j.MemberID == "":
		c.replace(now, j, old, id, state)
	default:
		c.rejoin(now, j, old, state)
	}
}

func (c *Classic) invite(now time.Time, j Join, id string) {
	c.invited[id] = now.Add(time.Duration(j.SessionTimeoutMillis) * time.Millisecond)
	c.wakeAt(c.invited[id])
	c.count(invitationBytes)
	response := &kmsg.JoinGroupResponse{ErrorCode: kerr.MemberIDRequired.Code, Generation: -1, MemberID: id}
	c.output.Answers = append(c.output.Answers, Answer{Ticket: j.Ticket, Response: response})
}

// uninvite forgets an id that was given out, if it is one.
func (c *Classic) uninvite(id string) {
	if _, invited := c.invited[id]; invited {
		delete(c.invited, id)
		c.count(-invitationBytes)
	}
}

// admit adds a new member, which starts a rebalance.
func (c *Classic) admit(now time.Time, j Join, id string, state *stored.KafkaMember) {
	c.uninvite(id)
	m := c.addJoining(j.Ticket, id, state)
	if c.header.Phase == empty {
		c.header.ProtocolType = j.ProtocolType
		c.gatherMax = now.Add(min(gatherLimit, m.rebalanceTimeout()))
	}
	if now.Before(c.gatherMax) {
		c.gatherEnd = now.Add(min(gatherPause, c.gatherMax.Sub(now)))
		c.wakeAt(c.gatherEnd)
	}
	c.rebalance(now)
}

func (c *Classic) addJoining(ticket Ticket, id string, state *stored.KafkaMember) *Member {
	m := c.add(id, state)
	c.countOffers(m, +1)
	c.save(m)
	m.join = ticket
	c.joined++
	return m
}

// replace gives a static member that has restarted a new id, which fences the old one. If it asks for nothing new, it
// gets its assignment back with no rebalance.
func (c *Classic) replace(now time.Time, j Join, old *Member, id string, state *stored.KafkaMember) {
	c.remove(now, old, kerr.FencedInstanceID)
	state.Assignment = old.Assignment
	m := c.addJoining(j.Ticket, id, state)
	leads := c.header.Leader == old.ID
	if leads {
		c.header.Leader = id
		c.output.HeaderChanged = true
	}
	if c.header.Phase != stable || c.chooseProtocol() != c.header.ProtocolName || !slices.Equal(old.Topics, m.Topics) {
		c.rebalance(now)
		return
	}
	response := c.joinResponse(m)
	switch {
	case leads && j.Version >= joinVersionWithSkip:
		response.SkipAssignment = true
	case leads: // It must not take itself for the leader, since an assignment that it made would be ignored.
		response.LeaderID, response.Members = old.ID, nil
	}
	m.synced = true
	c.answerJoin(m, response, nil)
	c.heardFrom(now, m)
}

// rejoin serves a member of the group. Unless the group is joining, a member that has not changed gets the current
// generation again: it may have missed the answer. The leader of a stable group joins only to start a rebalance.
func (c *Classic) rejoin(now time.Time, j Join, m *Member, state *stored.KafkaMember) {
	changed := !slices.EqualFunc(m.Protocols, state.Protocols, func(a, b *stored.KafkaProtocol) bool { return proto.Equal(a, b) })
	state.InstanceId, state.Assignment = m.InstanceId, m.Assignment
	if !proto.Equal(m.KafkaMember, state) {
		c.countOffers(m, -1)
		m.KafkaMember = state
		c.countOffers(m, +1)
		c.save(m)
	}
	// Nobody waits for an earlier request of its own any more.
	c.answerJoin(m, nil, kerr.RebalanceInProgress)
	c.answerSync(now, m, kerr.RebalanceInProgress)
	m.join = j.Ticket
	c.joined++
	phase := c.header.Phase
	if phase == joining || changed || phase == stable && m.ID == c.header.Leader {
		c.rebalance(now)
		return
	}
	c.answerJoin(m, c.joinResponse(m), nil)
	c.heardFrom(now, m)
}

// endJoining begins the next generation, and answers the members that have joined.
func (c *Classic) endJoining(now time.Time) {
	c.gatherEnd, c.gatherMax, c.phaseEnd = time.Time{}, time.Time{}, time.Time{}
	if len(c.members) == 0 {
		c.nextEpoch()
		c.header.ProtocolName, c.header.Leader = "", ""
		c.setPhase(empty)
		return
	}
	c.startPhaseTimer(now)
	if c.joined == 0 { // Only static members are left, and none is there to lead.
		return
	}
	members := c.Members()
	if leader := c.members[c.header.Leader]; leader == nil || leader.join == 0 {
		c.header.Leader = members[slices.IndexFunc(members, func(m *Member) bool { return m.join != 0 })].ID
	}
	c.nextEpoch()
	c.header.ProtocolName = c.chooseProtocol()
	c.setPhase(syncing)
	for _, m := range members {
		m.synced = m.join == 0 // A static member that is away is not expected to.
		if m.join != 0 {
			c.answerJoin(m, c.joinResponse(m), nil)
			c.heardFrom(now, m)
		}
	}
}

// chooseProtocol returns the assignment protocol that most members prefer, of those that all offer.
func (c *Classic) chooseProtocol() string {
	votes := map[string]int{}
	for _, m := range c.members {
		preferred := slices.IndexFunc(m.Protocols, func(p *stored.KafkaProtocol) bool { return c.offered[p.Name] == len(c.members) })
		votes[m.Protocols[preferred].Name]++ // CheckJoin keeps one protocol common to all.
	}
	return winner(votes)
}

// winner returns the name with most votes. A tie goes to the first in order.
func winner(votes map[string]int) (best string) {
	most := 0
	for name, count := range votes {
		if count > most || count == most && name < best {
			best, most = name, count
		}
	}
	return best
}

// joinResponse describes the generation to a member. Only the leader learns of the others.
func (c *Classic) joinResponse(m *Member) *kmsg.JoinGroupResponse {
	h := c.header
	response := &kmsg.JoinGroupResponse{
		Generation: h.Epoch, ProtocolType: new(h.ProtocolType), Protocol: new(h.ProtocolName), LeaderID: h.Leader, MemberID: m.ID,
	}
	if m.ID != h.Leader {
		return response
	}
	for _, other := range c.Members() {
		response.Members = append(response.Members, kmsg.JoinGroupResponseMember{
			MemberID: other.ID, InstanceID: orNull(other.InstanceId),
			ProtocolMetadata: findProtocol(other.KafkaMember, h.ProtocolName).GetMetadata(),
		})
	}
	return response
}
