package consumergroup

import (
	"slices"
	"strings"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// Unbound warns a member that it subscribes to a topic which is missing, or which its group is not bound to. Topic is
// empty if the member subscribes to all of the group's topics and the group has none.
type Unbound struct {
	Topic string
	Cause error
}

func (Unbound) event() {}

// warnIfUnbound sends a member that has just joined an Unbound for each of its topics that cannot give it records.
func (s *step) warnIfUnbound(m *member) {
	for _, topic := range m.Topics {
		if m.group.binding(topic) == nil {
			s.notify(m, topicUnbound(m.group, topic))
		}
	}
	if len(m.Topics) == 0 && !m.group.hasBindings() {
		s.notify(m, allUnbound(m.group))
	}
	for _, b := range m.group.Bindings {
		s.warnIfMissing(m, b)
	}
}

// warnIfMissing warns a member if it subscribes to a binding's topic and that topic was deleted.
func (s *step) warnIfMissing(m *member, b *stored.Binding) {
	if topicMissing(b) && m.subscribes(b.Topic) {
		s.notify(m, Unbound{Topic: b.Topic, Cause: errTopicDeleted(m.group, b)})
	}
}

// warnOfUnbinding warns the affected members that a topic has just been unbound.
func (s *step) warnOfUnbinding(g *group, topic string) {
	for _, m := range inOrder(g.members) {
		switch {
		case len(m.Topics) > 0 && m.subscribes(topic):
			s.notify(m, topicUnbound(g, topic))
		case len(m.Topics) == 0 && !g.hasBindings():
			s.notify(m, allUnbound(g))
		}
	}
}

// hasBindings reports whether the group reads any topic other than its retry topic.
func (g *group) hasBindings() bool {
	return slices.ContainsFunc(g.Bindings, func(b *stored.Binding) bool { return !names.IsRetryTopic(b.Topic) })
}

func topicUnbound(g *group, topic string) Unbound {
	return Unbound{Topic: topic, Cause: errs.NotAssigned.New(
		"group %q is not bound to topic %q, so this member gets none of its records; bind it with `arus group update %s --bind %s`",
		g.name, topic, g.name, topic)}
}

func allUnbound(g *group) Unbound {
	return Unbound{Cause: errs.NotAssigned.New(
		"group %q is bound to no topic, so this member gets no records; bind one with `arus group update %s --bind TOPIC`", g.name, g.name)}
}

// TopicsOf returns the topics that a group's member has named, in order, or nil if there is no such member.
func (m *Machine) TopicsOf(group, member string) []string {
	g := m.groups[strings.ToLower(group)]
	if g == nil || g.name != group || g.members[member] == nil {
		return nil
	}
	return g.members[member].Topics
}
