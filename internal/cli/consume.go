package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/internal/cli/flagval"
	"github.com/arusmq/arus/internal/cli/recordio"
	"github.com/arusmq/arus/internal/cli/shell"
	"github.com/arusmq/arus/internal/cli/ui"
)

// stopGrace is how long consume may take to end once it is told to. Only a
// write that nobody reads or a broker that does not answer uses it up.
const stopGrace = shell.Grace + 2*time.Second

type consumeFlags struct {
	topic                           string // empty for all of the group's
	group, exec                     *flagval.Value[string]
	from                            *flagval.Value[arus.Position]
	partition                       *flagval.Value[int32]
	max                             *flagval.Value[int64]
	sessionTimeout, progressTimeout *flagval.Value[time.Duration]
	follow                          bool
}

func (a *app) consumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "consume [TOPIC]",
		Short: "Print records, or run a command for each",
		Long: `Print each record's value on a line, until nothing is left to process.

With --group, join that group, and commit each record once it is written. With
no TOPIC, take all that the group reads. Without --group, nothing is committed.

--exec runs a shell command for each record, one at a time, with the value on
stdin and the rest in ARUS_RECORD_TOPIC, _PARTITION, _OFFSET, _TIME, _KEY,
_ROUTE, _ATTEMPT and _HEADERS. A non-zero exit fails the record: a group tries
it again and at last dead-letters it.`,
		Example: `  arus consume orders --from 2h --output json
  arus consume orders --from latest --follow
  arus consume orders --group billing --exec ./bill.sh`,
		Args:              arguments("[TOPIC]"),
		ValidArgsFunction: a.oneTopic(),
	}
	f := &consumeFlags{
		group:           flagval.New("NAME", "", flagval.NotEmpty),
		exec:            flagval.New("CMD", "", flagval.NotEmpty),
		from:            positionFlag(cmd, "from", "earliest", "where a reader or a new group starts"),
		partition:       flagval.New("N", "", flagval.AtLeast[int32](0)),
		max:             flagval.New("N", "", flagval.AtLeast[int64](1)),
		sessionTimeout:  flagval.New("DURATION", "10s", flagval.PositiveDuration),
		progressTimeout: flagval.New("DURATION", "5m", flagval.PositiveDuration),
	}
	flags := cmd.Flags()
	flags.Var(f.group, "group", "the group to join, which is created if need be")
	flags.Var(f.exec, "exec", "a shell command to run for each record")
	flags.Var(f.partition, "partition", "read only this partition; not with --group")
	flags.Var(f.max, "max", "stop after this many records")
	flags.BoolVarP(&f.follow, "follow", "f", false, "wait for new records")
	flags.Var(f.sessionTimeout, "session-timeout", "how long the group waits for this member if it dies")
	flags.Var(f.progressTimeout, "progress-timeout", "how long one record may take before this member loses its partitions")
	must(cmd.RegisterFlagCompletionFunc("group", a.groupNames()))

	cmd.RunE = a.withClient(func(ctx context.Context, client *arus.Client, args []string) error {
		f.topic = argument(args, 0)
		switch member := f.group.Given() != nil; {
		case !member && f.topic == "":
			return usagef("give a TOPIC, a --group or both")
		case !member && (f.sessionTimeout.Given() != nil || f.progressTimeout.Given() != nil):
			return usagef("--session-timeout and --progress-timeout need --group")
		case member && f.partition.Given() != nil:
			return usagef("--partition cannot go with --group, whose partitions the broker assigns")
		case member:
			return a.untilStopped(ctx, func(ctx context.Context) error { return a.runMember(ctx, client, f) })
		}
		return a.untilStopped(ctx, func(ctx context.Context) error { return a.runReader(ctx, client, f) })
	})
	return cmd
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

// A sink is where records go. What put has taken is delivered only after flush.
// A *shell.Failure fails one record; any other error ends the run.
type sink struct {
	put   func(context.Context, *arus.Record) error
	flush func() error
}

func (a *app) newSink(f *consumeFlags) sink {
	out := bufio.NewWriterSize(a.stdout, 64<<10)
	s := sink{flush: out.Flush}
	switch {
	case f.exec.Given() != nil:
		s.put = shell.New(f.exec.Get(), a.stdout, a.console).Run
	case a.json():
		encoder := recordio.NewEncoder(out)
		s.put = func(_ context.Context, r *arus.Record) error { return encoder.Encode(recordio.ObjectOf(r)) }
	default:
		s.put = func(_ context.Context, r *arus.Record) error {
			_, _ = out.Write(r.Value) // The next write repeats its error.
			return out.WriteByte('\n')
		}
	}
	return s
}

func (a *app) sayGap(g arus.Gap) {
	a.console.Say("Gap: offsets %d to %d of %s partition %d were removed by retention or a repair before they were read.",
		g.StartOffset, g.EndOffset-1, g.Topic, g.Partition)
}

// runReader consumes with no group.
func (a *app) runReader(ctx context.Context, client *arus.Client, f *consumeFlags) error {
	config := arus.ReaderConfig{Topics: []string{f.topic}, From: f.from.Get(), StopAtEnd: !f.follow, OnGap: a.sayGap}
	if partition := f.partition.Given(); partition != nil {
		config.Partitions = []int32{*partition}
	}
	reader, err := client.NewReader(ctx, config)
	if err != nil {
		return err
	}
	defer reader.Close()

	out, failed := a.newSink(f), 0
	for n := int64(0); err == nil && (f.max.Given() == nil || n < f.max.Get()); n++ {
		var r *arus.Record
		if r, err = reader.Next(ctx); err == nil {
			err = out.put(ctx, r)
		}
		if _, ok := errors.AsType[*shell.Failure](err); ok {
			a.console.Say("a record failed: topic=%s partition=%d offset=%d error=%v", r.Topic, r.Partition, r.Offset, err)
			failed, err = failed+1, nil
		}
		if err == nil && !reader.Buffered() {
			err = cmp.Or(out.flush(), ctx.Err())
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	if err = cmp.Or(out.flush(), err); err == nil && failed > 0 {
		return fmt.Errorf("the command failed for %s; with --group, failed records are tried again and kept", ui.Count(failed, "record"))
	}
	return err
}
