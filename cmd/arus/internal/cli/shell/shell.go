// Package shell runs a user's command for a record. A record reaches the command only through stdin and variables,
// never as part of its text. Of this module it calls only recordio, settings and the Go client.
package shell

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/settings"
)

const (
	// Grace is how long a command has to end once it is asked to, and how long processes that it left running may keep
	// its output open.
	Grace = 3 * time.Second

	// tailBytes is how much of stderr is kept. With the exit status, it fits the error that a group stores.
	tailBytes = 900
	// signalLag is how long to wait, after a signal ended the command, for the same signal to reach this process.
	signalLag = 200 * time.Millisecond
)

// A Command is a line for sh -c.
type Command struct {
	line   string
	env    []string
	stdout *os.File
	stderr io.Writer
	shared io.Writer // stdout, for runs that overlap; nil if none do
}

// New returns a command that writes to these streams. It does not inherit this program's secrets.
func New(line string, stdout *os.File, stderr io.Writer) *Command {
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, prefix) || settings.IsSecret(v) })
	return &Command{line: line, env: env, stdout: stdout, stderr: stderr}
}

// Overlapping returns a copy of the command that can run many times at once. Each run's output is passed on in whole
// lines, and its stdout is written to shared.
func (c Command) Overlapping(shared io.Writer) *Command {
	c.shared = shared
	return &c
}

// A Failure means that the command ran and itself failed, so the record has failed.
type Failure struct{ message string }

func (f *Failure) Error() string { return f.message }

// Run returns nil if the command exits 0, and a *Failure if it fails. If the cause is not the record's fault, it
// returns another error: ctx's error, EPIPE for a closed stdout, or why sh cannot start or its output cannot be passed
// on.
func (c *Command) Run(ctx context.Context, r *arus.Record) error {
	if Closed(c.stdout) {
		return syscall.EPIPE
	}
	cmd, stderr := c.prepare(ctx, r)
	var err, lostOutput error
	if c.shared == nil {
		err = runAsGroup(ctx, cmd)
	} else {
		err, lostOutput = runInLines(ctx, cmd, c.shared, stderr)
	}
	return c.outcome(ctx, cmd.ProcessState, stderr, err, lostOutput)
}

func (c *Command) prepare(ctx context.Context, r *arus.Record) (*exec.Cmd, *tail) {
	stderr := &tail{copyTo: c.stderr}
	cmd := exec.CommandContext(ctx, "sh", "-c", c.line)
	cmd.Env = append(variables(r), c.env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(r.Value), c.stdout, stderr
	cmd.WaitDelay = Grace
	return cmd, stderr
}

// outcome returns the result of a run. err is from waiting for the command, and lostOutput says why some of its stdout was lost.
func (c *Command) outcome(ctx context.Context, state *os.ProcessState, stderr *tail, err, lostOutput error) error {
	switch {
	case state == nil:
		return fmt.Errorf("running the command: %w", err)
	case lostOutput != nil:
		return lostOutput
	case state.Success():
		return nil
	case askedToEnd(state): // A service manager signals every process, in no set order. Wait, so that a shutdown does not fail the record.
		select {
		case <-ctx.Done():
		case <-time.After(signalLag):
		}
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case Closed(c.stdout):
		return syscall.EPIPE
	}
	return &Failure{strings.TrimSuffix(state.String()+": "+stderr.String(), ": ")}
}

func askedToEnd(state *os.ProcessState) bool {
	status, _ := state.Sys().(syscall.WaitStatus)
	return slices.ContainsFunc([]syscall.Signal{syscall.SIGINT, syscall.SIGTERM}, func(s syscall.Signal) bool {
		return status.Signal() == s || status.ExitStatus() == 128+int(s)
	})
}

// A tail passes stderr on, and keeps the end of it.
type tail struct {
	copyTo io.Writer
	last   []byte
	cut    bool
}

func (t *tail) Write(p []byte) (int, error) {
	_, _ = t.copyTo.Write(p) // A closed stderr must not fail the record.
	t.last = append(t.last, p...)
	if len(t.last) > tailBytes {
		t.last, t.cut = slices.Delete(t.last, 0, len(t.last)-tailBytes), true
	}
	return len(p), nil
}

func (t *tail) String() string {
	text := strings.ToValidUTF8(string(bytes.TrimSpace(t.last)), "?")
	if t.cut {
		return "…" + text
	}
	return text
}
