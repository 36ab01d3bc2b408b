package coordinate

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
)

const maxTopics = 1_000 // that one call may name

// A Member is a session's line to the coordinator.
type Member struct {
	Session consumergroup.Session
	Group   string

	coordinator *Coordinator
	reign       *reign
}

// Join connects a member that takes these topics, filling in the command's
// Session, Topics and ProducerID. Its news goes to hear, in order, under a lock:
// hear must neither block nor call the coordinator.
func (c *Coordinator) Join(
	ctx context.Context, join consumergroup.Join, topics []*arusv1.Binding, hear func(consumergroup.News),
) (*Member, error) {
	r, err := c.current()
	if err != nil {
		return nil, err
	}
	if join.Topics, err = c.resolve(ctx, r, join.Group, topics); err != nil {
		return nil, err
	}
	if err := c.checkResume(ctx, r, join); err != nil {
		return nil, err
	}
	c.mu.Lock()
	c.lastSession++
	join.Session, join.ProducerID = c.lastSession, newProducerID()
	r.sessions[join.Session] = hear
	c.mu.Unlock()

	m := &Member{Session: join.Session, Group: join.Group, coordinator: c, reign: r}
	if err := c.run(r, join); err != nil {
		m.Disconnect()
		return nil, err
	}
	return m, nil
}

// checkResume fails if a member claims to have received records that do not
// exist yet. It could commit them, and the group would skip them when they came.
func (c *Coordinator) checkResume(ctx context.Context, r *reign, join consumergroup.Join) error {
	if len(join.Resume) == 0 {
		return nil
	}
	c.mu.Lock()
	view, _ := r.machine.View(join.Group) // With no group, there is nothing to resume.
	c.mu.Unlock()
	for _, p := range view.Partitions {
		offset, resumed := join.Resume[consumergroup.Epoch(p.Epoch)]
		if !resumed || p.Owner != join.Member || offset <= p.CommittedOffset {
			continue
		}
		at := &arusv1.Position{At: &arusv1.Position_Offset{Offset: offset}}
		_, bounds, err := c.node.Seek(ctx, &arusv1.Topic{Name: p.Topic, Id: p.TopicID}, p.Partition, at)
		// Retention may have passed the offset, and a damaged partition must not keep the member from the others.
		if errors.Is(err, errs.OffsetOutOfRange) && offset > bounds.End {
			return err
		}
	}
	return nil
}

// Do carries out a command. done must not block. It is called once the command
// is durable, and after any news that it caused.
func (m *Member) Do(command consumergroup.Command, done func(error)) {
	m.coordinator.submit(m.reign, command, done)
}

// Disconnect ends the session. Unless the member has left, its partitions wait for it.
func (m *Member) Disconnect() {
	c := m.coordinator
	c.mu.Lock()
	delete(m.reign.sessions, m.Session)
	c.mu.Unlock()
	// This writes nothing, so it goes ahead on a full disk too.
	c.decide(m.reign, stepping(consumergroup.Disconnect{Session: m.Session}), func(error) {})
}

func newProducerID() uint64 { return 1 + rand.Uint64N(math.MaxUint64) }

// resolve looks up topics, and the offsets where the group would start in those that are new to it.
func (c *Coordinator) resolve(ctx context.Context, r *reign, group string, wanted []*arusv1.Binding) ([]consumergroup.Binding, error) {
	if err := names.CheckGroup(group); err != nil {
		return nil, err
	}
	if len(wanted) > maxTopics {
		return nil, errs.LimitExceeded.New("a group reads at most %d topics, not %d", maxTopics, len(wanted))
	}
	var bindings []consumergroup.Binding
	for _, w := range wanted {
		if slices.ContainsFunc(bindings, func(b consumergroup.Binding) bool { return b.Topic == w.GetTopic() }) {
			continue
		}
		topic, err := c.node.Catalog.Topic(w.GetTopic(), "")
		if err != nil {
			return nil, err
		}
		binding := consumergroup.Binding{Topic: topic.GetName(), TopicID: topic.GetId()}
		c.mu.Lock()
		bound := r.machine.Reads(group, topic.GetId())
		c.mu.Unlock()
		if !bound {
			if binding.Start, err = c.starts(ctx, topic, w.GetStart()); err != nil {
				return nil, err
			}
		}
		bindings = append(bindings, binding)
	}
	return bindings, nil
}

func (c *Coordinator) starts(ctx context.Context, topic *arusv1.Topic, at *arusv1.Position) ([]int64, error) {
	earliest := at.GetAt() == nil || at.GetEdge() == arusv1.Edge_EDGE_EARLIEST
	offsets := make([]int64, topic.GetConfig().GetPartitions())
	for i := range offsets {
		offset, _, err := c.node.Seek(ctx, topic, int32(i), at)
		// A damaged partition must not keep a group from the others. Nothing in it is before offset 0.
		if err != nil && (!earliest || !errors.Is(err, errs.StorageFailed)) {
			return nil, err
		}
		offsets[i] = offset
	}
	return offsets, nil
}
