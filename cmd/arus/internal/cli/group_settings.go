package cli

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

var modes = map[string]arusv1.GroupMode{"stream": arusv1.GroupMode_GROUP_MODE_STREAM, "queue": arusv1.GroupMode_GROUP_MODE_QUEUE}

func modeFlag(cmd *cobra.Command, fallback, usage string) *flagval.Value[string] {
	return choiceFlag(cmd, cmd.Flags(), "mode", fallback, usage, "stream", "queue")
}

// groupFlags are the settings that create and update share.
type groupFlags struct {
	bind, unbind          []string
	filter                *filterFlags
	from                  *flagval.Value[arus.Position]
	priority, maxAttempts *flagval.Value[int32]
	backoff, ttl          *flagval.Value[time.Duration]
	keyOrder, retains     *flagval.Value[bool]
}

func (a *app) newGroupFlags(cmd *cobra.Command) *groupFlags {
	f := &groupFlags{
		filter:      newFilterFlags(cmd, "for each binding named"),
		from:        positionFlag(cmd, "from", "earliest", "where the group starts in each --bind"),
		maxAttempts: flagval.New("N", "", flagval.AtLeast[int32](0)),
		backoff:     flagval.New("DURATION", "", flagval.Duration),
		ttl:         flagval.New("DURATION", "", parseTTL),
		priority:    flagval.New("N", "", flagval.AtLeast[int32](0)),
		keyOrder:    switchFlag(cmd, "key-order", "a queue hands out one record of a key at a time, in order (true at first)"),
		retains:     switchFlag(cmd, "retains", "until-acked topics, and for a queue those that expire too, keep what the group has yet to settle (true at first)"),
	}
	cmd.Flags().StringArrayVar(&f.bind, "bind", nil, "a topic to read, or the routes of it that match, as `TOPIC[:PATTERN]`; may be repeated")
	cmd.Flags().Var(f.maxAttempts, "max-attempts", "failures before a record is dead-lettered, or 0 to try forever (3 at first)")
	cmd.Flags().Var(f.backoff, "backoff", "the wait after a record's first failure, which then doubles (1s at first)")
	cmd.Flags().Var(f.ttl, "ttl", "a queue dead-letters a record that it has not delivered within this time, or 0 for no limit (0 at first)")
	cmd.Flags().Var(f.priority, "priority", "a queue's priority for the topic of each --bind, from 0 to 255; higher goes first (0 at first)")
	must(cmd.RegisterFlagCompletionFunc("bind", a.topicNames()))
	return f
}

func (f *groupFlags) config() *arusv1.GroupConfig {
	config := &arusv1.GroupConfig{MaxAttempts: f.maxAttempts.Given(), KeyOrder: f.keyOrder.Given(), Retains: f.retains.Given()}
	if backoff := f.backoff.Given(); backoff != nil {
		config.Backoff = durationpb.New(*backoff)
	}
	if ttl := f.ttl.Given(); ttl != nil {
		config.Ttl = durationpb.New(*ttl)
	}
	return config
}

func (f *groupFlags) bindings() (bind, unbind []*arusv1.Binding, err error) {
	switch {
	case len(f.bind) == 0 && f.from.Given() != nil:
		return nil, nil, usagef("--from says where a --bind starts; to move a group, use `arus group seek`")
	case len(f.bind) == 0 && f.priority.Given() != nil:
		return nil, nil, usagef("--priority is part of a binding; give the binding with --bind, as `arus group describe` shows it")
	case len(f.bind)+len(f.unbind) == 0 && f.filter.given():
		return nil, nil, usagef("--key, --header and --match are part of a binding; give its topic with --bind")
	}
	if bind, err = parseBindings(f.bind, f.filter); err != nil {
		return nil, nil, err
	}
	for _, b := range bind {
		b.Start = f.from.Get().Proto()
		b.Priority = f.priority.Given()
	}
	unbind, err = parseBindings(f.unbind, f.filter)
	return bind, unbind, err
}

// refuseNewStart refuses a --from that the broker would ignore, because the
// group already has offsets in one of these topics.
func refuseNewStart(group *arusv1.Group, topics []string, from *flagval.Value[arus.Position]) error {
	for _, bound := range topicsOf(group.GetBindings()) {
		if from.Given() != nil && slices.Contains(topics, bound) {
			return fmt.Errorf("group %s already has offsets in %s, and --from does not move them; use `arus group seek %[1]s --to %[3]s --topic %[2]s`",
				group.GetName(), bound, from)
		}
	}
	return nil
}

// refuseOtherMode refuses a --mode that is not the group's.
func refuseOtherMode(group *arusv1.Group, mode *flagval.Value[string]) error {
	if mode.Given() != nil && modes[mode.Get()] != group.GetMode() {
		return fmt.Errorf("group %s is a %s group, and its mode cannot change; create another with --mode %s", group.GetName(), modeName(group), mode)
	}
	return nil
}
