package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/recordio"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/names"
)

func (a *app) dlqCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "dlq", Short: "List, count, redrive and purge a group's dead letters"}
	cmd.AddCommand(a.dlqList(), a.dlqCount(), a.dlqRedrive(), a.dlqPurge())
	return cmd
}

func (a *app) dlqList() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list GROUP",
		Short: "List the records that a group gave up on",
		Long:  "List the records that a group gave up on. The table shortens long text; JSON has all of it.",
		Example: `  arus dlq list billing
  arus dlq list billing --error timeout --since 2h --newest-first
  arus dlq list billing --output json | arus produce archive --input jsonl`,
		Args:              arguments("GROUP"),
		ValidArgsFunction: a.oneGroup(),
	}
	conditions := newLetterFlags(cmd)
	newestFirst := cmd.Flags().Bool("newest-first", false, "list the newest first, and not the oldest")
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, group string) error {
		req := &arusv1.ListDeadLettersRequest{Group: group, Filter: conditions.filter(), NewestFirst: *newestFirst}
		return listing[*arusv1.DeadLetter]{
			titles: []any{"OFFSET", "TIME", "SOURCE", "KEY", "VALUE", "ATTEMPTS", "ERROR"},
			row:    deadLetterRow,
			object: func(d *arusv1.DeadLetter) any { return deadLetterObject(group, d) },
			empty:  noLetters(req.GetFilter()),
		}.print(a, admin.SearchDeadLetters(ctx, req))
	})
	return cmd
}

func noLetters(filter *arusv1.DeadLetterFilter) string {
	if filter != nil {
		return "No dead letter matches."
	}
	return "The group has no dead letters."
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
	stored := recordOf(d.GetRecord())
	stored.Topic, stored.Offset, stored.Time = names.DeadLetterTopic(group), d.GetOffset(), d.GetTime().AsTime()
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

// recordOf returns the fields of a record that its producer gave.
func recordOf(sent *arusv1.Record) arus.Record {
	r := arus.Record{Key: sent.GetKey(), Value: sent.GetValue(), Route: sent.GetRoute()}
	if sent != nil && sent.ProducerTimeMs != nil {
		r.ProducerTime = time.UnixMilli(sent.GetProducerTimeMs())
	}
	for _, h := range sent.GetHeaders() {
		r.Headers = append(r.Headers, arus.Header{Name: h.GetName(), Value: h.GetValue(), Null: h.GetNullValue()})
	}
	return r
}
