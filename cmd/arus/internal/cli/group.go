package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func (a *app) groupCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "group", Short: "Create, show, move and delete consumer groups"}
	cmd.AddCommand(a.groupCreate(), a.groupList(), a.groupDescribe(), a.groupUpdate(), a.groupSeek(), a.groupReject(), a.groupDelete())
	return cmd
}

func (a *app) groupCreate() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Create a group",
		Long: `Create a group with chosen settings. Otherwise its first member creates it with the defaults.

In a stream group each partition has one owner. In a queue group any member gets
any record, and only the records of one key wait for each other.

A PATTERN matches routes word by word: * stands for one word and # for any number.`,
		Example: `  arus group create billing --bind orders
  arus group create alerts --bind orders --from latest --max-attempts 5 --backoff 10s
  arus group create shipping --mode queue --bind 'orders:*.paid' --header express
  arus group create alarms --mode queue --bind pages --priority 9 --ttl 10m`,
		Args: arguments("NAME"),
	}
	f, mode := a.newGroupFlags(cmd), modeFlag(cmd, "stream", "whether members share partitions or single records")
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, name string) error {
		bindings, _, err := f.bindings()
		if err != nil {
			return err
		}
		if order := f.keyOrder.Given(); order != nil && !*order && mode.Get() != "queue" {
			return usagef("--key-order=false needs --mode queue; a stream group keeps each partition in order")
		}
		created, err := admin.CreateGroup(ctx, &arusv1.CreateGroupRequest{Name: name, Mode: modes[mode.Get()], Config: f.config(), Bindings: bindings})
		if err != nil {
			return err
		}
		a.warn(created.GetWarnings())
		return a.report(groupObjectOf(created.GetGroup()), "Created group %s.", name)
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
		Short:             "Show a group's bindings, members and lag, and what holds it up",
		Example:           "  arus group describe billing",
		Args:              arguments("NAME"),
		ValidArgsFunction: a.oneGroup(),
		RunE: a.withAdmin(func(ctx context.Context, admin *arus.Admin, name string) error {
			group, err := admin.DescribeGroup(ctx, name)
			if err != nil {
				return err
			}
			defer a.sayLagLacks(ctx, admin, group.GetSummary().GetGroup()) // It comes after the table.
			return a.printGroup(group)
		}),
	}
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
