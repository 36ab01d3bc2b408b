package cli

import (
	"fmt"
	"strings"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/cli/flagval"
	"github.com/arusmq/arus/internal/cli/ui"
)

// cellWidth is how much of a user's text a table shows. JSON has all of it.
const cellWidth = 80

type groupObject struct {
	Name           string   `json:"name"`
	Mode           string   `json:"mode"`
	Topics         []string `json:"topics"`
	MaxAttempts    int32    `json:"max_attempts"`
	BackoffSeconds float64  `json:"backoff_seconds"`
}

func groupObjectOf(g *arusv1.Group) groupObject {
	return groupObject{g.GetName(), modeName(g), topicsOf(g), g.GetConfig().GetMaxAttempts(), seconds(g.GetConfig().GetBackoff())}
}

func modeName(g *arusv1.Group) string {
	return strings.ToLower(strings.TrimPrefix(g.GetMode().String(), "GROUP_MODE_"))
}

func topicsOf(g *arusv1.Group) []string { return mapped(g.GetBindings(), (*arusv1.Binding).GetTopic) }

type summaryObject struct {
	groupObject
	Members     int32   `json:"members"`
	Lag         int64   `json:"lag"`
	LagSeconds  float64 `json:"lag_seconds"`
	DeadLetters int64   `json:"dead_letters"`
}

func summaryObjectOf(s *arusv1.GroupSummary) summaryObject {
	return summaryObject{groupObjectOf(s.GetGroup()), s.GetMembers(), s.GetLag(), seconds(s.GetLagTime()), s.GetDeadLetters()}
}

type memberObject struct {
	ID        string   `json:"id"`
	Topics    []string `json:"topics"`
	Connected bool     `json:"connected"`
}

func memberObjectOf(m *arusv1.MemberStatus) memberObject {
	return memberObject{m.GetId(), append([]string{}, m.GetTopics()...), m.GetConnected()}
}

type lagObject struct {
	Topic           string  `json:"topic"`
	Partition       int32   `json:"partition"`
	Owner           string  `json:"owner"`
	Epoch           uint64  `json:"epoch"`
	CommittedOffset int64   `json:"committed_offset"`
	EndOffset       int64   `json:"end_offset"`
	Lag             int64   `json:"lag"`
	LagSeconds      float64 `json:"lag_seconds"`
	Failures        int32   `json:"failures"`
	LastError       string  `json:"last_error"`
	Error           *string `json:"error"`
}

func lagObjectOf(p *arusv1.GroupPartitionStatus) lagObject {
	return lagObject{
		p.GetTopic(), p.GetPartition(), p.GetOwner(), p.GetEpoch(), p.GetCommittedOffset(), p.GetEndOffset(),
		p.GetLag(), seconds(p.GetLagTime()), p.GetFailures(), p.GetLastError(), messageOf(p.GetError()),
	}
}

var groupListing = listing[*arusv1.GroupSummary]{
	titles: []any{"NAME", "TOPICS", "MEMBERS", "LAG", "LAG TIME", "DEAD LETTERS"},
	row: func(s *arusv1.GroupSummary) []any {
		topics := ui.Clip(strings.Join(topicsOf(s.GetGroup()), ", "), cellWidth)
		return []any{s.GetGroup().GetName(), topics, s.GetMembers(), s.GetLag(), age(s.GetLagTime()), s.GetDeadLetters()}
	},
	object: func(s *arusv1.GroupSummary) any { return summaryObjectOf(s) },
	empty:  "There are no groups.",
}

var moveListing = listing[*arusv1.Move]{
	titles: []any{"TOPIC", "PARTITION", "FROM", "TO", "EFFECT"},
	row: func(m *arusv1.Move) []any {
		effect := "none"
		if n := m.GetToOffset() - m.GetFromOffset(); n > 0 {
			effect = fmt.Sprint("skips ", n)
		} else if n < 0 {
			effect = fmt.Sprint("repeats ", -n)
		}
		return []any{m.GetTopic(), m.GetPartition(), m.GetFromOffset(), m.GetToOffset(), effect}
	},
	object: func(m *arusv1.Move) any {
		return struct {
			Topic      string `json:"topic"`
			Partition  int32  `json:"partition"`
			FromOffset int64  `json:"from_offset"`
			ToOffset   int64  `json:"to_offset"`
		}{m.GetTopic(), m.GetPartition(), m.GetFromOffset(), m.GetToOffset()}
	},
	empty: "The group reads no topic.",
}

func (a *app) printGroup(described *arusv1.DescribeGroupResponse) error {
	summary, group := described.GetSummary(), described.GetSummary().GetGroup()
	if a.json() {
		return a.printJSON(struct {
			summaryObject
			MemberStatus    []memberObject `json:"member_status"`
			PartitionStatus []lagObject    `json:"partition_status"`
		}{summaryObjectOf(summary), mapped(described.GetMembers(), memberObjectOf), mapped(described.GetPartitions(), lagObjectOf)})
	}
	var attempts any = "unlimited"
	if n := group.GetConfig().GetMaxAttempts(); n > 0 {
		attempts = n
	}
	table := ui.NewTable(a.stdout)
	table.Row("Name", group.GetName())
	table.Row("Mode", modeName(group))
	table.Row("Max attempts", attempts)
	table.Row("Backoff", flagval.FormatDuration(group.GetConfig().GetBackoff().AsDuration()))
	table.Row("Lag", ui.Count(summary.GetLag(), "record")+", "+age(summary.GetLagTime()))
	table.Row("Dead letters", summary.GetDeadLetters())
	for _, m := range described.GetMembers() {
		if m.GetConnected() {
			table.Row("Member", m.GetId())
		} else {
			table.Row("Member", m.GetId()+" (disconnected)")
		}
	}
	table.Row()
	table.Row("TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "LAG TIME", "OWNER", "FAILURES", "LAST ERROR")
	for _, p := range described.GetPartitions() {
		if p.GetError() != nil {
			table.Row(p.GetTopic(), p.GetPartition(), p.GetCommittedOffset(), "?", "?", "?", p.GetOwner(), p.GetFailures(), p.GetError().GetMessage())
			continue
		}
		table.Row(p.GetTopic(), p.GetPartition(), p.GetCommittedOffset(), p.GetEndOffset(),
			p.GetLag(), age(p.GetLagTime()), p.GetOwner(), p.GetFailures(), ui.Clip(p.GetLastError(), cellWidth))
	}
	return table.Flush()
}
