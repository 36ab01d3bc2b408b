package shell

import (
	"cmp"
	"context"
	"fmt"

	arus "github.com/arusmq/arus/clients/go"
)

// maxOutputBytes is the size of the largest record that any topic takes, and a newline.
const maxOutputBytes = 16<<20 + 1

var errLongOutput = &Failure{fmt.Sprintf("the command printed over %d MiB, which no record can hold", maxOutputBytes>>20)}

// Output is Run, but returns the command's stdout instead of passing it on. Its stderr is passed on in whole lines, so
// it can run many times at once.
func (c *Command) Output(ctx context.Context, r *arus.Record) ([]byte, error) {
	cmd, stderr := c.prepare(ctx, r)
	stdout, errOut := new(capture), &wholeLines{to: stderr.copyTo}
	cmd.Stdout, stderr.copyTo = stdout, errOut
	err := runAsGroup(ctx, cmd)
	errOut.finish()
	// A command that is stopped may exit 0 with only a part of its output.
	return stdout.bytes, c.outcome(ctx, cmd.ProcessState, stderr, err, cmp.Or(ctx.Err(), stdout.err))
}

// A capture keeps up to maxOutputBytes, and then fails.
type capture struct {
	bytes []byte
	err   error
}

func (c *capture) Write(p []byte) (int, error) {
	if len(c.bytes)+len(p) > maxOutputBytes {
		c.err = errLongOutput
		return 0, c.err
	}
	c.bytes = append(c.bytes, p...)
	return len(p), nil
}
