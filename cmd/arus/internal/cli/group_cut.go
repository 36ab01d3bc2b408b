package cli

import (
	"fmt"
	"slices"

	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// maxUnfinishedShown bounds the partitions that are listed for one cut.
const maxUnfinishedShown = 8

// cutRows describes each cut that a group has yet to finish, and what the group waits for.
func cutRows(table *ui.Table, described *arusv1.DescribeGroupResponse) {
	for rest := described.GetPartitions(); len(rest) > 0; {
		end := slices.IndexFunc(rest, func(p *arusv1.GroupPartitionStatus) bool { return p.GetTopic() != rest[0].GetTopic() })
		if end < 0 {
			end = len(rest)
		}
		if rest[0].GetCut() != nil {
			topicCutRows(table, described.GetSummary().GetGroup(), rest[:end])
		}
		rest = rest[end:]
	}
}

// topicCutRows describes the cut of one topic, given the group's progress in its partitions.
func topicCutRows(table *ui.Table, group *arusv1.Group, partitions []*arusv1.GroupPartitionStatus) {
	var unfinished []*arusv1.GroupPartitionStatus
	waiting := 0
	for _, p := range partitions {
		if !p.GetCut().GetReached() {
			unfinished = append(unfinished, p)
		} else if p.GetLag() > 0 {
			waiting++
		}
	}
	cut := partitions[0].GetCut()
	table.Row()
	table.Row("Cut", fmt.Sprintf("%s grew from %d to %d partitions; to keep each key's order, its earlier records are finished first",
		partitions[0].GetTopic(), cut.GetPartitionsBefore(), cut.GetPartitionsAfter()))
	table.Row("Waiting at it", ui.Count(waiting, "partition"))
	shown := unfinished[:min(len(unfinished), maxUnfinishedShown)]
	for _, p := range shown {
		table.Row("Yet to finish", unfinishedCell(p))
	}
	if more := len(unfinished) - len(shown); more > 0 {
		table.Row("Yet to finish", ui.Count(more, "more partition"))
	}
	for _, p := range unfinished {
		if offset, failing := failingOffset(p); failing {
			table.Row("Failing", fmt.Sprintf("offset %d of partition %d holds up the whole topic; to dead-letter it, run "+
				"`arus group reject %s --topic %s --partition %[2]d --offset %[1]d`", offset, p.GetPartition(), group.GetName(), p.GetTopic()))
			return
		}
	}
}

func unfinishedCell(p *arusv1.GroupPartitionStatus) string {
	if p.GetCut().Offset == nil {
		return fmt.Sprintf("partition %d, which is cut once it has a leader", p.GetPartition())
	}
	return fmt.Sprintf("partition %d, from offset %d to the cut at %d", p.GetPartition(), p.GetCommittedOffset(), p.GetCut().GetOffset())
}

// failingOffset returns the offset of the record that has failed in a partition, if there is one.
func failingOffset(p *arusv1.GroupPartitionStatus) (int64, bool) {
	if b := p.GetBlocker(); b != nil {
		return b.GetOffset(), b.GetFailures() > 0
	}
	return p.GetCommittedOffset(), p.GetFailures() > 0
}

// A cutObject is a group's progress toward a cut in one partition, as JSON.
type cutObject struct {
	PartitionsBefore int32  `json:"partitions_before"`
	PartitionsAfter  int32  `json:"partitions_after"`
	Offset           *int64 `json:"offset"` // null until the partition has been cut
	Reached          bool   `json:"reached"`
}

func cutObjectOf(cut *arusv1.CutStatus) *cutObject {
	if cut == nil {
		return nil
	}
	return &cutObject{cut.GetPartitionsBefore(), cut.GetPartitionsAfter(), cut.Offset, cut.GetReached()}
}
