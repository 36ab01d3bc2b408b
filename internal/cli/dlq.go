package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/cli/flagval"
	"github.com/arusmq/arus/internal/cli/recordio"
	"github.com/arusmq/arus/internal/cli/ui"
	"github.com/arusmq/arus/internal/names"
)

func (a *app) dlqCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "dlq", Short: "List, redrive and purge a group's dead letters"}
	cmd.AddCommand(a.dlqList(), a.dlqRedrive(), a.dlqPurge())
	return cmd
}

func (a *app) dlqList() *cobra.Command {
	return &cobra.Command{
		Use:   "list GROUP",
		Short: "List the records that a group gave up on",
		Long:  "List the records that a group gave up on. The table shortens long text; JSON has all of it.",
		Example: `  arus dlq list billing
  arus dlq list billing --output json | arus produce archive --input jsonl`,
		Args:              arguments("GROUP"),
		ValidArgsFunction: a.oneGroup(),
		RunE: a.withAdmin(func(ctx context.Context, admin *arus.Admin, group string) error {
			return listing[*arusv1.DeadLetter]{
				titles: []any{"OFFSET", "TIME", "SOURCE", "KEY", "VALUE", "ATTEMPTS", "ERROR"},
				row:    deadLetterRow,
				object: func(d *arusv1.DeadLetter) any { return deadLetterObject(group, d) },
				empty:  "The group has no dead letters.",
			}.print(a, admin.ListDeadLetters(ctx, group))
		}),
	}
}

func deadLetterRow(d *arusv1.DeadLetter) []any {
	return []any{
		d.GetOffset(),
		d.GetTime().AsTime().Format(time.RFC3339),
		fmt.Sprintf("%s/%d@%d", d.GetSourceTopic(), d.GetSourcePartition(), d.GetSourceOffset()),
		ui.Clip(string(d.GetRecord().GetKey()), cellWidth/2),
		ui.Clip(string(d.GetRecord().GetValue()), cellWidth/2),
		d.GetAttempts(),
		ui.Clip(d.GetError(), cellWidth),
	}
}

// deadLetterObject shows a dead letter as it is stored, with the headers that the broker added.
func deadLetterObject(group string, d *arusv1.DeadLetter) recordio.DeadLetter {
	sent := d.GetRecord()
	stored := arus.Record{
		Topic: names.DeadLetterTopic(group), Offset: d.GetOffset(), Time: d.GetTime().AsTime(),
		Key: sent.GetKey(), Value: sent.GetValue(), Route: sent.GetRoute(),
	}
	if sent != nil && sent.ProducerTimeMs != nil {
		stored.ProducerTime = time.UnixMilli(sent.GetProducerTimeMs())
	}
	for _, h := range sent.GetHeaders() {
		stored.Headers = append(stored.Headers, arus.Header{Name: h.GetName(), Value: h.GetValue()})
	}
	stored.Headers = append(stored.Headers,
		arus.Header{Name: "arus-source-topic", Value: []byte(d.GetSourceTopic())},
		arus.Header{Name: "arus-source-partition", Value: fmt.Append(nil, d.GetSourcePartition())},
		arus.Header{Name: "arus-source-offset", Value: fmt.Append(nil, d.GetSourceOffset())},
		arus.Header{Name: "arus-attempts", Value: fmt.Append(nil, d.GetAttempts())},
		arus.Header{Name: "arus-error", Value: []byte(d.GetError())})
	return recordio.DeadLetter{
		Object:      recordio.ObjectOf(&stored),
		SourceTopic: d.GetSourceTopic(), SourcePartition: d.GetSourcePartition(), SourceOffset: d.GetSourceOffset(),
		Attempts: d.GetAttempts(), Error: d.GetError(),
	}
}

// offsetsFlag declares --offset. With none given, a command takes all dead letters.
func offsetsFlag(cmd *cobra.Command) *[]int64 {
	offsets := new([]int64)
	cmd.Flags().Func("offset", "take only the dead letter at offset `N`, as dlq list shows it; may be repeated", func(s string) error {
		offset, err := flagval.AtLeast[int64](0)(s)
		if !slices.Contains(*offsets, offset) {
			*offsets = append(*offsets, offset)
		}
		return err
	})
	return offsets
}

func (a *app) dlqRedrive() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "redrive GROUP",
		Short: "Give dead letters back to their group, and to no other",
		Example: `  arus dlq redrive billing
  arus dlq redrive billing --offset 3 --offset 7`,
		Args:              arguments("GROUP"),
		ValidArgsFunction: a.oneGroup(),
	}
	offsets := offsetsFlag(cmd)
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, group string) error {
		done := a.working("Redriving the dead letters of " + group)
		n, err := admin.RedriveDeadLetters(ctx, &arusv1.RedriveDeadLettersRequest{Group: group, Offsets: *offsets, All: len(*offsets) == 0})
		done()
		if err != nil {
			return err
		}
		return a.report(map[string]any{"group": group, "redriven": n}, "Gave %s back to group %s.", ui.Count(n, "dead letter"), group)
	})
	return cmd
}

func (a *app) dlqPurge() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "purge GROUP",
		Short: "Discard dead letters",
		Example: `  arus dlq purge billing --offset 3
  arus dlq purge billing --yes`,
		Args:              arguments("GROUP"),
		ValidArgsFunction: a.oneGroup(),
	}
	offsets := offsetsFlag(cmd)
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, group string) error {
		if err := a.confirm("Purge from group "+group+"?", func(w io.Writer) error {
			described, err := admin.DescribeGroup(ctx, group)
			if err != nil {
				return err
			}
			what := ui.Count(described.GetSummary().GetDeadLetters(), "dead letter")
			if len(*offsets) > 0 {
				what = fmt.Sprintf("the offsets %v of %s", *offsets, what)
			}
			_, err = fmt.Fprintf(w, "This discards %s.\n", what)
			return err
		}); err != nil {
			return err
		}
		done := a.working("Purging the dead letters of " + group)
		n, err := admin.PurgeDeadLetters(ctx, &arusv1.PurgeDeadLettersRequest{Group: group, Offsets: *offsets, All: len(*offsets) == 0})
		done()
		if err != nil {
			return err
		}
		return a.report(map[string]any{"group": group, "purged": n}, "Discarded %s of group %s.", ui.Count(n, "dead letter"), group)
	})
	return cmd
}
