// Command arus runs an Arus broker, and talks to one.
package main

import (
	"os"

	"github.com/arusmq/arus/cmd/arus/internal/cli"
)

func main() {
	os.Exit(cli.Run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
