package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func (a *app) topicCompact() *cobra.Command {
	return &cobra.Command{
		Use:   "compact NAME",
		Short: "Compact all that a compacted topic has now, and wait",
		Long: `Remove each record that a later one of the same key replaces, and wait until every
broker that is up has done so. The brokers do this by themselves too, in their own time.
Records that a retaining queue has yet to settle are left as they are.`,
		Example:           "  arus topic compact prices",
		Args:              arguments("NAME"),
		ValidArgsFunction: a.oneTopic(),
		RunE: a.withAdmin(func(ctx context.Context, admin *arus.Admin, name string) error {
			done := a.working("Compacting " + name)
			reply, err := admin.CompactTopic(ctx, &arusv1.CompactTopicRequest{Name: name})
			done()
			if err != nil {
				return err
			}
			return a.reportCompaction(name, reply.GetPartitions())
		}),
	}
}

type compactionObject struct {
	Name       string                      `json:"name"`
	Partitions []partitionCompactionObject `json:"partitions"`
}

type partitionCompactionObject struct {
	Partition       int32 `json:"partition"`
	EndOffset       int64 `json:"end_offset"`
	CompactedOffset int64 `json:"compacted_offset"`
	BytesBefore     int64 `json:"bytes_before"`
	BytesAfter      int64 `json:"bytes_after"`
}

func (a *app) reportCompaction(name string, partitions []*arusv1.PartitionCompaction) error {
	object := compactionObject{Name: name}
	var before, after, held int64
	for _, p := range partitions {
		before, after, held = before+p.GetBytesBefore(), after+p.GetBytesAfter(), held+p.GetEndOffset()-p.GetCompactedOffset()
		object.Partitions = append(object.Partitions,
			partitionCompactionObject{p.GetPartition(), p.GetEndOffset(), p.GetCompactedOffset(), p.GetBytesBefore(), p.GetBytesAfter()})
	}
	if held > 0 {
		a.console.Say("Left %s uncompacted: a group still needs them, or they are newer than min.compaction.lag.ms.", ui.Count(held, "record"))
	}
	if after >= before {
		a.console.Say("There was too little to remove for the topic to shrink. Its size includes the entry that asked for this compaction.")
	}
	return a.report(object, "Compacted topic %s from %s to %s.", name, ui.Bytes(before), ui.Bytes(after))
}

// compactionRisks says what a change would do if it turns compaction on. It reads the topic to count that, unless nobody is asked.
func (a *app) compactionRisks(ctx context.Context, admin *arus.Admin, topic *arusv1.Topic, change *arusv1.TopicConfig) ([]string, error) {
	if !change.GetCompact() || topic.GetConfig().GetCompact() || a.yes {
		return nil, nil
	}
	done := a.working("Reading " + topic.GetName())
	reply, err := admin.CompactTopic(ctx, &arusv1.CompactTopicRequest{Name: topic.GetName(), TopicId: topic.GetId(), DryRun: true})
	done()
	if err != nil {
		return nil, err
	}
	preview := reply.GetPreview()
	count := func(n int64, noun string) string {
		if preview.GetAtLeast() {
			return "at least " + ui.Count(n, noun)
		}
		return ui.Count(n, noun)
	}
	risks := []string{fmt.Sprintf("Compaction keeps only the last record of each key. It will delete %s of %s, read or not, "+
		"unless a retaining queue has yet to settle them.", count(preview.GetReplaced(), "record"), count(preview.GetRecords(), "record"))}
	if preview.GetTombstones() > 0 {
		risks = append(risks, fmt.Sprintf("A record with no value deletes its key. The topic has %s.", count(preview.GetTombstones(), "such record")))
	}
	if preview.GetSplitKeys() > 0 {
		risks = append(risks, fmt.Sprintf("The topic has %s with records in more than one partition. Each partition is compacted alone, "+
			"so such a key keeps an old value, which comes back after the key is deleted. To avoid that, copy the records to a new compacted topic.",
			count(preview.GetSplitKeys(), "key")))
	}
	if preview.GetKeyless() > 0 {
		risks = append(risks, fmt.Sprintf("Records with no key will be refused. The topic has %s, which it keeps.", count(preview.GetKeyless(), "such record")))
	}
	if change.GetRetention() == nil && retentionText(topic.GetConfig()) != "forever" {
		risks = append(risks, fmt.Sprintf("The retention, now %s, is removed. Pass --retention too, to keep one.", retentionText(topic.GetConfig())))
	}
	return risks, nil
}

// compactionText describes a compacted topic's compaction.
func compactionText(config *arusv1.TopicConfig, partitions []*arusv1.PartitionStatus) string {
	var bytes, uncompacted int64
	for _, p := range partitions {
		bytes, uncompacted = bytes+p.GetBytes(), uncompacted+p.GetUncompactedBytes()
	}
	return fmt.Sprintf("tombstones are kept for %s; %s of %s is not compacted yet",
		flagval.FormatDuration(config.GetTombstoneRetention().AsDuration()), ui.Bytes(uncompacted), ui.Bytes(bytes))
}
