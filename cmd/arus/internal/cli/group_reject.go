package cli

import (
	"context"
	"unicode/utf8"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

type rejectedObject struct {
	Group     string `json:"group"`
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Member    string `json:"member"`
}

func (a *app) groupReject() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reject NAME --topic TOPIC --partition N --offset N",
		Short: "Dead-letter one record, so that the group gets past it",
		Long: `Dead-letter one record, so that the group gets past it. "arus group describe" shows
the records that hold a group up, and "arus dlq redrive" gives one back.

In a queue it may be any record that is not settled, even one that a member holds.
In a stream group it must be the partition's next record.`,
		Example: `  arus group reject billing --topic orders --partition 3 --offset 1042
  arus group reject billing --topic _retry.billing --partition 0 --offset 7 --reason 'bad address'`,
		Args:              arguments("NAME"),
		ValidArgsFunction: a.oneGroup(),
	}
	topic := flagval.New("TOPIC", "", flagval.Name)
	partition := flagval.New("N", "", flagval.AtLeast[int32](0))
	offset := flagval.New("N", "", flagval.AtLeast[int64](0))
	cmd.Flags().Var(topic, "topic", "the record's topic; _retry.NAME for a redriven one")
	cmd.Flags().Var(partition, "partition", "its partition")
	cmd.Flags().Var(offset, "offset", "its offset")
	reason := cmd.Flags().String("reason", "", "the `TEXT` of the dead letter's error (default \"rejected by an operator\")")
	for _, flag := range []string{"topic", "partition", "offset"} {
		must(cmd.MarkFlagRequired(flag))
	}
	must(cmd.RegisterFlagCompletionFunc("topic", a.topicNames()))
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, name string) error {
		if !utf8.ValidString(*reason) {
			return usagef("--reason must be UTF-8")
		}
		reply, err := admin.RejectRecord(ctx, &arusv1.RejectRecordRequest{
			Group: name, Topic: topic.Get(), Partition: partition.Get(), Offset: offset.Given(), Reason: *reason,
		})
		if err != nil {
			return err
		}
		rejected := rejectedObject{Group: name, Topic: topic.Get(), Partition: partition.Get(), Offset: offset.Get(), Member: reply.GetMember()}
		if rejected.Member != "" {
			a.warn([]string{"member " + rejected.Member + " may have been working on the record, and may still finish it"})
		}
		return a.report(rejected, "Offset %d of %s partition %d is now a dead letter of group %s.", rejected.Offset, rejected.Topic, rejected.Partition, name)
	})
	return cmd
}
