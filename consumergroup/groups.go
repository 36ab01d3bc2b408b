package consumergroup

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// A Binding is a topic for a group to read, with its start already resolved.
type Binding struct {
	Topic   string
	TopicID string
	Start   []int64 // by partition; none if the group was found to read the topic already
}

// Create makes a group.
type Create struct {
	Group    string
	Mode     arusv1.GroupMode
	Config   *arusv1.GroupConfig // over the defaults
	Bindings []Binding
	// ProducerID is random and not 0.
	ProducerID uint64
}

func (c Create) run(s *step) error {
	_, err := s.create(c)
	return err
}

func (s *step) create(c Create) (*group, error) {
	if err := cmp.Or(names.CheckGroup(c.Group), s.checkRoomFor(c.Group), checkMode(c.Mode)); err != nil {
		return nil, err
	}
	g := newGroup(c.Group)
	g.Mode, g.ProducerId = arusv1.GroupMode_GROUP_MODE_STREAM, c.ProducerID
	g.Config = &arusv1.GroupConfig{MaxAttempts: new(int32(3)), Backoff: durationpb.New(time.Second)}
	if err := s.update(g, Update{Config: c.Config, Bind: c.Bindings}); err != nil {
		return nil, err
	}
	s.groups[strings.ToLower(g.name)] = g
	return g, nil
}

func (s *step) checkRoomFor(name string) error {
	switch other := s.groups[strings.ToLower(name)]; {
	case other == nil && len(s.groups) >= maxGroups:
		return errs.LimitExceeded.New("there are %d groups, which is the limit; delete one first", maxGroups)
	case other == nil:
		return nil
	case other.deleting():
		return errs.Unavailable.New("group %q is being deleted; try again", other.name)
	case other.name != name:
		return errs.GroupExists.New("group %q exists already, and names must differ by more than case", other.name)
	}
	return errs.GroupExists.New("group %q exists already", name)
}

func checkMode(mode arusv1.GroupMode) error {
	if mode != arusv1.GroupMode_GROUP_MODE_UNSPECIFIED && mode != arusv1.GroupMode_GROUP_MODE_STREAM {
		return errs.ModeMismatch.New("this broker has stream groups only, and none of mode %d", mode)
	}
	return nil
}

// Update changes a group's settings and what it reads.
type Update struct {
	Group  string
	Config *arusv1.GroupConfig // what is unset stays
	Unbind []string
	Bind   []Binding // one that the group has already stays as it is
}

func (c Update) run(s *step) error {
	g, err := s.group(c.Group)
	if err != nil {
		return err
	}
	return s.update(g, c)
}

func (s *step) update(g *group, c Update) error {
	top := cmp.Or(c.Config, g.Config)
	config := &arusv1.GroupConfig{
		MaxAttempts: cmp.Or(top.MaxAttempts, g.Config.MaxAttempts),
		Backoff:     cmp.Or(top.Backoff, g.Config.Backoff),
	}
	if err := cmp.Or(checkConfig(config), g.checkBind(c.Bind), g.checkUnbind(c)); err != nil {
		return err
	}
	g.Config = config
	s.save(g)
	for _, topic := range c.Unbind {
		if b := g.binding(topic); b != nil { // It may be named twice.
			s.unbind(g, b, errs.NotAssigned.New("group %q no longer reads topic %q", g.name, topic))
		}
	}
	for _, b := range c.Bind {
		s.bind(g, b)
	}
	return nil
}

func checkConfig(c *arusv1.GroupConfig) error {
	if c.GetMaxAttempts() < 0 {
		return errs.InvalidRequest.New("max attempts must be positive, or 0 for no limit, not %d", c.GetMaxAttempts())
	}
	if err := c.GetBackoff().CheckValid(); err != nil {
		return errs.InvalidRequest.New("the backoff is not a valid duration: %v", err)
	}
	if backoff := c.GetBackoff().AsDuration(); backoff < 0 || backoff > time.Hour {
		return errs.InvalidRequest.New("the backoff must be from 0 to an hour, not %v", backoff)
	}
	return nil
}

