package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/recordio"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/input"
)

func (a *app) scheduleCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "schedule", Short: "List and cancel the records that wait to be appended to a topic"}
	cmd.AddCommand(a.scheduleList(), a.scheduleCancel())
	return cmd
}

var errOneKey = errors.New("give one key at a time")

func (a *app) scheduleList() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list TOPIC",
		Short: "List a topic's scheduled records, the earliest due first",
		Long: `List a topic's scheduled records, the earliest due first. A record's id is PARTITION@OFFSET.
The table shortens long text; JSON has all of it, with "time" as when the record is due.`,
		Example: `  arus schedule list reminders
  arus schedule list reminders --key order-7 --output json`,
		Args:              arguments("TOPIC"),
		ValidArgsFunction: a.oneTopic(),
	}
	req := &arusv1.ListScheduledRecordsRequest{PageSize: tableRows}
	keyFlags(cmd.Flags(), "only the records with this `KEY`", func(key []byte) error {
		if req.KeyForm != nil {
			return errOneKey
		}
		req.KeyForm = &arusv1.ListScheduledRecordsRequest_KeyBase64{KeyBase64: key}
		return nil
	})
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, topic string) error {
		req.Topic = topic
		empty := "The topic has no scheduled records."
		if req.KeyForm != nil {
			empty = "No scheduled record has that key."
		}
		return listing[*arusv1.ScheduledRecord]{
			titles: []any{"ID", "DUE", "KEY", "VALUE"},
			row:    scheduledRow,
			object: func(r *arusv1.ScheduledRecord) any { return scheduledObject(topic, r) },
			empty:  empty,
		}.print(a, admin.ListScheduledRecords(ctx, req))
	})
	return cmd
}

func scheduledRow(r *arusv1.ScheduledRecord) []any {
	return []any{
		fmt.Sprintf("%d@%d", r.GetId().GetPartition(), r.GetId().GetOffset()),
		r.GetDueTime().AsTime().Format(time.RFC3339),
		ui.Clip(string(r.GetRecord().GetKey()), cellWidth/2),
		ui.Clip(string(r.GetRecord().GetValue()), cellWidth),
	}
}

func scheduledObject(topic string, r *arusv1.ScheduledRecord) recordio.Object {
	record := recordOf(r.GetRecord())
	record.Topic, record.Partition, record.Offset = topic, r.GetId().GetPartition(), r.GetId().GetOffset()
	record.Time = r.GetDueTime().AsTime()
	return recordio.ObjectOf(&record)
}

func (a *app) scheduleCancel() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cancel TOPIC",
		Short: "Discard scheduled records before they are appended",
		Long: `Discard scheduled records before they are appended. Choose them with --id, --key or --all.

With --key or --all, it counts them first and asks, unless it is given --yes.
It then cancels those that match at that moment. With --id, it fails if some
record is no longer scheduled, and still cancels the others.`,
		Example: `  arus schedule cancel reminders --id 0@17
  arus schedule cancel reminders --key order-7 --yes
  arus schedule cancel reminders --all`,
		Args:              arguments("TOPIC"),
		ValidArgsFunction: a.oneTopic(),
	}
	req := new(arusv1.CancelScheduledRecordsRequest)
	given := map[[2]int64]bool{}
	cmd.Flags().Func("id", "the record with this `PARTITION@OFFSET`; may be repeated", func(s string) error {
		id, err := parseScheduledID(s)
		if pair := [2]int64{int64(id.GetPartition()), id.GetOffset()}; err == nil && !given[pair] {
			given[pair] = true
			req.Ids = append(req.Ids, id)
		}
		return err
	})
	keyFlags(cmd.Flags(), "the records with this `KEY`", func(key []byte) error {
		if req.KeyForm != nil {
			return errOneKey
		}
		req.KeyForm = &arusv1.CancelScheduledRecordsRequest_KeyBase64{KeyBase64: key}
		return nil
	})
	cmd.Flags().BoolVar(&req.All, "all", false, "all of the topic's scheduled records")
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, topic string) error {
		byID, byKey := len(req.Ids) > 0, req.KeyForm != nil
		if byID && byKey || req.All == (byID || byKey) {
			return usagef("choose the records with one of --id, --key and --all")
		}
		req.Topic = topic
		return a.cancelScheduled(ctx, admin, req)
	})
	return cmd
}

func parseScheduledID(s string) (*arusv1.ScheduledId, error) {
	before, after, _ := strings.Cut(input.Trim(s), "@")
	partition, partitionErr := strconv.ParseUint(before, 10, 31)
	offset, offsetErr := strconv.ParseUint(after, 10, 63)
	if partitionErr != nil || offsetErr != nil {
		return nil, errors.New("use PARTITION@OFFSET as `arus schedule list` shows it, such as 0@17")
	}
	return &arusv1.ScheduledId{Partition: int32(partition), Offset: int64(offset)}, nil
}

func (a *app) cancelScheduled(ctx context.Context, admin *arus.Admin, req *arusv1.CancelScheduledRecordsRequest) error {
	topic := req.GetTopic()
	if len(req.Ids) == 0 {
		if err := a.confirmCancel(ctx, admin, req); err != nil {
			return err
		}
	}
	done := a.working("Cancelling scheduled records of " + topic)
	reply, err := admin.CancelScheduledRecords(ctx, req)
	done()
	if err != nil {
		return err
	}
	count := reply.GetCancelled()
	if missing := int64(len(req.Ids)) - count; missing > 0 {
		return fmt.Errorf("cancelled %d of %s; the rest were appended or cancelled already, or never scheduled", count, ui.Count(len(req.Ids), "record"))
	}
	return a.report(map[string]any{"topic": topic, "cancelled": count}, "Cancelled %s of topic %s.", ui.Count(count, "scheduled record"), topic)
}

// confirmCancel counts the records and asks. It ties the request to the topic that it counted in.
func (a *app) confirmCancel(ctx context.Context, admin *arus.Admin, req *arusv1.CancelScheduledRecordsRequest) error {
	return a.confirm("Cancel them in topic "+req.GetTopic()+"?", func(w io.Writer) error {
		done := a.working("Counting the scheduled records of " + req.GetTopic())
		preview, err := admin.CancelScheduledRecords(ctx, &arusv1.CancelScheduledRecordsRequest{
			Topic: req.GetTopic(), KeyForm: req.KeyForm, All: req.GetAll(), DryRun: true,
		})
		done()
		if err != nil {
			return err
		}
		req.TopicId = preview.GetTopicId()
		_, err = fmt.Fprintf(w, "This discards %s for good.\n", ui.Count(preview.GetCancelled(), "scheduled record"))
		return err
	})
}
