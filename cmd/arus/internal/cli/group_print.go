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

func isQueue(g *arusv1.Group) bool { return g.GetMode() == arusv1.GroupMode_GROUP_MODE_QUEUE }

// countCell marks a count that is only an upper bound.
func countCell(n int64, atMost bool) string {
	if atMost {
		return fmt.Sprint("<=", n)
	}
	return fmt.Sprint(n)
}

// totalCell also marks a group's count that leaves out partitions which cannot be read.
func totalCell(n int64, s *arusv1.GroupSummary) string {
	cell := countCell(n, s.GetLagAtMost())
	if s.GetUnreadablePartitions() > 0 {
		return cell + "+?"
	}
	return cell
}

// lagTimeCell is the age of a group's lag. A partition that cannot be read may hold an older record.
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
	if b.GetTopicMissing() {
		return bindingText(b) + " (topic missing)"
	}
	return bindingText(b)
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
		return []any{group.GetName(), modeName(group), bindings, s.GetMembers(), totalCell(s.GetLag(), s), lagTimeCell(s), s.GetDeadLetters()}
	},
	object: func(s *arusv1.GroupSummary) any { return summaryObjectOf(s) },
	empty:  "There are no groups.",
}
