package consumergroup

import (
	"cmp"
	"errors"
	"slices"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// Join connects a session as a member. If the group does not exist and Topics is not empty, it creates the group. The
// session's first event is an Assigned in a stream group, and a Joined in a queue group.
type Join struct {
	Session Session
	Group   string
	Member  string
	Mode    arusv1.GroupMode
	// Rejoin means that the member has joined before, though the group may have forgotten it.
	Rejoin bool
	// The member subscribes to Topics and KeptTopics. Topics are bound if the group does not read them. KeptTopics are
	// those that the member subscribed to before, and their bindings are left as they are. If both are empty, the
	// member subscribes to every topic of the group.
	Topics         []Binding
	KeptTopics     []string
	SessionTimeout time.Duration
	// ReleaseTimeout is how long a stream member has to release a revoked partition. In a queue it is the lease.
	ReleaseTimeout time.Duration
	// Resume has, for each epoch of the member's last session, the offset up to which it received records.
	Resume map[Epoch]int64
	// AttemptTime orders the member's attempts to join, so that an earlier attempt that arrives late is refused. If it
	// is 0, there is no such check.
	AttemptTime int64
	// ProducerID is as in Create.
	ProducerID uint64
	// Starts are for the partitions that Kafka's clients have left with no committed offset. See Machine.Unstarted.
	Starts []Start

	// The rest is for a queue group, as in arus.v1.Join and arus.v1.Open.
	Prefetch, Concurrency int
	WindowBytes           int64
	Holding               *arusv1.Holding
	// ShareMember makes the member a share session of the share consumer with this id. See sharesessions.go.
	ShareMember string
}

func (c Join) run(s *step) error {
	if err := cmp.Or(names.CheckMember(c.Member), checkMode(c.Mode), c.checkQueueLimits()); err != nil {
		return err
	}
	g, err := s.groupToJoin(c)
	if err != nil {
		return err
	}
	m := g.members[c.Member]
	if m == nil {
		m = g.addMember(c.Member)
	}
	if len(c.Resume) > 0 {
		// The member is resuming, so its process did not crash, and still has the records that it was sent.
		m.clientLost = ClientLost{}
	}
	s.countLoss(m)
	// A session that is still open means that the member's last stream broke unnoticed.
	m.clientAtFault = m.clientAtFault || m.session != 0
	s.notify(m, Dismissed{errs.MemberReplaced.New("another stream joined group %q as member %q; give each its own id", g.name, m.id)})
	delete(s.sessions, m.session)
	delete(s.absent, m)
	m.session, s.sessions[c.Session] = c.Session, m

	if c.ShareMember != "" {
		c.ReleaseTimeout = g.shareConfigs().LockDuration()
	}
	m.Member = &stored.Member{
		SessionTimeoutMs: c.SessionTimeout.Milliseconds(), ReleaseTimeoutMs: c.ReleaseTimeout.Milliseconds(), AttemptTimeUs: c.AttemptTime,
		ShareMember: c.ShareMember,
	}
	m.Topics = slices.Clone(c.KeptTopics)
	for _, b := range c.Topics {
		m.Topics = append(m.Topics, b.Topic)
	}
	slices.Sort(m.Topics)
	s.save(m)
	if m.worker == nil {
		s.takeOverFromKafka(m, c.Starts)
		s.joinStream(m, c.Resume)
	} else {
		s.joinQueue(m, c)
	}
	s.warnIfUnbound(m)
	return nil
}

func (s *step) groupToJoin(c Join) (*group, error) {
	g, err := s.group(c.Group)
	if errors.Is(err, errs.GroupNotFound) && len(c.Topics) > 0 {
		return s.create(Create{Group: c.Group, Mode: c.Mode, Bindings: c.Topics, ProducerID: c.ProducerID, ByMember: true})
	}
	switch {
	case errors.Is(err, errs.GroupNotFound) && c.Rejoin:
		return nil, errs.GroupNotFound.New("group %q was deleted while member %q was disconnected; start a new consumer to make it again", c.Group, c.Member)
	case err != nil:
		return nil, err
	case g.hasKafkaMembers():
		return nil, g.checkNoKafkaMembers("which cannot share it with Arus's own clients")
	case c.Mode != arusv1.GroupMode_GROUP_MODE_UNSPECIFIED && c.Mode != g.Mode:
		return nil, errs.ModeMismatch.New("group %q is a %s group, and the member expects a %s group", g.name, modeNames[g.Mode], modeNames[c.Mode])
	case !c.Rejoin && len(c.Topics)+len(c.KeptTopics) == 0 && len(g.Bindings) == 0:
		return nil, errs.InvalidRequest.New("group %q is bound to no topic; name one", g.name)
	// An attempt also looks superseded if the client's clock has gone back. The refusals then end when that clock
	// catches up, or when the member times out.
	case c.superseded(g.members[c.Member]):
		return nil, errs.Unavailable.New("member %q has joined group %q since this attempt was made; try again", c.Member, g.name)
	case g.members[c.Member] == nil && len(g.members) >= maxMembers:
		return nil, errs.LimitExceeded.New("group %q has %d members, which is the limit", g.name, maxMembers)
	}
	for _, b := range c.Topics {
		if b.SkipsUnacked && g.releases() && g.binding(b.Topic) == nil {
			return nil, errs.InvalidRequest.New("starting group %q there could have topic %q drop its earlier records unread; "+
				"if that is meant, bind it with `arus group update`", g.name, b.Topic)
		}
	}
	for _, start := range c.Starts {
		if start.SkipsUnacked && g.releases() {
			return nil, errs.InvalidRequest.New("starting group %q there could have topic %q drop its earlier records unread; "+
				"if that is meant, move it with `arus group seek`", g.name, start.Topic)
		}
	}
	return g, s.update(g, Update{Bind: c.Topics})
}

// superseded reports whether the member has already joined with a later attempt. m may be nil.
func (c Join) superseded(m *member) bool {
	return m != nil && c.AttemptTime != 0 && c.AttemptTime < m.GetAttemptTimeUs()
}

// joinStream gives a stream member that has just connected the partitions that it owned, and schedules a rebalance for
// its share of the others.
func (s *step) joinStream(m *member, resume map[Epoch]int64) {
	var held Assigned
	var revoked []Event
	for p := range m.group.partitions {
		if p.Owner != m.id || p.deadLettering() {
			continue
		}
		offset, resumed := resume[Epoch(p.Epoch)]
		deadline, revoking := s.revoking[p]
		switch {
		case resumed:
			held = append(held, s.assignment(p, max(offset, p.Committed)))
			if revoking {
				revoked = append(revoked, Revoking{Epoch(p.Epoch), deadline.Sub(s.now)})
			}
		case revoking, !m.subscribes(p.binding.Topic) && !names.IsRetryTopic(p.binding.Topic):
			// The partition has to move, and the member is not working on it, so there is no release to wait for.
			s.clearOwner(p)
		default:
			held = append(held, s.beginEpoch(p, m))
		}
	}
	s.announce(m, held)
	s.rebalanceLater(m.group)
	for _, event := range revoked {
		s.notify(m, event)
	}
}

// Disconnect says that a session has ended. The member keeps its partitions or
// records for its session timeout.
type Disconnect struct{ Session Session }

func (c Disconnect) run(s *step) error {
	m := s.sessions[c.Session]
	switch {
	case m == nil:
	case m.worker != nil && m.worker.Held() == 0:
		s.remove(m)
	default:
		delete(s.sessions, c.Session)
		m.session, s.absent[m] = 0, s.now.Add(m.sessionTimeout())
		if m.worker != nil {
			m.worker.SetPrefetch(0)
		}
	}
	return nil
}

// ClientLost says that a session is about to end because its client has gone or fallen silent, and not because of any
// broker. A record that the member holds may be the cause.
type ClientLost struct {
	Session Session
	// Uncommitted is what a stream member held.
	Uncommitted []Uncommitted
	// Inconclusive means that the member might just have been waiting for more records before it committed, so the loss
	// uses none of a record's attempts.
	Inconclusive bool
}

func (c ClientLost) run(s *step) error {
	m, err := s.member(c.Session)
	if err == nil {
		m.clientAtFault, m.clientLost = true, c
	}
	return err
}

// Leave removes a member, and frees its partitions or records at once.
type Leave struct{ Session Session }

func (c Leave) run(s *step) error {
	m, err := s.member(c.Session)
	if err == nil {
		s.remove(m)
	}
	return err
}

func (s *step) member(session Session) (*member, error) {
	if m := s.sessions[session]; m != nil {
		return m, nil
	}
	return nil, errs.SessionNotFound.New("the member's session has ended; join again")
}

func (s *step) remove(m *member) {
	if m.worker != nil {
		s.returnRecords(m)
		m.worker.Remove()
	} else {
		s.countLoss(m)
		for p := range m.group.partitions {
			if p.Owner == m.id {
				s.clearOwner(p)
			}
		}
	}
	delete(m.group.members, m.id)
	delete(s.sessions, m.session)
	delete(s.absent, m)
	m.session, m.gone = 0, true
	s.save(m)
	s.rebalanceLater(m.group)
}

// Tick acts on the deadlines that have passed.
type Tick struct{}

func (Tick) run(s *step) error {
	for p, deadline := range s.revoking {
		if !s.now.Before(deadline) {
			s.reassign(p, errs.StaleEpoch.New("%s was not released within %v, and was taken", p.name(), p.owner().releaseTimeout()))
		}
	}
	for m, deadline := range s.absent {
		if !s.now.Before(deadline) {
			s.remove(m)
		}
	}
	for _, g := range s.groups {
		if g.queue != nil {
			s.tickQueue(g)
		}
		if g.kafka != nil {
			s.tickKafka(g)
		}
		if g.share != nil {
			g.share.Tick(s.now)
			s.addOutput(g, g.share.TakeOutput())
		}
	}
	return nil
}
