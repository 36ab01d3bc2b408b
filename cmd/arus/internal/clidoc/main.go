// Command clidoc writes the reference of the command line, as Markdown, to the file that it is given.
// All of the text comes from the commands' help. `make generate` runs it.
package main

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/arusmq/arus/cmd/arus/internal/cli"
)

const header = `<!-- Generated from the help in cmd/arus/internal/cli by "make generate". Do not edit. -->

# Command reference

This page has every command and flag, as ` + "`arus COMMAND --help`" + ` shows them.
[Using the command line](../guides/cli.md) explains the forms of values, input and output.

`

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: clidoc FILE")
		os.Exit(2)
	}
	if err := os.WriteFile(os.Args[1], []byte(render(cli.Commands())), 0o644); err != nil {
		fmt.Fprintln(os.Stderr, "clidoc:", err)
		os.Exit(1)
	}
}

func render(root *cobra.Command) string {
	var page strings.Builder
	page.WriteString(header)
	commands := documented(root)
	page.WriteString("| Command | Does |\n|---|---|\n")
	for _, cmd := range commands {
		anchor := strings.ReplaceAll(cmd.CommandPath(), " ", "-")
		fmt.Fprintf(&page, "| [`%s`](#%s) | %s |\n", cmd.CommandPath(), anchor, cell(prose(cmd.Short)))
	}
	page.WriteString("\n## Global flags\n")
	writeFlags(&page, root.PersistentFlags())
	for _, cmd := range commands {
		writeCommand(&page, cmd)
	}
	return page.String()
}

// documented returns the commands under parent, each followed by its subcommands. It leaves out the subcommands of
// "completion", which cobra provides and which differ only in the shell.
func documented(parent *cobra.Command) (commands []*cobra.Command) {
	for _, cmd := range parent.Commands() {
		if !cmd.IsAvailableCommand() {
			continue
		}
		commands = append(commands, cmd)
		if cmd.Name() != "completion" {
			commands = append(commands, documented(cmd)...)
		}
	}
	return commands
}

func writeCommand(page *strings.Builder, cmd *cobra.Command) {
	level := "##"
	if cmd.Parent().HasParent() {
		level = "###"
	}
	description := strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short+"."))
	fmt.Fprintf(page, "\n%s %s\n\n%s\n", level, cmd.CommandPath(), prose(description))

	usage := cmd.UseLine()
	if cmd.HasSubCommands() {
		var names []string
		for _, child := range cmd.Commands() {
			if child.IsAvailableCommand() {
				names = append(names, child.Name())
			}
		}
		usage = cmd.CommandPath() + " " + strings.Join(names, "|")
	}
	fmt.Fprintf(page, "\nUsage: `%s`\n", usage)
	if cmd.HasExample() {
		fmt.Fprintf(page, "\n```sh\n%s\n```\n", strings.ReplaceAll(strings.TrimSpace(cmd.Example), "\n  ", "\n"))
	}
	writeFlags(page, cmd.LocalFlags())
}

func writeFlags(page *strings.Builder, flags *pflag.FlagSet) {
	if !flags.HasAvailableFlags() {
		return
	}
	page.WriteString("\n| Flag | Default | Meaning |\n|---|---|---|\n")
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		value, usage := pflag.UnquoteUsage(flag)
		name := strings.TrimSpace("--" + flag.Name + " " + value)
		if flag.Shorthand != "" {
			name = "-" + flag.Shorthand + ", " + name
		}
		fmt.Fprintf(page, "| `%s` | %s | %s |\n", cell(name), cell(defaultOf(flag)), cell(prose(usage)))
	})
}

// defaultOf returns a flag's default as code, or "" where the help shows none.
func defaultOf(flag *pflag.Flag) string {
	switch flag.DefValue {
	case "", "0", "false", "[]":
		return ""
	}
	return "`" + flag.DefValue + "`"
}

var (
	markup   = strings.NewReplacer("*", `\*`, "<", `\<`, " _", ` \_`)
	flagName = regexp.MustCompile(`--[a-z][a-z0-9-]*`)
)

// prose turns help, which is plain text, into Markdown.
func prose(help string) string { return flagName.ReplaceAllString(markup.Replace(help), "`$0`") }

// cell escapes what would end a table's cell.
func cell(text string) string { return strings.ReplaceAll(text, "|", `\|`) }
