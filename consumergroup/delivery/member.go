package delivery

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"regexp"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/consumergroup/coordinator"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/replication/peerpb"
)

const (
	minTimeout             = 100 * time.Millisecond
	defaultSessionTimeout  = 10 * time.Second
	maxSessionTimeout      = time.Hour
	defaultProgressTimeout = 5 * time.Minute
	maxProgressTimeout     = 24 * time.Hour
)

// Member ids that a broker generates have a recognisable form. A client that joins with such an id must have joined
// before.
const (
	generatedIDPrefix = "auto-"
	generatedIDLength = 16
)

var generatedID = regexp.MustCompile(fmt.Sprintf("^%s[a-z2-7]{%d}$", generatedIDPrefix, generatedIDLength))

// member is the part of a session that belongs to a group.
type member struct {
	session         *Session
	conn            coordinator.MemberConn
	group, id       string
	opened          *arusv1.Opened // completed by the coordinator's first event, which comes before the session runs
	sessionTimeout  time.Duration
	progressTimeout time.Duration
	heartbeats      bool // the client promised to send heartbeats
	releases        bool // it releases revoked partitions itself
	commitsEach     bool // it never waits for more records before it commits
	// recheck tells the watchdog that an epoch which is revoked or at a cut may have nothing left to commit.
	recheck chan struct{}

	// Guarded by the session's lock.
	lastHeard time.Time
	idleSince time.Time // since when the member has had uncommitted records without committing
}

// join makes the session a member of a group.
func (s *Session) join(join *arusv1.Join) error {
	m := &member{
		session:     s,
		group:       join.GetGroup(),
		id:          cmp.Or(join.GetMemberId(), generatedIDPrefix+strings.ToLower(rand.Text()[:generatedIDLength])),
		heartbeats:  join.GetHeartbeats(),
		releases:    join.GetReleases(),
		commitsEach: join.GetCommitsEach(),
		recheck:     make(chan struct{}, 1),
	}
	var sessionErr, progressErr error
	m.sessionTimeout, sessionErr = timeout("session", join.GetSessionTimeout(), defaultSessionTimeout, maxSessionTimeout)
	m.progressTimeout, progressErr = timeout("progress", join.GetProgressTimeout(), defaultProgressTimeout, maxProgressTimeout)
	if err := cmp.Or(sessionErr, progressErr); err != nil {
		return err
	}
	command := &peerpb.Join{
		Group: m.group, Member: m.id, Mode: join.GetMode(), Topics: join.GetTopics(), Start: join.GetStart(),
		SessionTimeoutNs: int64(m.sessionTimeout), ReleaseTimeoutNs: int64(m.progressTimeout), Resume: map[uint64]int64{},
		Prefetch: join.GetPrefetch(), Concurrency: join.GetConcurrency(), WindowBytes: s.cursors.window.size, Holding: join.GetHolding(),
		AttemptTimeUs: join.GetAttemptTimeUs(), Rejoin: join.GetRejoin() || generatedID.MatchString(join.GetMemberId()),
		ShareMember: s.caller.shareMember,
	}
	for _, c := range join.GetResume() {
		command.Resume[c.GetEpoch()] = c.GetOffset()
	}
	s.member = m
	m.opened = &arusv1.Opened{
		MemberId: m.id, Mode: arusv1.GroupMode_GROUP_MODE_STREAM,
		SessionTimeout: durationpb.New(m.sessionTimeout), ProgressTimeout: durationpb.New(m.progressTimeout),
	}
	s.queueOpened(m.opened)
	var err error
	m.conn, err = s.hub.groups.Join(s.ctx, command, m.onGroupEvent)
	s.mu.Lock()
	defer s.mu.Unlock()
	m.lastHeard = time.Now() // The client could send nothing while the join waited for a coordinator.
	return err
}

func timeout(name string, asked *durationpb.Duration, usual, most time.Duration) (time.Duration, error) {
	d := cmp.Or(asked.AsDuration(), usual)
	if d < minTimeout || d > most {
		return 0, errs.InvalidRequest.New("the %s timeout must be from %v to %v, not %v", name, minTimeout, most, d)
	}
	return d, nil
}

