package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/internal/input"
)

// A usageError is wrong usage that only the command itself could notice.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

var errNoCommand = errors.New("no command")

// must panics on an error. Use it for errors that only a mistake in declaring a command can cause.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

// fileFlag declares a flag that names a file.
func fileFlag(flags *pflag.FlagSet, name, usage string) *flagval.Value[string] {
	path := flagval.New("FILE", "", input.Path)
	flags.Var(path, name, usage)
	must(cobra.MarkFlagFilename(flags, name))
	return path
}

// arguments accepts one argument for each name. Names in brackets are optional.
// It cleans the arguments in place, since cobra gives the same slice to the command.
func arguments(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch n := len(args); {
		case n > len(names):
			return unexpectedArgument(args[len(names)])
		case n < len(names) && !strings.HasPrefix(names[n], "["):
			return fmt.Errorf("missing %s", names[n])
		}
		for i, arg := range args {
			value, err := parseArgument(strings.Trim(names[i], "[]"), arg)
			if err != nil {
				return err
			}
			args[i] = value
		}
		return nil
	}
}

// argument returns an optional argument, or "".
func argument(args []string, i int) string {
	if i < len(args) {
		return args[i]
	}
	return ""
}

// refuseUnknownCommands makes a missing or mistyped subcommand a usage error, at every level. By default cobra would
// print help and succeed.
func refuseUnknownCommands(cmd *cobra.Command) {
	switch {
	case cmd.Name() == "help":
		cmd.Args = func(help *cobra.Command, args []string) error {
			found, rest, _ := help.Root().Find(args)
			return noCommandIn(found, rest)
		}
	case cmd.HasSubCommands():
		cmd.SuggestionsMinimumDistance = 2
		cmd.Args = noCommandIn
		cmd.RunE = func(*cobra.Command, []string) error { return errNoCommand }
	}
	for _, child := range cmd.Commands() {
		refuseUnknownCommands(child)
	}
}

func noCommandIn(parent *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if similar := parent.SuggestionsFor(args[0]); len(similar) > 0 {
		return fmt.Errorf("unknown command %.64q; did you mean %q?", args[0], similar[0])
	}
	return fmt.Errorf("unknown command %.64q", args[0])
}
