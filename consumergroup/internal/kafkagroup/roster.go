package kafkagroup

import (
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

// A Member is a member of any protocol. The fields outside the stored message do not outlive a coordinator.
type Member struct {
	*stored.KafkaMember
	ID   string
	Gone bool

	expires time.Time // unless it is heard from
	bytes   int       // that it counts for in the budget

	// In the classic protocol.
	join, sync Ticket // its request that is waiting
	synced     bool   // it has asked for its assignment in this generation

	// In the consumer protocol.
	assigned, revoking, target partitionSet
	releaseBy                  time.Time // the deadline for revoking

	// In the share protocol: a hash of the assignment that it was last sent, or 0.
	told uint64
}

func (m *Member) sessionTimeout() time.Duration {
	return time.Duration(m.SessionTimeoutMs) * time.Millisecond
}

func (m *Member) rebalanceTimeout() time.Duration {
	return time.Duration(m.RebalanceTimeoutMs) * time.Millisecond
}

func (m *Member) subscribes(topic string) bool {
	_, found := slices.BinarySearch(m.Topics, topic)
	return found
}

// A roster is what the protocols have in common: the members, their sessions, and the output.
type roster struct {
	header    *stored.KafkaGroup
	members   map[string]*Member
	instances map[string]*Member // the static members, by instance id
	bytes     int
	budget    *Budget
	// due is no later than any deadline, so that most ticks need not look at the members. It is zero if there is none.
	due    time.Time
	output Output
}

func newRoster(header *stored.KafkaGroup, budget *Budget) roster {
	return roster{header: header, members: map[string]*Member{}, instances: map[string]*Member{}, budget: budget}
}

// Header implements Membership.
func (r *roster) Header() *stored.KafkaGroup { return r.header }

// Size implements Membership.
func (r *roster) Size() int { return len(r.members) }

// Members implements Membership.
func (r *roster) Members() []*Member {
	return slices.SortedFunc(maps.Values(r.members), func(a, b *Member) int { return strings.Compare(a.ID, b.ID) })
}

// Subscribes implements Membership.
func (r *roster) Subscribes(topic string) bool {
	for _, m := range r.members {
		if m.subscribes(topic) {
			return true
		}
	}
	return false
}

// TakeOutput implements Membership.
func (r *roster) TakeOutput() Output {
	output := r.output
	r.output = Output{}
	return output
}

func (r *roster) add(id string, state *stored.KafkaMember) *Member {
	m := &Member{KafkaMember: state, ID: id}
	r.members[id] = m
	if m.InstanceId != "" {
		r.instances[m.InstanceId] = m
	}
	r.charge(m)
	return m
}

func (r *roster) drop(m *Member) {
	delete(r.members, m.ID)
	delete(r.instances, m.InstanceId)
	m.Gone = true
	r.save(m)
}

func (r *roster) save(m *Member) {
	r.charge(m)
	r.output.Changed = append(r.output.Changed, m)
}

// charge brings the budget up to date with a member's size.
func (r *roster) charge(m *Member) {
	size := 0
	if !m.Gone {
		size = sizeOf(m.ID, m.KafkaMember)
	}
	r.count(size - m.bytes)
	m.bytes = size
}

func (r *roster) count(bytes int) {
	r.bytes += bytes
	r.budget.used += bytes
}

// Close implements Membership.
func (r *roster) Close() { r.count(-r.bytes) }

func sizeOf(id string, state *stored.KafkaMember) int {
	const overhead = 512 // a Member, and its places in maps
	return overhead + len(id) + proto.Size(state)
}

// checkRoom fails unless the members may grow by some bytes.
func (r *roster) checkRoom(growth int) error {
	switch {
	case growth <= 0:
		return nil
	case r.bytes+growth > maxGroupBytes:
		return errs.LimitExceeded.New("the metadata and assignments of a group's members may have %d MiB in all", maxGroupBytes>>20)
	case r.budget.used+growth > maxTotalBytes:
		return errs.LimitExceeded.New("the metadata and assignments of all groups' members may have %d MiB in all", maxTotalBytes>>20)
	}
	return nil
}

var errTooManyMembers = errs.LimitExceeded.New("the group has %d members, which is the limit", maxMembers)

// find returns the member that a request names. If it gives an instance id, the member must be that instance's latest.
func (r *roster) find(id string, instanceID *string) (*Member, error) {
	m := r.members[id]
	if instance := orEmpty(instanceID); instance != "" {
		m = r.instances[instance]
	}
	switch {
	case m == nil:
		return nil, kerr.UnknownMemberID
	case m.ID != id:
		return nil, kerr.FencedInstanceID
	}
	return m, nil
}

// leave calls remove for each member that is named, and returns Kafka's error code for each.
func (r *roster) leave(leaving []kmsg.LeaveGroupRequestMember, remove func(*Member)) []int16 {
	codes := make([]int16, len(leaving))
	for i, named := range leaving {
		static := r.instances[orEmpty(named.InstanceID)]
		if static != nil && named.MemberID == "" { // An operator knows only the instance id.
			named.MemberID = static.ID
		}
		m, err := r.find(named.MemberID, named.InstanceID)
		switch {
		case err == nil:
			remove(m)
		case static != nil:
			codes[i] = kerr.FencedInstanceID.Code
		default:
			codes[i] = kerr.UnknownMemberID.Code
		}
	}
	return codes
}

// heardFrom gives a member a full session timeout.
func (r *roster) heardFrom(now time.Time, m *Member) {
	m.expires = now.Add(m.sessionTimeout())
	r.wakeAt(m.expires)
}

// wakeAt has the first tick from a time on look at the deadlines.
func (r *roster) wakeAt(deadline time.Time) {
	if r.due.IsZero() || deadline.Before(r.due) {
		r.due = deadline
	}
}

// takeDue reports whether some deadline may have passed. The caller must then give each deadline to passed.
func (r *roster) takeDue(now time.Time) bool {
	if r.due.IsZero() || now.Before(r.due) {
		return false
	}
	r.due = time.Time{}
	return true
}

// passed reports whether a deadline has passed, and otherwise has a later tick look again. The zero time never passes.
func (r *roster) passed(now, deadline time.Time) bool {
	if deadline.IsZero() {
		return false
	}
	if now.Before(deadline) {
		r.wakeAt(deadline)
		return false
	}
	return true
}

func (r *roster) nextEpoch() {
	r.header.Epoch++
	r.output.HeaderChanged = true
}

// checkNames fails unless each name that a client chose can be stored.
func checkNames(names ...string) error {
	for _, name := range names {
		if len(name) > maxNameBytes || !utf8.ValidString(name) {
			return errs.InvalidRequest.New("%.32q is not valid UTF-8 of at most %d bytes", name, maxNameBytes)
		}
	}
	return nil
}

func orEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

func orNull(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
