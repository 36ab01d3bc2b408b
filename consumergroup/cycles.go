package consumergroup

import (
	"strings"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
)

// checkNoCycle fails if a new binding would let the group's own dead letters come back to it through other groups. A
// record that fails in all of those groups would be copied around for ever.
//
// It compares topic names, and includes bindings whose topics are missing. So recreating a topic cannot close a cycle.
func (m *Machine) checkNoCycle(g *group, bindings []Binding) error {
	visited := map[string]bool{}
	for _, b := range bindings {
		if g.binding(b.Topic) == nil && m.receivesDeadLettersOf(g, b.Topic, visited) {
			return errs.InvalidRequest.New("group %q cannot read topic %q: its own dead letters already lead there, "+
				"so a failing record would circle for ever; unbind topic %q from the groups that read it, or use another group",
				g.name, b.Topic, names.DeadLetterTopic(g.name))
		}
	}
	return nil
}

// receivesDeadLettersOf reports whether a dead letter of source can end up in a topic. It skips the topics in visited,
// and adds the topics that it looks at to visited.
func (m *Machine) receivesDeadLettersOf(source *group, topic string, visited map[string]bool) bool {
	owner, ok := names.DeadLetterOwner(topic)
	if !ok || visited[topic] {
		return false
	}
	visited[topic] = true
	if owner == source.name {
		return true
	}
	g := m.groups[strings.ToLower(owner)]
	if g == nil || g.name != owner {
		return false
	}
	for _, b := range g.Bindings {
		if m.receivesDeadLettersOf(source, b.Topic, visited) {
			return true
		}
	}
	return false
}
