// Package cli is the arus command line: its commands, flags and output. Data goes to stdout and everything else to
// stderr. It talks to brokers only through the Go client. It calls server to run a broker, and partitions and cluster
// to inspect and repair a data folder.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/cmd/arus/internal/cli/recordio"
	"github.com/arusmq/arus/cmd/arus/internal/cli/settings"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	"github.com/arusmq/arus/internal/secret"
	"github.com/arusmq/arus/internal/version"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// An app is one run of the command: its streams and its global flags.
type app struct {
	stdin, stdout *os.File
	console       *ui.Console

	connect      *connectFlags
	clientConfig func() (arus.Config, error) // builds the client's settings from connect, once
	output       *flagval.Value[string]
	yes          bool

	parsed bool // The command line was understood, so an error is not a usage error.
}

// Run runs a command line and returns its exit status.
func Run(args []string, stdin, stdout, stderr *os.File) int {
	a := &app{stdin: stdin, stdout: stdout, console: ui.NewConsole(stderr)}
	root := a.rootCommand()
	root.SetArgs(args)
	cmd, err := root.ExecuteC()
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errNoCommand):
		fmt.Fprint(a.console, cmd.UsageString())
		return exitUsage
	case !a.parsed || errors.As(err, new(usageError)):
		a.console.Say("arus: %v (see %s --help)", err, cmd.CommandPath())
		return exitUsage
	}
	a.console.Say("arus: %v%s", err, a.connect.nextStep(err))
	return exitFailure
}

// Commands returns the tree of commands, for the generator of their reference. They are not to be run.
func Commands() *cobra.Command {
	a := &app{stdout: os.Stdout, console: ui.NewConsole(os.Stderr)}
	return a.rootCommand()
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "arus",
		Short: "A message broker: a partitioned log with consumer groups and dead letters",
		Example: `  arus serve
  arus topic create orders --partitions 4
  echo hello | arus produce orders
  arus consume orders --group billing`,
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			err := settings.FromEnv(cmd.Root().PersistentFlags(), append(credentialSettings, allowPlaintextFlag, "server", "output")...)
			err = errors.Join(cmd.ValidateRequiredFlags(), err) // Cobra would check the flags only after this.
			a.parsed = err == nil
			a.sayTimesInUTC(cmd.Flags())
			return err
		},
	}
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	root.SetOut(a.stdout)
	root.SetErr(a.console)

	flags := root.PersistentFlags()
	a.connect = declareConnectFlags(flags)
	a.clientConfig = sync.OnceValues(func() (arus.Config, error) { return a.connect.clientConfig(slog.New(a.console.Handler())) })
	a.output = choiceFlag(root, flags, "output", "text", "the form of data on stdout; also ARUS_OUTPUT", "text", "json")
	flags.BoolVarP(&a.yes, "yes", "y", false, "make a destructive change without asking")

	root.AddCommand(a.serveCommand(), a.topicCommand(), a.produceCommand(), a.consumeCommand(), a.requestCommand(),
		a.groupCommand(), a.dlqCommand(), a.scheduleCommand(), a.transactionCommand(), a.clusterCommand(), a.inspectCommand(), a.repairCommand(),
		a.benchCommand(), a.versionCommand())
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	refuseUnknownCommands(root)
	acceptLenientFlags(root)
	return root
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  arguments(),
		RunE: func(*cobra.Command, []string) error {
			if a.json() {
				return a.printJSON(map[string]string{"version": version.String()})
			}
			_, err := fmt.Fprintln(a.stdout, "arus", version.String())
			return err
		},
	}
}

// newClient returns a client of --server. If servers are given, it uses those addresses with the same credentials.
func (a *app) newClient(servers ...string) (*arus.Client, error) {
	config, err := a.clientConfig()
	if err != nil {
		return nil, usageError{err}
	}
	if len(servers) > 0 {
		config.Servers = servers
	}
	client, err := arus.NewClient(config)
	if exposed, ok := errors.AsType[secret.PlaintextError](err); ok {
		return nil, usagef("%w; use an https:// address, or add --%s", exposed, allowPlaintextFlag)
	}
	if err != nil {
		return nil, usagef("--server: %w", err)
	}
	return client, nil
}

type runFunc = func(*cobra.Command, []string) error

// withClient turns run into a command's RunE. It opens a client for run, and closes it afterwards.
func (a *app) withClient(run func(ctx context.Context, client *arus.Client, args []string) error) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		client, err := a.newClient()
		if err != nil {
			return err
		}
		defer client.Close()
		return run(cmd.Context(), client, args)
	}
}

// withAdmin is withClient for a command whose argument, if any, is a name.
func (a *app) withAdmin(run func(ctx context.Context, admin *arus.Admin, name string) error) runFunc {
	return a.withClient(func(ctx context.Context, client *arus.Client, args []string) error {
		return run(ctx, client.Admin(), argument(args, 0))
	})
}

func (a *app) json() bool { return a.output.Get() == "json" }

func (a *app) printJSON(object any) error { return recordio.NewEncoder(a.stdout).Encode(object) }

// report prints the result of a change: the object on stdout with --output json, and otherwise a line on stderr.
func (a *app) report(object any, format string, args ...any) error {
	if a.json() {
		return a.printJSON(object)
	}
	a.console.Say(format, args...)
	return nil
}

// warn prints the broker's warnings about a change that it has made.
func (a *app) warn(warnings []string) {
	for _, warning := range warnings {
		a.console.Say("Warning: %s", warning)
	}
}

// working shows on a terminal that something is under way, until done is called.
func (a *app) working(what string) (done func()) {
	return a.console.Progress(func() string { return what })
}

// confirm returns nil if a destructive change may go ahead. Without --yes, it calls preview to print what would happen,
// and then asks.
func (a *app) confirm(question string, preview func(w io.Writer) error) error {
	if a.yes {
		return nil
	}
	if err := preview(a.console); err != nil {
		return err
	}
	switch err := a.console.Ask(a.stdin, question); {
	case errors.Is(err, ui.ErrNoAnswer):
		return errors.New("no answer, so nothing was changed; answer y, or pass --yes")
	case err != nil:
		return errors.New("nothing was changed")
	}
	return nil
}

// confirmRisks prints the risks of a change and asks for confirmation. Each risk is a sentence. With no risks it does
// not ask.
func (a *app) confirmRisks(question string, risks []string) error {
	if len(risks) == 0 {
		return nil
	}
	return a.confirm(question, func(w io.Writer) error {
		_, err := fmt.Fprintln(w, strings.Join(mapped(risks, ui.Escape), "\n"))
		return err
	})
}
