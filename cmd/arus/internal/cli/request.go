package cli

import (
	"bytes"
	"context"
	"time"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/cmd/arus/internal/cli/recordio"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
)

const requestHelp = `Send all of stdin as one record, wait for its reply, and print the reply's value.
Neither is changed, so a final newline is part of the request.

A worker replies with ` + "`arus consume --exec CMD --reply`" + `, or with a library. The
command fails at once if no group is bound to the record, and with the handler's
error if a group dead-letters it. A request that is not answered in time expires.`

func (a *app) requestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "request TOPIC",
		Short: "Send stdin as one record, and print the reply",
		Long:  requestHelp,
		Example: `  echo 'SKU-7' | arus request prices
  arus request thumbnails --key cat --timeout 2m < cat.jpg > small.jpg`,
		Args:              arguments("TOPIC"),
		ValidArgsFunction: a.oneTopic(),
	}
	options := recordio.Options{Format: recordio.Raw}
	timeout := flagval.New("DURATION", "30s", flagval.PositiveDuration)
	recordFlags(cmd.Flags(), &options, "the record's `KEY`", "a header, as `NAME=VALUE`; may be repeated", "the record's `ROUTE`, such as orders.eu.paid")
	cmd.Flags().Var(timeout, "timeout", "how long to wait for the reply, up to 1h")

	cmd.RunE = a.withClient(func(ctx context.Context, client *arus.Client, args []string) error {
		if timeout.Get() > time.Hour {
			return usagef("--timeout is at most 1h")
		}
		request, err := a.readRequest(ctx, client, args[0], options)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, timeout.Get())
		defer cancel()
		done := a.working("Waiting for the reply")
		reply, err := client.Request(ctx, request)
		done()
		if err != nil {
			return err
		}
		return a.printReply(reply)
	})
	return cmd
}

// readRequest reads stdin, up to the topic's limit.
func (a *app) readRequest(ctx context.Context, client *arus.Client, topic string, options recordio.Options) (*arus.Record, error) {
	metadata, err := client.Admin().Metadata(ctx, topic)
	if err != nil {
		return nil, err
	}
	options.MaxRecordBytes = int(metadata.GetTopic().GetConfig().GetMaxRecordBytes())
	if ui.IsTerminal(a.stdin) {
		a.console.Say("Reading from the terminal. Ctrl-D ends the input.")
	}
	request, err := recordio.NewReader(a.stdin, options).Next()
	request.Topic = topic
	return &request, err
}

func (a *app) printReply(reply *arus.Record) error {
	if a.json() {
		return a.printJSON(recordio.ReplyOf(reply))
	}
	value := reply.Value
	if len(value) > 0 && !bytes.HasSuffix(value, []byte("\n")) && ui.IsTerminal(a.stdout) { // Keep the prompt off the reply's line.
		value = append(value, '\n')
	}
	_, err := a.stdout.Write(value)
	return err
}
