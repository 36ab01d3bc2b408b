package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/cli/flagval"
	"github.com/arusmq/arus/internal/cli/ui"
)

func (a *app) groupCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "group", Short: "Create, show, move and delete consumer groups"}
	cmd.AddCommand(a.groupCreate(), a.groupList(), a.groupDescribe(), a.groupUpdate(), a.groupSeek(), a.groupDelete())
	return cmd
}

// groupFlags are the settings that create and update share.
type groupFlags struct {
	bind        []string
	from        *flagval.Value[arus.Position]
	maxAttempts *flagval.Value[int32]
	backoff     *flagval.Value[time.Duration]
}

func (a *app) newGroupFlags(cmd *cobra.Command) *groupFlags {
	f := &groupFlags{
		from:        positionFlag(cmd, "from", "earliest", "where the group starts in each --bind"),
		maxAttempts: flagval.New("N", "", flagval.AtLeast[int32](0)),
		backoff:     flagval.New("DURATION", "", flagval.Duration),
	}
	cmd.Flags().StringArrayVar(&f.bind, "bind", nil, "a `TOPIC` for the group to read; may be repeated")
	cmd.Flags().Var(f.maxAttempts, "max-attempts", "failures before a record is dead-lettered, or 0 to try forever (3 at first)")
	cmd.Flags().Var(f.backoff, "backoff", "the wait after a record's first failure, which then doubles (1s at first)")
	must(cmd.RegisterFlagCompletionFunc("bind", a.topicNames()))
	return f
}

func (f *groupFlags) config() *arusv1.GroupConfig {
	config := &arusv1.GroupConfig{MaxAttempts: f.maxAttempts.Given()}
	if backoff := f.backoff.Given(); backoff != nil {
		config.Backoff = durationpb.New(*backoff)
	}
	return config
}

func (f *groupFlags) bindings() (bindings []*arusv1.Binding, _ error) {
	if len(f.bind) == 0 && f.from.Given() != nil {
		return nil, usagef("--from says where a --bind starts; to move a group, use `arus group seek`")
	}
	for _, topic := range f.bind {
		if strings.Contains(topic, ":") {
			return nil, usagef("--bind %.64q: this version has no route patterns; bind the whole topic", topic)
		}
		bindings = append(bindings, &arusv1.Binding{Topic: topic, Start: f.from.Get().Proto()})
	}
	return bindings, nil
}

func parseMode(s string) (arusv1.GroupMode, error) {
	switch s {
	case "stream":
		return arusv1.GroupMode_GROUP_MODE_STREAM, nil
	case "queue":
		return 0, errors.New("this version has no queue groups; use stream")
	}
	return 0, errors.New("use stream")
}

func (a *app) groupCreate() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Create a group",
		Long:  "Create a group with chosen settings. Otherwise its first member creates it with the defaults.",
		Example: `  arus group create billing --bind orders
  arus group create alerts --bind orders --from latest --max-attempts 5 --backoff 10s`,
		Args: arguments("NAME"),
	}
	f, mode := a.newGroupFlags(cmd), flagval.New("MODE", "stream", parseMode)
	cmd.Flags().Var(mode, "mode", "how members share records; in stream mode each partition has one owner")
	completeWords(cmd, "mode", "stream")
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, name string) error {
		bindings, err := f.bindings()
		if err != nil {
			return err
		}
		group, err := admin.CreateGroup(ctx, &arusv1.CreateGroupRequest{Name: name, Mode: mode.Get(), Config: f.config(), Bindings: bindings})
		if err != nil {
			return err
		}
		return a.report(groupObjectOf(group), "Created group %s.", name)
	})
	return cmd
}

func (a *app) groupList() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List groups with their lag",
		Example: "  arus group list --output json",
		Args:    arguments(),
		RunE: a.withAdmin(func(ctx context.Context, admin *arus.Admin, _ string) error {
			return groupListing.print(a, admin.ListGroups(ctx))
		}),
	}
}

func (a *app) groupDescribe() *cobra.Command {
	return &cobra.Command{
		Use:               "describe NAME",
		Short:             "Show a group's members, and its lag in each partition",
		Example:           "  arus group describe billing",
		Args:              arguments("NAME"),
		ValidArgsFunction: a.oneGroup(),
		RunE: a.withAdmin(func(ctx context.Context, admin *arus.Admin, name string) error {
			group, err := admin.DescribeGroup(ctx, name)
			if err != nil {
				return err
			}
			return a.printGroup(group)
		}),
	}
}

