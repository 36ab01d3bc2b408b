package cli

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/cmd/arus/internal/cli/shell"
)

// stopGrace is how long consume may take to end once it is told to. It runs out only if a write is never read or a
// broker does not answer.
const stopGrace = shell.Grace + 2*time.Second

// maxHeld is the most records that the broker lets a member work on, or hold.
const maxHeld = 10_000

type consumeFlags struct {
	topic                           string // empty for all of the group's topics
	group, exec, to, mode, route    *flagval.Value[string]
	from                            *flagval.Value[arus.Position]
	partition                       *flagval.Value[int32]
	max                             *flagval.Value[int64]
	sessionTimeout, progressTimeout *flagval.Value[time.Duration]
	concurrency, prefetch           *flagval.Value[int]
	filter                          *filterFlags
	follow, reply                   bool
}

const consumeHelp = `Print each record's value on a line, until nothing is left to process.

With --group, join that group, and commit each record once it is written. With
no TOPIC, take all that the group reads. Without --group, nothing is committed,
and --key, --route and --header choose records on the broker.

--exec runs a shell command for each record, with the value on stdin and the
rest in ARUS_RECORD_TOPIC, _PARTITION, _OFFSET, _TIME, _KEY, _ROUTE, _ATTEMPT
and _HEADERS. A non-zero exit fails the record: a group tries it again and at
last dead-letters it. With --concurrency, commands run side by side, one for
each partition of a stream group or each key of a queue, and their output is
passed on in whole lines.

With --to, what the command prints becomes a record of that topic, with the same
key. It is committed together with the record that caused it, so it is stored
exactly once. A command that prints nothing sends no record.

With --reply, what the command prints is the reply to ` + "`arus request`" + `. If the
command's last attempt fails, the caller gets the end of its stderr as an error.`

func (a *app) consumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "consume [TOPIC]",
		Short: "Print records, or run a command for each",
		Long:  consumeHelp,
		Example: `  arus consume orders --from 2h --output json
  arus consume orders --from latest --follow
  arus consume orders --route 'eu.#' --header express
  arus consume orders --group billing --exec ./bill.sh
  arus consume orders --group pricing --exec ./price.sh --to invoices
  arus consume prices --group quoting --exec ./quote.sh --reply --follow
  arus consume jobs --group workers --mode queue --concurrency 8 --exec ./work.sh`,
		Args:              arguments("[TOPIC]"),
		ValidArgsFunction: a.oneTopic(),
	}
	f := &consumeFlags{
		group:           flagval.New("NAME", "", flagval.Name),
		exec:            flagval.New("CMD", "", flagval.NotEmpty),
		to:              flagval.New("TOPIC", "", flagval.Name),
		mode:            modeFlag(cmd, "", "the mode that the group must have, or is created with"),
		route:           flagval.New("PATTERN", "", flagval.Name),
		filter:          newFilterFlags(cmd, "not with --group"),
		concurrency:     flagval.New("N", "1", flagval.Between(1, maxHeld)),
		prefetch:        flagval.New("N", "", flagval.Between(1, maxHeld)),
		from:            positionFlag(cmd, "from", "earliest", "where a reader or a new group starts"),
		partition:       flagval.New("N", "", flagval.AtLeast[int32](0)),
		max:             flagval.New("N", "", flagval.AtLeast[int64](1)),
		sessionTimeout:  flagval.New("DURATION", "10s", flagval.PositiveDuration),
		progressTimeout: flagval.New("DURATION", "5m", flagval.PositiveDuration),
	}
	flags := cmd.Flags()
	flags.Var(f.group, "group", "the group to join, which is created if need be")
	flags.Var(f.exec, "exec", "a shell command to run for each record")
	flags.Var(f.to, "to", "store each command's output in this topic, exactly once; needs --group and --exec")
	flags.BoolVar(&f.reply, "reply", false, "send each command's output to the caller of its request; needs --group and --exec")
	flags.Var(f.concurrency, "concurrency", "how many records a member works on at once")
	flags.Var(f.prefetch, "prefetch", "how many of a queue's records a member may hold (by default, to suit its pace)")
	flags.Var(f.route, "route", "take only records whose route matches; * is one word and # any number; not with --group")
	flags.Var(f.partition, "partition", "read only this partition; not with --group")
	flags.Var(f.max, "max", "stop after this many records")
	flags.BoolVarP(&f.follow, "follow", "f", false, "wait for new records")
	flags.Var(f.sessionTimeout, "session-timeout", "how long the group waits for this member if it dies")
	flags.Var(f.progressTimeout, "progress-timeout", "how long one record may take in a stream group; in a queue group, the lease, which is renewed")
	must(cmd.RegisterFlagCompletionFunc("group", a.groupNames()))
	must(cmd.RegisterFlagCompletionFunc("to", a.topicNames()))

	cmd.RunE = a.withClient(func(ctx context.Context, client *arus.Client, args []string) error {
		f.topic = argument(args, 0)
		if err := f.check(); err != nil {
			return err
		}
		run := a.runReader
		if f.group.Given() != nil {
			run = a.runMember
		}
		return a.untilStopped(ctx, func(ctx context.Context) error { return run(ctx, client, f) })
	})
	return cmd
}

