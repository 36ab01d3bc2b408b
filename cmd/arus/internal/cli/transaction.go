package cli

import (
	"context"
	"fmt"
	"io"
	"iter"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/cmd/arus/internal/cli/recordio"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func (a *app) transactionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "transaction", Short: "List and abort transactions, and delete producers' names"}
	cmd.AddCommand(a.transactionList(), a.transactionAbort(), a.transactionDelete())
	return cmd
}

func (a *app) transactionList() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the transactions that are under way",
		Long: `List the transactions that are under way, by their producers' names. The readers
of a transaction's partitions wait for it. A name that begins with @ was picked
by the broker. Under access rules, only the names that you have a grant on are
listed.`,
		Example: `  arus transaction list
  arus transaction list --all --output json`,
		Args: arguments(),
	}
	all := cmd.Flags().Bool("all", false, "also list the producers that have no transaction under way")
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, _ string) error {
		list := transactionListing
		if *all {
			list.empty = "No producer that you may see has a name."
		}
		return list.print(a, admin.ListTransactions(ctx, &arusv1.ListTransactionsRequest{WithIdle: *all}))
	})
	return cmd
}

func (a *app) transactionAbort() *cobra.Command {
	return &cobra.Command{
		Use:   "abort PRODUCER",
		Short: "Abort a producer's open transaction, so that readers need not wait for it",
		Long: `Abort the transaction that a producer has open, so that readers need not wait for
its timeout. No reader gets its records. The producer learns of that when it
next sends or commits, and can go on with another transaction.`,
		Example:           "  arus transaction abort nightly-load",
		Args:              arguments("PRODUCER"),
		ValidArgsFunction: a.oneProducer(false),
		RunE: a.withAdmin(func(ctx context.Context, admin *arus.Admin, name string) error {
			status, err := findProducer(ctx, admin, name)
			if err != nil {
				return err
			}
			var aborted *arusv1.TransactionStatus
			if status.GetState() == arusv1.TransactionState_TRANSACTION_STATE_OPEN {
				if err := a.confirm("Abort the transaction of "+name+"?", previewProducer(status, "No reader will get its records.")); err != nil {
					return err
				}
				if aborted, err = admin.AbortTransaction(ctx, name); err != nil {
					return err
				}
			}
			result := struct {
				Producer string `json:"producer"`
				Aborted  bool   `json:"aborted"`
			}{name, aborted != nil}
			if aborted == nil {
				return a.report(result, "Producer %s has no transaction open, so nothing was aborted.", name)
			}
			return a.report(result, "Aborted the transaction of producer %s.", name)
		}),
	}
}

func (a *app) transactionDelete() *cobra.Command {
	return &cobra.Command{
		Use:   "delete PRODUCER",
		Short: "Delete a producer's name and its checkpoint",
		Long: `Delete a producer's name and its checkpoint. A program that holds the name is
fenced, and its open transaction is aborted. The next one to open the name
starts from the beginning. Records that were committed stay.`,
		Example:           "  arus transaction delete nightly-load",
		Args:              arguments("PRODUCER"),
		ValidArgsFunction: a.oneProducer(true),
		RunE: a.withAdmin(func(ctx context.Context, admin *arus.Admin, name string) error {
			status, err := findProducer(ctx, admin, name)
			if err != nil {
				return err
			}
			effect := "This fences any program that holds the name, and aborts its open transaction."
			if status.GetCheckpointBytes() > 0 {
				effect += " Without its checkpoint, the next one may store the same records again."
			}
			if err := a.confirm("Delete producer "+name+"?", previewProducer(status, effect)); err != nil {
				return err
			}
			if _, err := admin.DeleteProducer(ctx, name); err != nil {
				return err
			}
			return a.report(deleted{Name: name, Deleted: true}, "Deleted producer %s.", name)
		}),
	}
}

func findProducer(ctx context.Context, admin *arus.Admin, name string) (*arusv1.TransactionStatus, error) {
	if name == "" { // The broker would list every producer.
		return nil, usagef("PRODUCER is empty")
	}
	for status, err := range admin.ListTransactions(ctx, &arusv1.ListTransactionsRequest{Producer: name, WithIdle: true}) {
		return status, err
	}
	return nil, fmt.Errorf("there is no producer %q that you have a grant on; `arus transaction list --all` shows those there are", name)
}

