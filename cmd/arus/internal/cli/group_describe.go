package cli

import (
	"fmt"
	"strconv"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func (a *app) printGroup(described *arusv1.DescribeGroupResponse) error {
	if a.json() {
		return a.printJSON(describedObjectOf(described))
	}
	table, group := ui.NewTable(a.stdout), described.GetSummary().GetGroup()
	settingRows(table, group)
	if isQueue(group) {
		queueRows(table, described)
	} else {
		streamRows(table, described)
	}
	cutRows(table, described)
	return table.Flush()
}

func settingRows(table *ui.Table, group *arusv1.Group) {
	config := group.GetConfig()
	attempts := "unlimited"
	if n := config.GetMaxAttempts(); n > 0 {
		attempts = strconv.Itoa(int(n))
	}
	table.Row("Name", group.GetName())
	table.Row("Mode", modeName(group))
	if protocol := group.GetKafkaProtocol(); protocol != "" {
		table.Row("Protocol", "Kafka's, with group.protocol="+protocol)
	}
	for _, b := range group.GetBindings() {
		table.Row("Binding", bindingCell(b))
	}
	note := ""
	if group.GetKafkaProtocol() != "" {
		note = " (not used: the broker does not retry records for Kafka's clients)"
	}
	table.Row("Max attempts", attempts+note)
	table.Row("Backoff", flagval.FormatDuration(config.GetBackoff().AsDuration())+note)
	if isQueue(group) {
		table.Row("Key order", config.GetKeyOrder())
	}
	if ttl := config.GetTtl(); ttl != nil {
		table.Row("Time to live", flagval.FormatDuration(ttl.AsDuration()))
	}
	table.Row("Retains", config.GetRetains())
	if group.GetCreatedByMember() {
		table.Row("Created by", "its first member, so until-acked topics do not delete a record just because this group has processed it")
		table.Row("To allow that", "`arus group update "+group.GetName()+" --retains` marks it as created on purpose; Retains stays true")
	}
}

func memberName(m *arusv1.MemberStatus) string {
	if m.GetConnected() {
		return m.GetId()
	}
	return m.GetId() + " (disconnected)"
}

// kafkaClientOf describes a member that is a Kafka client, and returns "" for any other.
func kafkaClientOf(m *arusv1.MemberStatus) string {
	if m.GetClientHost() == "" {
		return ""
	}
	text := fmt.Sprintf(", client %q at %s", m.GetClientId(), m.GetClientHost())
	if m.GetInstanceId() != "" {
		text += fmt.Sprintf(", instance %q", m.GetInstanceId())
	}
	return text
}

// committedCell shows a committed offset, which a group of Kafka's clients may lack.
func committedCell(offset int64) any {
	if offset < 0 {
		return "none"
	}
	return offset
}

func memberLag(m *arusv1.MemberStatus) string {
	if m.Lag == nil {
		return "unknown"
	}
	return lag{m.GetLag(), m.GetLagAtMost(), m.GetUnreadablePartitions()}.String()
}

func streamRows(table *ui.Table, described *arusv1.DescribeGroupResponse) {
	summary := described.GetSummary()
	total := lag{summary.GetLag(), summary.GetLagAtMost(), summary.GetUnreadablePartitions()}
	table.Row("Lag", total.String()+", "+lagTimeCell(summary))
	table.Row("Dead letters", summary.GetDeadLetters())
	for _, m := range described.GetMembers() {
		table.Row("Member", memberName(m)+kafkaClientOf(m)+", lag "+memberLag(m))
	}
	table.Row()
	table.Row("TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "LAG TIME", "OWNER", "FAILURES", "LAST ERROR")
	for _, p := range described.GetPartitions() {
		if p.GetError() != nil {
			table.Row(p.GetTopic(), p.GetPartition(), committedCell(p.GetCommittedOffset()), "?", "?", "?", p.GetOwner(), p.GetFailures(), p.GetError().GetMessage())
			continue
		}
		table.Row(p.GetTopic(), p.GetPartition(), committedCell(p.GetCommittedOffset()), p.GetEndOffset(),
			countCell(p.GetLag(), p.GetLagAtMost()), age(p.GetLagTime()), p.GetOwner(), p.GetFailures(), ui.Clip(p.GetLastError(), cellWidth))
	}
	for _, p := range described.GetPartitions() {
		if p.GetLosses() > 0 {
			table.Row()
			table.Row("Held up", partitionName(p))
			table.Row("Losses", ui.Count(p.GetLosses(), "member")+" lost in a row with uncommitted records")
		}
	}
}

func queueRows(table *ui.Table, described *arusv1.DescribeGroupResponse) {
	summary, backlog := described.GetSummary(), described.GetSummary().GetBacklog()
	table.Row("Ready", totalCell(backlog.GetReady(), summary))
	table.Row("In flight", backlog.GetInFlight())
	table.Row("Waiting to retry", backlog.GetWaiting())
	table.Row("Blocked behind a key", backlog.GetBlocked())
	table.Row("Dead letters", summary.GetDeadLetters())
	oldest := ""
	if summary.GetLag() > 0 || summary.GetUnreadablePartitions() > 0 {
		oldest = lagTimeCell(summary)
	}
	table.Row("Oldest", oldest)
	if len(described.GetMembers()) > 0 {
		table.Row()
		table.Row("MEMBER", "IN FLIGHT", "PREFETCH")
	}
	for _, m := range described.GetMembers() {
		table.Row(memberName(m)+kafkaClientOf(m), m.GetInFlight(), m.GetPrefetch())
	}
	table.Row()
	table.Row("TOPIC", "PARTITION", "COMMITTED", "END", "READY", "IN FLIGHT", "WAITING", "BLOCKED", "OLDEST")
	for _, p := range described.GetPartitions() {
		b := p.GetBacklog()
		var end, ready, oldest any = p.GetEndOffset(), countCell(b.GetReady(), p.GetLagAtMost()), oldestCell(p.GetLag(), p.GetLagTime())
		if p.GetError() != nil {
			end, ready, oldest = "?", "?", "?"
		}
		table.Row(p.GetTopic(), p.GetPartition(), p.GetCommittedOffset(), end, ready, b.GetInFlight(), b.GetWaiting(), b.GetBlocked(), oldest)
	}
	for _, p := range described.GetPartitions() {
		blockerRows(table, p)
	}
}

func oldestCell(records int64, oldest *durationpb.Duration) string {
	if records == 0 {
		return ""
	}
	return age(oldest)
}

// blockerRows says what keeps a queue's partition from flowing, if anything does.
func blockerRows(table *ui.Table, p *arusv1.GroupPartitionStatus) {
	b := p.GetBlocker()
	if b == nil && !p.GetFull() && p.GetError() == nil {
		return
	}
	table.Row()
	table.Row("Held up", partitionName(p))
	if p.GetError() != nil {
		table.Row("Unreadable", p.GetError().GetMessage())
	}
	if p.GetFull() {
		table.Row("Full", "reading has paused until some of its unsettled records are settled")
	}
	if b == nil {
		return
	}
	key := "none"
	if b.Key != nil {
		key = strconv.Quote(string(b.Key))
	}
	table.Row("Key", key)
	table.Row("Offset", b.GetOffset())
	table.Row("Behind it", ui.Count(b.GetBehind(), "record"))
	if b.GetMember() != "" {
		table.Row("Held by", b.GetMember())
	}
	if b.GetFailures() > 0 {
		table.Row("Failed attempts", b.GetFailures())
		table.Row("Last error", ui.Clip(b.GetLastError(), 2*cellWidth))
	}
	if b.GetRetryIn() != nil {
		table.Row("Next try", "in "+age(b.GetRetryIn()))
	}
}

func partitionName(p *arusv1.GroupPartitionStatus) string {
	return fmt.Sprintf("%s partition %d", p.GetTopic(), p.GetPartition())
}
