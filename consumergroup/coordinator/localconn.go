package coordinator

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/replication/peerpb"
)

// resumeCheckTimeout is how long partitions that have no leader may hold up a join.
const resumeCheckTimeout = 2 * time.Second

// A localConn is a MemberConn to the coordinator on this broker.
type localConn struct {
	leadership *leadership
	group      string
	session    consumergroup.Session
}

func (c *Coordinator) joinLocal(ctx context.Context, req *peerpb.Join, onEvent func(consumergroup.Event)) (MemberConn, error) {
	lead, err := c.current()
	if err != nil {
		return nil, err
	}
	join := consumergroup.Join{
		Group: req.GetGroup(), Member: req.GetMember(), Mode: req.GetMode(), ProducerID: newProducerID(), Resume: map[consumergroup.Epoch]int64{},
		SessionTimeout: time.Duration(req.GetSessionTimeoutNs()), ReleaseTimeout: time.Duration(req.GetReleaseTimeoutNs()),
		Prefetch: int(req.GetPrefetch()), Concurrency: int(req.GetConcurrency()), WindowBytes: req.GetWindowBytes(), Holding: req.GetHolding(),
		AttemptTime: req.GetAttemptTimeUs(), Rejoin: req.GetRejoin() || len(req.GetResume()) > 0 || req.GetHolding() != nil,
		ShareMember: req.GetShareMember(),
	}
	if join.ShareMember != "" { // A share session must not be waited for longer than its consumer.
		join.SessionTimeout = min(join.SessionTimeout, c.KafkaSessionTimeout)
	}
	for epoch, offset := range req.GetResume() {
		join.Resume[consumergroup.Epoch(epoch)] = offset
	}
	if err := c.resolveTopics(ctx, lead, req, &join); err != nil {
		return nil, err
	}
	if join.Starts, err = c.bindings.resolveStarts(ctx, lead, req, join.Rejoin); err != nil {
		return nil, err
	}
	if err := c.checkResume(ctx, lead, join); err != nil {
		return nil, err
	}
	c.mu.Lock()
	c.lastSession++
	join.Session, lead.sessions[c.lastSession] = c.lastSession, onEvent
	c.mu.Unlock()

	m := &localConn{leadership: lead, group: join.Group, session: join.Session}
	if err := lead.run(join); err != nil {
		m.Disconnect(0)
		if errors.Is(err, errs.OutcomeUnknown) { // Joining again is harmless.
			return nil, errNoCoordinator
		}
		return nil, err
	}
	return m, nil
}

// resolveTopics divides the topics that a member names into those that its join may bind, and those that it subscribed
// to before. The join must not bind a topic of the second kind. If an operator has unbound that topic, binding it again
// would undo that, and replay the topic with no filter.
func (c *Coordinator) resolveTopics(ctx context.Context, lead *leadership, req *peerpb.Join, join *consumergroup.Join) (err error) {
	if len(req.GetTopics()) > maxBindings {
		return errs.LimitExceeded.New("a member takes at most %d topics, not %d", maxBindings, len(req.GetTopics()))
	}
	c.mu.Lock()
	taken := lead.machine.TopicsOf(join.Group, join.Member)
	c.mu.Unlock()
	var wanted []*arusv1.Binding
	for _, topic := range req.GetTopics() {
		if err := names.CheckTopic(topic); err != nil {
			return err
		}
		switch {
		case !join.Rejoin && !slices.Contains(taken, topic):
			wanted = append(wanted, &arusv1.Binding{Topic: topic, Start: req.GetStart()})
		case !slices.Contains(join.KeptTopics, topic):
			join.KeptTopics = append(join.KeptTopics, topic)
		}
	}
	join.Topics, err = c.bindings.resolve(ctx, lead, join.Group, wanted)
	for i := range join.Topics { // A join adds no filters: the member reads through its group's bindings.
		join.Topics[i].Filters = nil
	}
	return err
}

// checkResume fails if a member claims to have received records that do not exist yet. Otherwise the member could
// commit those offsets, and the group would skip the records that are later written there.
func (c *Coordinator) checkResume(ctx context.Context, lead *leadership, join consumergroup.Join) error {
	if len(join.Resume) == 0 {
		return nil
	}
	c.mu.Lock()
	view, _ := lead.machine.View(join.Group, lead.now()) // With no group, there is nothing to resume.
	c.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, resumeCheckTimeout)
	defer cancel()
	return cluster.ForEach(ctx, len(view.Partitions), func(ctx context.Context, i int) error {
		p := view.Partitions[i]
		offset, resumed := join.Resume[consumergroup.Epoch(p.Epoch)]
		if !resumed || p.Owner != join.Member || offset <= p.CommittedOffset {
			return nil
		}
		at := &arusv1.Position{At: &arusv1.Position_Offset{Offset: offset}}
		_, bounds, err := c.node.Seek(ctx, &arusv1.Topic{Name: p.Topic, Id: p.TopicID}, p.Partition, at)
		// Ignore other errors. An offset that retention has removed is harmless, and a partition that is down must not
		// stop the member from reading the other partitions.
		if errors.Is(err, errs.OffsetOutOfRange) && offset > bounds.End {
			return err
		}
		return nil
	})
}

func (m *localConn) Do(command consumergroup.MemberCommand, done func(error)) {
	switch c := command.(type) {
	case consumergroup.FailEach:
		m.failEach(c, done)
	case consumergroup.Prepare:
		m.prepare(c, done)
	default:
		m.leadership.submit(command.From(m.session), done)
	}
}

func (m *localConn) Disconnect(time.Duration) {
	m.leadership.mu.Lock()
	delete(m.leadership.sessions, m.session)
	m.leadership.mu.Unlock()
	// Skip the check for disk space, because a Disconnect at most deletes a key.
	m.leadership.decide(m.leadership.stepping(consumergroup.Disconnect{Session: m.session}), func(error) {})
}

func newProducerID() uint64 { return 1 + rand.Uint64N(math.MaxUint64) }
