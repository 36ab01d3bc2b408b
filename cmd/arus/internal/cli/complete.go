package cli

import (
	"context"
	"iter"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/input"
)

// completionTimeout keeps a broker that does not answer from freezing a shell.
const completionTimeout = 2 * time.Second

// choiceFlag declares a flag that takes one of some words, and completes them.
func choiceFlag(cmd *cobra.Command, flags *pflag.FlagSet, name, fallback, usage string, choices ...string) *flagval.Value[string] {
	value := flagval.New(strings.Join(choices, "|"), fallback, flagval.OneOf(choices...))
	flags.Var(value, name, usage)
	completeWords(cmd, name, choices...)
	return value
}

// switchFlag declares a flag that is on when it is named, off with =false, and otherwise not given.
func switchFlag(cmd *cobra.Command, name, usage string) *flagval.Value[bool] {
	value := flagval.New("bool", "", input.Bool)
	cmd.Flags().VarPF(value, name, "", usage).NoOptDefVal = "true"
	return value
}

// positionFlag declares a flag that takes a position in a partition, which help calls POS.
func positionFlag(cmd *cobra.Command, name, fallback, usage string) *flagval.Value[arus.Position] {
	value := flagval.New("POS", fallback, flagval.Position)
	cmd.Flags().Var(value, name, usage+": earliest, latest, an offset, a date or a time (in UTC unless it has a zone), or an age such as 2h")
	completeWords(cmd, name, "earliest", "latest")
	return value
}

func completeWords(cmd *cobra.Command, flag string, words ...string) {
	must(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}

func (a *app) topicNames() cobra.CompletionFunc {
	return completeNames(a, (*arus.Admin).ListTopics, (*arusv1.Topic).GetName)
}

func (a *app) groupNames() cobra.CompletionFunc {
	return completeNames(a, (*arus.Admin).ListGroups, func(g *arusv1.GroupSummary) string { return g.GetGroup().GetName() })
}

// completeNames offers what the broker lists, and nothing if it cannot be asked.
func completeNames[T any](a *app, list func(*arus.Admin, context.Context) iter.Seq2[T, error], nameOf func(T) string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
		client, err := a.newClient()
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer client.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		for item, err := range list(client.Admin(), ctx) {
			if err == nil && strings.HasPrefix(nameOf(item), prefix) {
				names = append(names, nameOf(item))
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// firstArgument uses complete for the first argument. For later arguments it offers nothing, and returns the directive
// rest.
func firstArgument(complete cobra.CompletionFunc, rest cobra.ShellCompDirective) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, rest
		}
		return complete(cmd, args, prefix)
	}
}

func (a *app) oneTopic() cobra.CompletionFunc {
	return firstArgument(a.topicNames(), cobra.ShellCompDirectiveNoFileComp)
}

func (a *app) oneGroup() cobra.CompletionFunc {
	return firstArgument(a.groupNames(), cobra.ShellCompDirectiveNoFileComp)
}

func (a *app) oneBroker() cobra.CompletionFunc {
	list := func(admin *arus.Admin, ctx context.Context) iter.Seq2[*arusv1.BrokerStatus, error] {
		cluster, _ := admin.DescribeCluster(ctx) // With no answer there is nothing to offer.
		return each(cluster.GetBrokers())
	}
	ids := completeNames(a, list, func(b *arusv1.BrokerStatus) string { return idText(b.GetNodeId()) })
	return firstArgument(ids, cobra.ShellCompDirectiveNoFileComp)
}