func previewProducer(status *arusv1.TransactionStatus, effect string) func(io.Writer) error {
	return func(w io.Writer) error {
		if err := transactionListing.printTable(w, w, each([]*arusv1.TransactionStatus{status})); err != nil {
			return err
		}
		_, err := fmt.Fprintln(w, effect)
		return err
	}
}

func (a *app) producerNames(withIdle bool) cobra.CompletionFunc {
	list := func(admin *arus.Admin, ctx context.Context) iter.Seq2[*arusv1.TransactionStatus, error] {
		return admin.ListTransactions(ctx, &arusv1.ListTransactionsRequest{WithIdle: withIdle})
	}
	return completeNames(a, list, func(s *arusv1.TransactionStatus) string { return s.GetTransaction().GetProducer() })
}

func (a *app) oneProducer(withIdle bool) cobra.CompletionFunc {
	return firstArgument(a.producerNames(withIdle), cobra.ShellCompDirectiveNoFileComp)
}

type transactionObject struct {
	Producer        string                  `json:"producer"`
	Number          uint64                  `json:"number"`
	State           string                  `json:"state"`
	StartTime       *string                 `json:"start_time"` // null while the producer is idle
	TimeoutSeconds  float64                 `json:"timeout_seconds"`
	Topics          []topicPartitionsObject `json:"topics"`
	Groups          []string                `json:"groups"`
	CheckpointBytes int32                   `json:"checkpoint_bytes"`
	LastUsedTime    string                  `json:"last_used_time"`
}

type topicPartitionsObject struct {
	Topic      string  `json:"topic"`
	Partitions []int32 `json:"partitions"`
}

func transactionObjectOf(s *arusv1.TransactionStatus) any {
	o := transactionObject{
		Producer: s.GetTransaction().GetProducer(), Number: s.GetTransaction().GetNumber(), State: transactionState(s),
		TimeoutSeconds: seconds(s.GetTimeout()), Groups: append([]string{}, s.GetGroups()...),
		CheckpointBytes: s.GetCheckpointBytes(), LastUsedTime: timeText(s.GetLastUsedTime()),
		Topics: mapped(s.GetTopics(), func(t *arusv1.TopicPartitions) topicPartitionsObject {
			return topicPartitionsObject{t.GetTopic(), t.GetPartitions()}
		}),
	}
	if s.GetStartTime() != nil {
		o.StartTime = new(timeText(s.GetStartTime()))
	}
	return o
}

func transactionState(s *arusv1.TransactionStatus) string {
	return strings.ToLower(strings.TrimPrefix(s.GetState().String(), "TRANSACTION_STATE_"))
}

var transactionListing = listing[*arusv1.TransactionStatus]{
	titles: []any{"PRODUCER", "STATE", "AGE", "TIMEOUT", "CHECKPOINT", "TOPICS"},
	row: func(s *arusv1.TransactionStatus) []any {
		opened, checkpoint, topics := "-", "-", "-"
		if s.GetStartTime() != nil {
			opened = since(s.GetStartTime().AsTime())
		}
		if s.GetCheckpointBytes() > 0 {
			checkpoint = ui.Bytes(s.GetCheckpointBytes())
		}
		if len(s.GetTopics()) > 0 {
			const longest = 60
			topics = ui.Clip(strings.Join(mapped(s.GetTopics(), (*arusv1.TopicPartitions).GetTopic), ", "), longest)
		}
		timeout := flagval.FormatDuration(s.GetTimeout().AsDuration())
		return []any{s.GetTransaction().GetProducer(), transactionState(s), opened, timeout, checkpoint, topics}
	},
	object: transactionObjectOf,
	empty:  "No transaction that you may see is under way.",
}

func timeText(t *timestamppb.Timestamp) string { return t.AsTime().Format(recordio.TimeLayout) }

// since returns the age of a broker's time by this machine's clock.
func since(t time.Time) string { return age(durationpb.New(max(time.Since(t), 0))) }
