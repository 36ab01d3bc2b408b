package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// cellWidth is how much of a user's text a table shows. JSON has all of it.
const cellWidth = 80

func modeName(g *arusv1.Group) string {
	return strings.ToLower(strings.TrimPrefix(g.GetMode().String(), "GROUP_MODE_"))
}

// modeCell is modeName with the protocol of a group of Kafka's clients.
func modeCell(g *arusv1.Group) string {
	if g.GetKafkaProtocol() == "" {
		return modeName(g)
	}
	return modeName(g) + " (kafka " + g.GetKafkaProtocol() + ")"
}

func isQueue(g *arusv1.Group) bool { return g.GetMode() == arusv1.GroupMode_GROUP_MODE_QUEUE }

// countCell formats n, with "<=" before it if it is only an upper bound.
func countCell(n int64, atMost bool) string {
	if atMost {
		return fmt.Sprint("<=", n)
	}
	return fmt.Sprint(n)
}

// totalCell formats a count over a whole group as countCell does, and adds "+?" if some partitions cannot be read.
func totalCell(n int64, s *arusv1.GroupSummary) string {
	cell := countCell(n, s.GetLagAtMost())
	if s.GetUnreadablePartitions() > 0 {
		return cell + "+?"
	}
	return cell
}

// lagTimeCell formats the age of a group's oldest outstanding record. If some partitions cannot be read, the age is
// only a lower bound, since they might hold an older record.
func lagTimeCell(s *arusv1.GroupSummary) string {
	switch {
	case s.GetUnreadablePartitions() == 0:
		return age(s.GetLagTime())
	case s.GetLagTime().AsDuration() == 0:
		return "?"
	}
	return ">=" + age(s.GetLagTime())
}

func bindingCell(b *arusv1.Binding) string {
	text := bindingText(b)
	if priority := b.GetPriority(); priority != 0 {
		text += fmt.Sprintf(" --priority %d", priority)
	}
	if b.GetTopicMissing() {
		return text + " (topic missing)"
	}
	return text
}

// missingTopics names the deleted topics that a group is still bound to.
func missingTopics(g *arusv1.Group) []string {
	missing := slices.DeleteFunc(slices.Clone(g.GetBindings()), func(b *arusv1.Binding) bool { return !b.GetTopicMissing() })
	return topicsOf(missing)
}

var groupListing = listing[*arusv1.GroupSummary]{
	titles: []any{"NAME", "MODE", "BINDINGS", "MEMBERS", "LAG", "LAG TIME", "DEAD LETTERS"},
	row: func(s *arusv1.GroupSummary) []any {
		group := s.GetGroup()
		bindings := ui.Clip(strings.Join(mapped(group.GetBindings(), bindingCell), ", "), cellWidth)
		return []any{group.GetName(), modeCell(group), bindings, s.GetMembers(), totalCell(s.GetLag(), s), lagTimeCell(s), s.GetDeadLetters()}
	},
	object: func(s *arusv1.GroupSummary) any { return summaryObjectOf(s) },
	empty:  "There are no groups.",
}
