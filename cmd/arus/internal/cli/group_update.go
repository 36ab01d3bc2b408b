package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func (a *app) groupUpdate() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update NAME",
		Short: "Change a group's settings and bindings",
		Long: `Change the settings that are given, remove each --unbind and add each --bind.
A new binding to a topic that the group reads applies from where the group is.
It asks before the group loses offsets, or records that it would have been given.`,
		Example: `  arus group update billing --max-attempts 10
  arus group update billing --bind refunds --from latest --unbind quotes
  arus group update workers --bind urgent-jobs --priority 9
  arus group update shipping --unbind 'orders:eu.*.paid' --bind 'orders:#.paid'`,
		Args:              arguments("NAME"),
		ValidArgsFunction: a.oneGroup(),
	}
	f, mode := a.newGroupFlags(cmd), modeFlag(cmd, "", "the mode that the group must have, which is fixed at creation")
	cmd.Flags().StringArrayVar(&f.unbind, "unbind", nil,
		"a binding to remove, as `TOPIC[:PATTERN]`; with no filter, all of that topic's; may be repeated")
	must(cmd.RegisterFlagCompletionFunc("unbind", a.topicNames()))
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, name string) error {
		bind, unbind, err := f.bindings()
		if err != nil {
			return err
		}
		request := &arusv1.UpdateGroupRequest{Name: name, Config: f.config(), Bind: bind, Unbind: unbind}
		if proto.Size(request.GetConfig())+len(bind)+len(unbind) == 0 && mode.Given() == nil {
			return usagef("there is nothing to change; give a setting such as --max-attempts")
		}
		current, err := admin.DescribeGroup(ctx, name)
		if err != nil {
			return err
		}
		group := current.GetSummary().GetGroup()
		if err := cmp.Or(refuseOtherMode(group, mode), refuseNewStart(group, topicsOf(bind), f.from), refuseUnknownBindings(group, unbind)); err != nil {
			return err
		}
		released, err := risksOfNotRetaining(ctx, admin, current, request.GetConfig())
		if err != nil {
			return err
		}
		if err := a.confirmRisks("Update group "+name+"?", append(risksOfUnbinding(current, request), released...)); err != nil {
			return err
		}
		updated, err := admin.UpdateGroup(ctx, request)
		if err != nil {
			return err
		}
		a.warn(updated.GetWarnings())
		return a.report(groupObjectOf(updated.GetGroup()), "Updated group %s.", name)
	})
	return cmd
}

// removes reports whether the --unbind value unbind removes the existing binding bound.
func removes(unbind, bound *arusv1.Binding) bool {
	return unbind.GetTopic() == bound.GetTopic() && (unbind.GetFilter() == nil || proto.Equal(unbind.GetFilter(), bound.GetFilter()))
}

func refuseUnknownBindings(group *arusv1.Group, unbind []*arusv1.Binding) error {
	for _, u := range unbind {
		if !slices.ContainsFunc(group.GetBindings(), func(b *arusv1.Binding) bool { return removes(u, b) }) {
			return fmt.Errorf("group %s has no binding %s; `arus group describe %[1]s` shows those that it has", group.GetName(), bindingText(u))
		}
	}
	return nil
}

// risksOfUnbinding says which offsets a request drops, and which records the group stops choosing.
func risksOfUnbinding(current *arusv1.DescribeGroupResponse, request *arusv1.UpdateGroupRequest) (risks []string) {
	before := current.GetSummary().GetGroup().GetBindings()
	after := slices.DeleteFunc(slices.Clone(before), func(b *arusv1.Binding) bool {
		return slices.ContainsFunc(request.GetUnbind(), func(u *arusv1.Binding) bool { return removes(u, b) })
	})
	after = append(after, request.GetBind()...)

	for _, topic := range topicsOf(request.GetUnbind()) {
		left := bindingsTo(topic, after)
		if len(left) == 0 {
			risks = append(risks, fmt.Sprintf("This drops the group's offsets in %s, where it has %s left to process.", topic, lagIn(current, topic)))
			continue
		}
		for _, old := range bindingsTo(topic, before) {
			if !slices.ContainsFunc(left, func(b *arusv1.Binding) bool { return covers(b.GetFilter(), old.GetFilter()) }) {
				risks = append(risks, fmt.Sprintf("The group will pass over records that only the binding %s chooses, stored already or not.", bindingText(old)))
			}
		}
	}
	return risks
}

// risksOfNotRetaining says which topics could delete records that the group has yet to process.
func risksOfNotRetaining(ctx context.Context, admin *arus.Admin, current *arusv1.DescribeGroupResponse, change *arusv1.GroupConfig) (risks []string, _ error) {
	group := current.GetSummary().GetGroup()
	if change.Retains == nil || change.GetRetains() || !group.GetConfig().GetRetains() {
		return nil, nil
	}
	for _, topic := range topicsOf(group.GetBindings()) {
		metadata, err := admin.Metadata(ctx, topic)
		switch left := lagIn(current, topic); {
		case left.records == 0 && left.unreadable == 0:
		case isDenied(err): // Updating a group needs no permission on the topic, so warn without knowing its retention.
			risks = append(risks, fmt.Sprintf("Topic %s may no longer keep records for the group, which has %s left to process there.", topic, left))
		case err != nil:
			return nil, err
		case keepsRecordsFor(group, metadata.GetTopic().GetConfig().GetRetention()):
			risks = append(risks, fmt.Sprintf("Topic %s will no longer keep records for the group, which has %s left to process there.", topic, left))
		}
	}
	return risks, nil
}

// keepsRecordsFor reports whether a topic with this retention keeps records longer for the group when the group has
// --retains set.
func keepsRecordsFor(group *arusv1.Group, retention *arusv1.Retention) bool {
	return retention.GetUntilAcked() || isQueue(group) && retention.GetAge() != nil
}

// A lag is a number of records, or a bound on it.
type lag struct {
	records    int64
	atMost     bool
	unreadable int32 // how many partitions cannot be read, and are not counted
}

func (l lag) String() string {
	text := ui.Count(l.records, "record")
	if l.atMost {
		text = "at most " + text
	}
	switch {
	case l.unreadable == 0:
		return text
	case l.records == 0:
		return fmt.Sprintf("an unknown number of records (%s cannot be read)", ui.Count(l.unreadable, "partition"))
	}
	return fmt.Sprintf("%s (not counting %s that cannot be read)", text, ui.Count(l.unreadable, "partition"))
}

func lagIn(group *arusv1.DescribeGroupResponse, topic string) (sum lag) {
	for _, p := range group.GetPartitions() {
		switch {
		case p.GetTopic() != topic:
		case p.GetError() != nil:
			sum.unreadable++
		default:
			sum.records += p.GetLag()
			sum.atMost = sum.atMost || p.GetLagAtMost()
		}
	}
	return sum
}