func (f *consumeFlags) filtered() bool { return f.filter.given() || f.route.Given() != nil }

// check refuses flags that do not go together.
func (f *consumeFlags) check() error {
	switch member := f.group.Given() != nil; {
	case !member && f.topic == "":
		return usagef("give a TOPIC, a --group or both")
	case !member && (f.sessionTimeout.Given() != nil || f.progressTimeout.Given() != nil):
		return usagef("--session-timeout and --progress-timeout need --group")
	case !member && (f.concurrency.Given() != nil || f.prefetch.Given() != nil || f.mode.Given() != nil):
		return usagef("--concurrency, --prefetch and --mode need --group")
	case f.to.Given() != nil && (!member || f.exec.Given() == nil):
		return usagef("--to needs --exec, and a --group to commit its progress in")
	case f.reply && (!member || f.exec.Given() == nil):
		return usagef("--reply needs --exec, and a --group that takes the requests")
	case f.reply && f.to.Given() != nil:
		return usagef("--reply cannot go with --to, since a command has one output")
	case member && f.partition.Given() != nil:
		return usagef("--partition cannot go with --group, whose partitions the broker assigns")
	case member && f.filtered():
		return usagef("--key, --route, --header and --match cannot go with --group, whose bindings choose its records; " +
			"set them with `arus group create --bind`")
	case f.prefetch.Given() != nil && f.mode.Get() == "stream":
		return usagef("--prefetch is for queue groups, and cannot go with --mode stream")
	}
	return nil
}

// untilStopped runs work with a context that ends on a signal, or when stdout
// is closed. Neither is a failure.
func (a *app) untilStopped(ctx context.Context, work func(context.Context) error) error {
	surviveBrokenPipe()
	ctx, _, release := interrupts(ctx)
	defer release()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	result := make(chan error, 1)
	go func() { result <- work(ctx) }()
	var overdue <-chan time.Time
	for stopped, look := ctx.Done(), time.Tick(200*time.Millisecond); ; {
		select {
		case <-look:
			if shell.Closed(a.stdout) {
				stop()
			}
		case <-stopped:
			stopped, overdue = nil, time.After(stopGrace)
		case <-overdue:
			return errors.New("gave up waiting for stdout or the broker; what was not committed will be delivered again")
		case err := <-result:
			if errors.Is(err, syscall.EPIPE) || ctx.Err() != nil && errors.Is(err, context.Canceled) {
				return nil
			}
			return err
		}
	}
}

func (a *app) sayGap(g arus.Gap) {
	a.console.Say("Gap: offsets %d to %d of %s partition %d were removed by retention or a repair before they were read.",
		g.StartOffset, g.EndOffset-1, g.Topic, g.Partition)
}
