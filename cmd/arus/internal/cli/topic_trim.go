package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func (a *app) topicTrim() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trim NAME --before POS",
		Short: "Delete a topic's records before a position",
		Long: `Delete a topic's records before a position, whether or not its groups have processed
them. The command shows how many records would go and which groups still need them,
asks, and then deletes just those. The records that stay keep their offsets.`,
		Example: `  arus topic trim orders --before 30d
  arus topic trim orders --before 1042 --partition 3
  arus topic trim jobs --before latest --yes`,
		Args:              arguments("NAME"),
		ValidArgsFunction: a.oneTopic(),
	}
	before := positionFlag(cmd, "before", "", "the first record to keep")
	partition := flagval.New("N", "", flagval.AtLeast[int32](0))
	cmd.Flags().Var(partition, "partition", "trim only this partition")
	must(cmd.MarkFlagRequired("before"))
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, name string) error {
		return a.trim(ctx, admin, &arusv1.TrimTopicRequest{Name: name, Before: before.Get().Proto(), Partition: partition.Given()})
	})
	return cmd
}

func (a *app) trim(ctx context.Context, admin *arus.Admin, req *arusv1.TrimTopicRequest) error {
	name := req.GetName()
	preview, err := admin.PreviewTrim(ctx, req)
	if err != nil {
		return err
	}
	if trimmedRecords(preview) == 0 {
		return a.report(trimObjectOf(name, preview), "Topic %s has no records before that position.", name)
	}
	if err := a.confirm("Trim topic "+name+"?", func(w io.Writer) error { return previewTrim(w, preview) }); err != nil {
		return err
	}
	result, err := admin.ConfirmTrim(ctx, name, preview)
	if err != nil {
		return err
	}
	if a.yes { // Otherwise the preview has said so.
		for _, u := range preview.GetUnprocessed() {
			a.console.Say("%s", unprocessedNote(u))
		}
	}
	return a.report(trimObjectOf(name, result), "Deleted %s from topic %s.", recordsInOffsets(trimmedRecords(result), result.GetMayHaveHoles()), name)
}

func recordsOfTrim(t *arusv1.PartitionTrim) int64 { return t.GetToOffset() - t.GetFromOffset() }

func trimmedRecords(reply *arusv1.TrimTopicResponse) (records int64) {
	for _, t := range reply.GetTrims() {
		records += recordsOfTrim(t)
	}
	return records
}

func previewTrim(w io.Writer, preview *arusv1.TrimTopicResponse) error {
	table := ui.NewTable(w, "PARTITION", "START", "NEW START", "RECORDS")
	for _, t := range preview.GetTrims() {
		if recordsOfTrim(t) > 0 {
			table.Row(t.GetPartition(), t.GetFromOffset(), t.GetToOffset(), recordsOfTrim(t))
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Fprintf(w, "This deletes %s for good.\n", recordsInOffsets(trimmedRecords(preview), preview.GetMayHaveHoles()))
	for _, u := range preview.GetUnprocessed() {
		fmt.Fprintln(w, unprocessedNote(u))
	}
	return nil
}

func unprocessedNote(u *arusv1.Unprocessed) string {
	records := ui.Count(u.GetRecords(), "record")
	if u.GetAtMost() {
		records = "up to " + records
	}
	who := "Group " + u.GetGroup()
	if u.GetGroup() == "" {
		who = "A group that you have no grant on"
	}
	return fmt.Sprintf("%s loses %s that it has yet to process.", who, records)
}

type trimObject struct {
	Name       string                `json:"name"`
	Records    int64                 `json:"records"`
	Partitions []partitionTrimObject `json:"partitions"`
}

type partitionTrimObject struct {
	Partition  int32 `json:"partition"`
	FromOffset int64 `json:"from_offset"`
	ToOffset   int64 `json:"to_offset"`
}

func trimObjectOf(name string, reply *arusv1.TrimTopicResponse) trimObject {
	partitions := mapped(reply.GetTrims(), func(t *arusv1.PartitionTrim) partitionTrimObject {
		return partitionTrimObject{t.GetPartition(), t.GetFromOffset(), t.GetToOffset()}
	})
	return trimObject{Name: name, Records: trimmedRecords(reply), Partitions: partitions}
}