// onGroupEvent applies an event from the coordinator.
func (m *member) onGroupEvent(event consumergroup.Event) {
	s := m.session
	s.mu.Lock()
	defer s.mu.Unlock()
	switch event := event.(type) {
	case consumergroup.Assigned:
		s.begin(event)
	case consumergroup.Revoking:
		if c := s.cursors.byEpoch[event.Epoch]; c != nil && c.phase < revoked {
			c.phase = revoked
			s.outbox.put(&arusv1.Event{Kind: &arusv1.Event_Revoking{Revoking: &arusv1.Revoking{
				Epoch: uint64(c.epoch), Timeout: durationpb.New(event.Timeout),
			}}})
			m.wakeWatchdog()
		}
	case consumergroup.Unassigned:
		if c := s.cursors.byEpoch[event.Epoch]; c != nil {
			s.cursors.drop(c)
			s.outbox.put(&arusv1.Event{Kind: &arusv1.Event_Unassigned{Unassigned: &arusv1.Unassigned{
				Epoch: uint64(c.epoch), Error: errs.ToProto(event.Cause),
			}}})
		}
	case consumergroup.Committed:
		if c := s.cursors.byEpoch[event.Epoch]; c != nil {
			m.noteCommitted(c, event.Offset)
		}
	case consumergroup.Limited:
		if c := s.cursors.byEpoch[event.Epoch]; c != nil {
			s.cursors.setLimit(c, event.Limit)
			m.wakeWatchdog()
		}
	case consumergroup.Joined:
		s.becomeQueueMember(event)
	case consumergroup.Granted:
		s.queueMember.addGrant(event)
	case consumergroup.Gap:
		s.hub.logger.Warn("records were removed before a queue read them",
			"group", m.group, "topic", event.Topic, "partition", event.Partition, "start_offset", event.StartOffset, "end_offset", event.EndOffset)
		s.outbox.put(&arusv1.Event{Kind: &arusv1.Event_Gap{Gap: event.Gap}})
	case consumergroup.Stalled:
		s.queueMember.reportStall(event.Stalled)
	case consumergroup.Retired:
		s.queueMember.retired = true
	case consumergroup.Unbound:
		s.outbox.put(&arusv1.Event{Kind: &arusv1.Event_Unbound{Unbound: &arusv1.Unbound{Topic: event.Topic, Error: errs.ToProto(event.Cause)}}})
	case consumergroup.Dismissed:
		s.end(event.Cause)
	}
	s.endIfDrained()
}

// reportClientLost tells the coordinator that the member's client has gone, and which records it held. It sends nothing
// during a drain, because the drain might be why the client went. inconclusive means that the member might just have
// been waiting for more records before it committed, so its records are not to blame.
func (m *member) reportClientLost(inconclusive bool) {
	s := m.session
	command := consumergroup.ClientLost{Inconclusive: inconclusive}
	s.mu.Lock()
	for epoch, c := range s.cursors.byEpoch {
		if c.uncommitted() {
			command.Uncommitted = append(command.Uncommitted, consumergroup.Uncommitted{Epoch: epoch, First: c.first, End: c.delivered})
			command.Inconclusive = command.Inconclusive || c.paused
		}
	}
	clientAtFault := !s.cursors.draining && (s.queueMember != nil || len(command.Uncommitted) > 0)
	s.mu.Unlock()
	if clientAtFault {
		m.conn.Do(command, func(error) {})
	}
}

// commitAt commits an offset in c's epoch, and updates the cursor once that is durable.
func (m *member) commitAt(c *cursor, offset int64, done func(error)) {
	s := m.session
	m.conn.Do(consumergroup.Commit{Epoch: c.epoch, Offset: offset}, func(err error) {
		if err == nil {
			s.mu.Lock()
			m.noteCommitted(c, offset)
			s.mu.Unlock()
		}
		done(err)
	})
}

// noteCommitted updates a cursor after a commit has become durable. The lock is held.
func (m *member) noteCommitted(c *cursor, offset int64) {
	if offset <= c.committed {
		return
	}
	hadUncommitted := c.uncommitted()
	c.committed = offset
	if hadUncommitted {
		m.noteProgress(c)
	}
	if c.phase == revoked || c.atCut() {
		m.wakeWatchdog()
	}
}

// noteProgress records that the member has committed, failed or released a cursor's records. The lock is held.
func (m *member) noteProgress(c *cursor) {
	s := m.session
	m.idleSince = time.Time{}
	s.cursors.suspects.committed(c)
	s.cursors.wakeHeldBack()
}

// finishEpoch runs a command that ends c's epoch.
func (m *member) finishEpoch(c *cursor, command consumergroup.MemberCommand, done func(error)) {
	s := m.session
	m.conn.Do(command, func(err error) {
		if err == nil {
			s.mu.Lock()
			c.phase = max(c.phase, finished)
			m.noteProgress(c)
			s.mu.Unlock()
		}
		done(err)
	})
}

// sendOwnCommand sends the coordinator a command that did not come from the client. If that fails, the member holds
// records that its client does not know of. Only joining again frees those records, so the session ends.
func (m *member) sendOwnCommand(command consumergroup.MemberCommand) {
	m.conn.Do(command, func(err error) {
		if errs.Retryable(err) {
			m.session.end(errs.Unavailable.New("the member must join again: %v", err))
		}
	})
}
