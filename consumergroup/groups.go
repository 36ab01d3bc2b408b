package consumergroup

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// Create makes a group.
type Create struct {
	Group    string
	Mode     arusv1.GroupMode
	Config   *arusv1.GroupConfig // unset fields take the defaults
	Bindings []Binding
	// ProducerID is the id that the group writes its dead letters and redrives under. It is random and not 0.
	ProducerID uint64
	// ByMember means that a join creates the group. Such a group holds records and releases none: see holds.go.
	ByMember bool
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
	g.Mode, g.ProducerId = cmp.Or(c.Mode, arusv1.GroupMode_GROUP_MODE_STREAM), c.ProducerID
	g.Config = defaultConfig()
	s.setUp(g)
	if err := s.update(g, Update{Config: c.Config, Bind: c.Bindings}); err != nil {
		return nil, err
	}
	if c.ByMember {
		g.CreatedByMember = true
		g.Config.Retains = new(false)
	}
	s.groups[strings.ToLower(g.name)] = g
	return g, nil
}

func defaultConfig() *arusv1.GroupConfig {
	return &arusv1.GroupConfig{MaxAttempts: new(int32(3)), Backoff: durationpb.New(time.Second), KeyOrder: new(true), Retains: new(true)}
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
	case other.CreatedByMember:
		return errs.GroupExists.New("group %q exists already: its first member created it; "+
			"`arus group update %[1]s --retains` lets until-acked topics remove what it has settled", name)
	}
	return errs.GroupExists.New("group %q exists already", name)
}

var modeNames = map[arusv1.GroupMode]string{arusv1.GroupMode_GROUP_MODE_STREAM: "stream", arusv1.GroupMode_GROUP_MODE_QUEUE: "queue"}

func checkMode(mode arusv1.GroupMode) error {
	if mode != arusv1.GroupMode_GROUP_MODE_UNSPECIFIED && modeNames[mode] == "" {
		return errs.ModeMismatch.New("this broker has stream and queue groups, and none of mode %d", mode)
	}
	return nil
}

// Update changes a group's settings and what it reads.
type Update struct {
	Group  string
	Config *arusv1.GroupConfig // unset fields keep their values
	Unbind []*arusv1.Binding   // as in arus.v1.UpdateGroupRequest
	Bind   []Binding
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
		KeyOrder:    cmp.Or(top.KeyOrder, g.Config.KeyOrder),
		Retains:     cmp.Or(top.Retains, g.Config.Retains),
		Ttl:         cmp.Or(top.Ttl, g.Config.Ttl),
	}
	filters, err := s.planBindings(g, c)
	if err := cmp.Or(checkConfig(g.Mode, config), checkTTL(g.Mode, config.Ttl), checkPriorities(g.Mode, c.Bind), err, g.checkKafkaMembersAllow(filters)); err != nil {
		return err
	}
	if config.Ttl.AsDuration() == 0 {
		config.Ttl = nil
	}
	g.Config, g.CreatedByKafka = config, false
	if c.Config != nil && c.Config.Retains != nil {
		g.CreatedByMember = false
	}
	s.save(g)
	if g.queue != nil {
		g.setTTL()
		s.dispatchLater(g)
	}
	if g.queue != nil && g.queue.SetOrdered(config.GetKeyOrder()) {
		for p := range g.partitions {
			s.cancelScan(p)
		}
		s.limitLater(g)
	}
	for _, b := range c.Bind {
		s.bind(g, b)
		g.setPriority(b)
	}
	for _, topic := range slices.Sorted(maps.Keys(filters)) {
		s.refilter(g, g.binding(topic), filters[topic])
	}
	return nil
}

func checkConfig(mode arusv1.GroupMode, c *arusv1.GroupConfig) error {
	if mode == arusv1.GroupMode_GROUP_MODE_STREAM && !c.GetKeyOrder() {
		return errs.InvalidRequest.New("a stream group always keeps its keys in order; only a queue group can turn that off")
	}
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

// Delete removes a group that has no connected member. Its name stays taken until its dead-letter and retry topics are
// deleted, so that a new group inherits nothing.
type Delete struct{ Group string }

func (c Delete) run(s *step) error {
	g, err := s.group(c.Group)
	if err != nil {
		return err
	}
	if err := cmp.Or(g.checkNoKafkaMembers("which would create it again"), g.checkNoShareConsumers()); err != nil {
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
	s.forgetKafka(g)
	s.openIntent(g, &stored.Intent{Work: &stored.Intent_Delete{Delete: true}})
	return nil
}