func (g *group) checkBind(bindings []Binding) error {
	count := len(g.Bindings)
	for _, b := range bindings {
		if names.IsRetryTopic(b.Topic) {
			return errs.InvalidName.New("topic %q cannot be bound: its own group reads it unasked, and no other may", b.Topic)
		}
		if b.Topic == names.DeadLetterTopic(g.name) {
			return errs.InvalidName.New("group %q cannot read its own dead letters; redrive them, or use another group", g.name)
		}
		if len(b.Start) == 0 && g.topics[b.TopicID] == nil { // Going on would start it at offset 0, whatever was asked.
			return errs.Unavailable.New("group %q stopped reading topic %q during the call; try again", g.name, b.Topic)
		}
		if g.binding(b.Topic) == nil {
			if count++; count > maxBindings {
				return errs.LimitExceeded.New("a group reads at most %d topics", maxBindings)
			}
		}
	}
	return nil
}

func (g *group) checkUnbind(c Update) error {
	if len(c.Unbind) > maxBindings {
		return errs.LimitExceeded.New("one call unbinds at most %d topics, not %d", maxBindings, len(c.Unbind))
	}
	for _, topic := range c.Unbind {
		if g.binding(topic) == nil || names.IsRetryTopic(topic) {
			return errs.TopicNotFound.New("group %q is not bound to topic %.249q", g.name, topic)
		}
		if slices.ContainsFunc(c.Bind, func(b Binding) bool { return b.Topic == topic }) {
			return errs.InvalidRequest.New("topic %q cannot be both bound and unbound; seek the group to start it afresh", topic)
		}
	}
	return nil
}

func (s *step) bind(g *group, b Binding) {
	if old := g.binding(b.Topic); old != nil {
		if old.TopicId == b.TopicID {
			return
		}
		s.unbind(g, old, topicDeleted(old)) // A topic made again inherits nothing.
	}
	binding := &stored.Binding{Topic: b.Topic, TopicId: b.TopicID, Partitions: int32(len(b.Start))}
	at, _ := g.findBinding(b.Topic)
	g.Bindings = slices.Insert(g.Bindings, at, binding)
	g.addPartitions(binding)
	for i, p := range g.topics[b.TopicID] {
		p.Committed = b.Start[i]
		s.save(p)
	}
	s.save(g)
	s.rebalanceLater(g)
}

// addPartitions gives the group a partition, at offset 0, for each that b has gained.
func (g *group) addPartitions(b *stored.Binding) {
	for i := int32(len(g.topics[b.TopicId])); i < b.Partitions; i++ {
		g.topics[b.TopicId] = append(g.topics[b.TopicId], &partition{Progress: new(stored.Progress), group: g, binding: b, index: i})
	}
}

func (s *step) unbind(g *group, b *stored.Binding, cause error) {
	for _, p := range g.topics[b.TopicId] {
		s.unassign(p, cause)
		p.gone = true
		s.save(p)
	}
	delete(g.topics, b.TopicId)
	g.Bindings = slices.DeleteFunc(g.Bindings, func(other *stored.Binding) bool { return other == b })
	s.save(g)
	s.rebalanceLater(g)
}

func topicDeleted(b *stored.Binding) error {
	return errs.TopicNotFound.New("topic %q was deleted", b.Topic)
}

// FollowTopics brings every group into line with the catalog. A deleted topic
// is unbound, and added partitions are read from their beginning.
type FollowTopics struct {
	Lookup func(topicID string) (partitions int32, deleted bool)
}

func (c FollowTopics) run(s *step) error {
	for _, g := range inOrder(s.groups) {
		for _, b := range slices.Clone(g.Bindings) {
			switch count, deleted := c.Lookup(b.TopicId); {
			case deleted:
				s.unbind(g, b, topicDeleted(b))
			case count > b.Partitions:
				b.Partitions = count
				g.addPartitions(b)
				s.save(g)
				s.rebalanceLater(g)
			}
		}
	}
	return nil
}

// Delete removes a group that has no connected member. Its name stays taken
// until its own topics are gone, so that a new group inherits nothing.
type Delete struct{ Group string }

func (c Delete) run(s *step) error {
	g, err := s.group(c.Group)
	if err != nil {
		return err
	}
	members := inOrder(g.members)
	if i := slices.IndexFunc(members, func(m *member) bool { return m.session != 0 }); i >= 0 {
		return errs.GroupInUse.New("group %q has connected members, such as %q; stop them first", g.name, members[i].id)
	}
	for _, m := range members {
		s.remove(m)
	}
	for _, b := range slices.Clone(g.Bindings) {
		s.unbind(g, b, nil)
	}
	s.intend(g, &stored.Intent{Work: &stored.Intent_Delete{Delete: true}})
	return nil
}