func (a *app) groupUpdate() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update NAME",
		Short: "Change a group's settings and topics",
		Example: `  arus group update billing --max-attempts 10
  arus group update billing --bind refunds --from latest --unbind quotes`,
		Args:              arguments("NAME"),
		ValidArgsFunction: a.oneGroup(),
	}
	f := a.newGroupFlags(cmd)
	unbind := cmd.Flags().StringArray("unbind", nil, "a `TOPIC` to stop reading, and drop the offsets of; may be repeated")
	must(cmd.RegisterFlagCompletionFunc("unbind", a.topicNames()))
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, name string) error {
		bindings, err := f.bindings()
		if err != nil {
			return err
		}
		request := &arusv1.UpdateGroupRequest{Name: name, Config: f.config(), Bind: bindings}
		for _, topic := range *unbind {
			request.Unbind = append(request.Unbind, &arusv1.Binding{Topic: topic})
		}
		if proto.Size(request.GetConfig())+len(bindings)+len(*unbind) == 0 {
			return usagef("there is nothing to change; give a setting such as --max-attempts")
		}
		current, err := admin.DescribeGroup(ctx, name)
		if err != nil {
			return err
		}
		if err := refuseNewStart(current.GetSummary().GetGroup(), f.bind, f.from); err != nil {
			return err
		}
		if len(*unbind) > 0 {
			if err := a.confirm("Update group "+name+"?", func(w io.Writer) error { return previewUnbind(w, current, *unbind) }); err != nil {
				return err
			}
		}
		group, err := admin.UpdateGroup(ctx, request)
		if err != nil {
			return err
		}
		return a.report(groupObjectOf(group), "Updated group %s.", name)
	})
	return cmd
}

// refuseNewStart refuses a --from that the broker would ignore, because the
// group already has offsets in one of these topics.
func refuseNewStart(group *arusv1.Group, topics []string, from *flagval.Value[arus.Position]) error {
	for _, bound := range topicsOf(group) {
		if from.Given() != nil && slices.Contains(topics, bound) {
			return fmt.Errorf("group %s already has offsets in %s, and --from does not move them; use `arus group seek %[1]s --to %[3]s --topic %[2]s`",
				group.GetName(), bound, from)
		}
	}
	return nil
}

func previewUnbind(w io.Writer, described *arusv1.DescribeGroupResponse, topics []string) error {
	group := described.GetSummary().GetGroup()
	for _, topic := range topics {
		if !slices.Contains(topicsOf(group), topic) {
			return fmt.Errorf("group %s does not read the topic %.249q", group.GetName(), topic)
		}
		var lag int64
		for _, p := range described.GetPartitions() {
			if p.GetTopic() == topic {
				lag += p.GetLag()
			}
		}
		fmt.Fprintf(w, "This drops the group's offsets in %s, where it has %s left to process.\n", topic, ui.Count(lag, "record"))
	}
	return nil
}

func (a *app) groupSeek() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "seek NAME --to POS",
		Short: "Move a group back or forward, even while it runs",
		Example: `  arus group seek billing --to 2h
  arus group seek billing --to 1042 --topic orders --partition 3`,
		Args:              arguments("NAME"),
		ValidArgsFunction: a.oneGroup(),
	}
	to := positionFlag(cmd, "to", "", "where to move")
	topic, partition := flagval.New("TOPIC", "", flagval.NotEmpty), flagval.New("N", "", flagval.AtLeast[int32](0))
	cmd.Flags().Var(topic, "topic", "move only in this topic")
	cmd.Flags().Var(partition, "partition", "move only in this partition of --topic")
	must(cmd.MarkFlagRequired("to"))
	must(cmd.RegisterFlagCompletionFunc("topic", a.topicNames()))
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, name string) error {
		if partition.Given() != nil && topic.Given() == nil {
			return usagef("--partition needs --topic")
		}
		seek := func(dryRun bool) ([]*arusv1.Move, error) {
			return admin.SeekGroup(ctx, &arusv1.SeekGroupRequest{
				Name: name, To: to.Get().Proto(), Topic: topic.Get(), Partition: partition.Given(), DryRun: dryRun,
			})
		}
		if err := a.confirm("Move group "+name+"?", func(w io.Writer) error {
			moves, err := seek(true)
			if err != nil {
				return err
			}
			return moveListing.printTable(w, w, each(moves))
		}); err != nil {
			return err
		}
		moves, err := seek(false)
		if err != nil {
			return err
		}
		return moveListing.print(a, each(moves))
	})
	return cmd
}

func (a *app) groupDelete() *cobra.Command {
	return &cobra.Command{
		Use:               "delete NAME",
		Short:             "Delete a group that has no members, with its offsets and dead letters",
		Example:           "  arus group delete billing --yes",
		Args:              arguments("NAME"),
		ValidArgsFunction: a.oneGroup(),
		RunE: a.withAdmin(func(ctx context.Context, admin *arus.Admin, name string) error {
			if err := a.confirm("Delete group "+name+"?", func(w io.Writer) error {
				group, err := admin.DescribeGroup(ctx, name)
				if err != nil {
					return err
				}
				_, err = fmt.Fprintf(w, "This deletes the group's offsets in %s, and %s.\n",
					ui.Count(len(group.GetPartitions()), "partition"), ui.Count(group.GetSummary().GetDeadLetters(), "dead letter"))
				return err
			}); err != nil {
				return err
			}
			if err := admin.DeleteGroup(ctx, name); err != nil {
				return err
			}
			return a.report(deleted{name, true}, "Deleted group %s.", name)
		}),
	}
}
