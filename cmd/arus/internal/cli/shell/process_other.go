//go:build !unix

package shell

import (
	"context"
	"os"
	"os/exec"
)

func runAsGroup(_ context.Context, cmd *exec.Cmd) error { return cmd.Run() }

// Closed always returns false on this system, where only a write can tell that nobody reads a pipe.
func Closed(*os.File) bool { return false }
