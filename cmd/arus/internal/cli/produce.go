package cli

import (
	"context"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/cmd/arus/internal/cli/recordio"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
)

var compressions = map[string]arus.Compression{"none": arus.CompressionNone, "zstd": arus.CompressionZstd, "lz4": arus.CompressionLZ4}

type produceFlags struct {
	input              recordio.Options
	format, compressor *flagval.Value[string]
	partition          *flagval.Value[int32]
	producer           *flagval.Value[string]
	timeout            *flagval.Value[time.Duration]
	mandatory, atomic  bool
}

func (f *produceFlags) transactional() bool { return f.atomic || f.producer.Given() != nil }

func (f *produceFlags) producerConfig(topic string) arus.ProducerConfig {
	return arus.ProducerConfig{Topic: topic, Compression: compressions[f.compressor.Get()], Mandatory: f.mandatory}
}

// declareTransactionFlags declares the flags that make produce use transactions.
func (a *app) declareTransactionFlags(cmd *cobra.Command, f *produceFlags) {
	f.producer, f.timeout = flagval.New("NAME", "", flagval.Name), flagval.New("DURATION", "", flagval.PositiveDuration)
	cmd.Flags().BoolVar(&f.atomic, "atomic", false, "store the whole input or nothing")
	cmd.Flags().Var(f.producer, "producer", "go on after the records that this name has stored")
	cmd.Flags().Var(f.timeout, "transaction-timeout", "how long a transaction may stay open, up to 15m (by default 1m, and with --atomic 1s more for each MiB of FILE)")
	must(cmd.RegisterFlagCompletionFunc("producer", a.producerNames(true)))
}

// check refuses flags that do not go together.
func (f *produceFlags) check() error {
	switch {
	case f.input.KeySeparator != nil && (f.input.Key != nil || f.input.Format != recordio.Lines):
		return usagef("--key-separator needs --input lines, and cannot go with --key")
	case f.timeout.Given() != nil && !f.transactional():
		return usagef("--transaction-timeout needs --atomic or --producer")
	}
	return nil
}

const produceHelp = `Store records from FILE, or from stdin if there is none or it is "-".

A line that cannot be sent is an error that names it. A file is checked first,
so a bad line stores nothing. From a pipe each line is sent as it arrives, so
the lines before a bad one are stored. With --output json, each record's
partition and offset are printed once it is stored, in the order of the input.

With --atomic, readers get the whole input or none of it. With --producer, the
command can be stopped at any time and run again: it goes on after the records
that the name has stored, and refuses an input that does not begin with them.
With either, --output json prints only the counts.`

func (a *app) produceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "produce TOPIC [FILE]",
		Short: "Store records from a file or from stdin",
		Long:  produceHelp,
		Example: `  echo hello | arus produce orders --key customer-7 --header source=shop
  arus produce orders orders.txt --key-separator :
  arus produce photos cat.jpg --input raw
  echo remind | arus produce reminders --key order-7 --delay 10m
  arus produce orders orders.txt --producer nightly-load
  arus consume orders --output json | arus produce copy --input jsonl`,
		Args:              arguments("TOPIC", "[FILE]"),
		ValidArgsFunction: firstArgument(a.topicNames(), cobra.ShellCompDirectiveDefault),
	}
	f, flags := &produceFlags{partition: flagval.New("N", "", flagval.AtLeast[int32](0))}, cmd.Flags()
	recordFlags(flags, &f.input, "the `KEY` of records that have none", "a header for every record, as `NAME=VALUE`; may be repeated",
		"the `ROUTE` of records that have none, such as orders.eu.paid")
	flags.Func("key-separator", "each line is a key, `SEP` and a value; '\\t' is a tab", func(s string) (err error) {
		f.input.KeySeparator, err = flagval.Separator(s)
		return err
	})
	f.declareTTLFlag(flags)
	flags.Var(f.partition, "partition", "store in this partition, whatever the key")
	flags.BoolVar(&f.mandatory, "mandatory", false, "fail at a record that matches no group's binding")
	f.declareScheduleFlags(flags)
	a.declareTransactionFlags(cmd, f)
	f.format = choiceFlag(cmd, flags, "input", recordio.Lines, "a value a line, an object a line, or all as one value", recordio.Lines, recordio.JSONL, recordio.Raw)
	f.compressor = choiceFlag(cmd, flags, "compression", "none", "how batches are sent and stored", "none", "zstd", "lz4")

	cmd.RunE = a.withClient(func(ctx context.Context, client *arus.Client, args []string) error {
		f.input.Format = f.format.Get()
		if err := f.check(); err != nil {
			return err
		}
		in, file := a.stdin, ""
		if len(args) > 1 && args[1] != "-" {
			var err error
			if in, err = os.Open(args[1]); err != nil {
				return err
			}
			defer in.Close()
			file = args[1]
		}
		return a.produce(ctx, client, args[0], in, file, f)
	})
	return cmd
}

func (a *app) produce(ctx context.Context, client *arus.Client, topic string, in *os.File, file string, f *produceFlags) error {
	producer, err := client.NewProducer(ctx, f.producerConfig(topic)) // This creates the topic, if the broker is set to.
	if err != nil {
		return err
	}
	metadata, err := client.Admin().Metadata(ctx, topic)
	if err != nil {
		return err
	}
	f.input.MaxRecordBytes = int(metadata.GetTopic().GetConfig().GetMaxRecordBytes())
	checked := a.working("Checking the input")
	err = checkFile(in, file, f.input, metadata.GetTopic().GetConfig().GetCompact())
	checked()
	if err != nil {
		return err
	}

	if f.transactional() {
		return a.produceInTransactions(ctx, client, metadata.GetTopic(), in, file, f)
	}

	send := producer.Send
	if partition := f.partition.Given(); partition != nil {
		send = func(ctx context.Context, r *arus.Record, done arus.Callback) error {
			return producer.SendTo(ctx, *partition, r, done)
		}
	}
	var receipts io.Writer
	if a.json() {
		receipts = a.stdout
	}
	surviveBrokenPipe()
	stop, abort, release := interrupts(ctx)
	defer release()
	u := newUpload(file, receipts)

	endProgress := a.uploadProgress(in, receipts, &u.stored)
	defer a.explainSlowStop(stop)()
	err = u.run(stop, recordio.NewReader(in, f.input), send, func() error { return producer.Close(abort) })
	endProgress()
	if err == nil && !a.json() {
		a.console.Say("%s %s in %s.", f.verb(), ui.Count(u.stored.Load(), "record"), topic)
	}
	return err
}

// uploadProgress shows how many records are stored, unless the input or the receipts need the terminal.
func (a *app) uploadProgress(in *os.File, receipts io.Writer, stored *atomic.Int64) (end func()) {
	if ui.IsTerminal(in) {
		a.console.Say("Reading from the terminal. Ctrl-D ends the input.")
	} else if !ui.IsTerminal(receipts) {
		return a.console.Progress(func() string { return "Stored " + ui.Count(stored.Load(), "record") })
	}
	return func() {}
}

// explainSlowStop says what an interrupted upload is waiting for, if it has not ended a second later.
func (a *app) explainSlowStop(stop context.Context) (cancel func() bool) {
	return context.AfterFunc(stop, func() {
		time.Sleep(time.Second)
		a.console.Say("Waiting for the broker to take the records that were sent; signal again to stop now.")
	})
}
