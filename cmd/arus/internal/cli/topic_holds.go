package cli

import (
	"cmp"
	"fmt"

	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

type holdObject struct {
	Group           string `json:"group"` // empty for groups that the caller has no grant on
	Records         int64  `json:"records"`
	CreatedByMember bool   `json:"created_by_member"`
}

func holdObjectOf(h *arusv1.TopicHold) holdObject {
	return holdObject{h.GetGroup(), h.GetRecords(), h.GetCreatedByMember()}
}

// holdRows names the groups for which a topic keeps records that its retention would otherwise remove.
func holdRows(table *ui.Table, described *arusv1.DescribeTopicResponse) {
	if err := described.GetHoldsError(); err != nil {
		table.Row("Held by", "unknown: "+err.GetMessage())
	}
	noun := "expired record"
	if described.GetTopic().GetConfig().GetRetention().GetUntilAcked() {
		noun = "record"
	}
	for _, hold := range described.GetHolds() {
		text := fmt.Sprintf("%s, %s", cmp.Or(hold.GetGroup(), "groups that you have no grant on"), ui.Count(hold.GetRecords(), noun))
		if hold.GetCreatedByMember() {
			text += " (created by its first member)"
		}
		table.Row("Held by", text)
	}
	offline := countOffline(described.GetPartitions())
	keepsAll := described.GetTopic().GetConfig().GetRetention().GetForever()
	if offline > 0 && !keepsAll && described.GetHoldsError() == nil {
		table.Row("Held by", "unknown in "+ui.Count(offline, "offline partition"))
	}
}
