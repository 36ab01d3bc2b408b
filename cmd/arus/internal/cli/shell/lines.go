package shell

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"
)

const (
	// maxLineBytes bounds what is held of a command's unfinished line. The largest record fits twice.
	maxLineBytes = 32 << 20
	// maxPipeBytes is the most that a pipe holds.
	maxPipeBytes = 1 << 20
)

var errLongLine = fmt.Errorf("a command wrote a line of over %d MiB, too long to keep whole beside others; run one command at a time", maxLineBytes>>20)

// wholeLines passes on only whole lines, so that commands can share a stream
// on which each Write is kept in one piece. Its first error is final.
type wholeLines struct {
	to      io.Writer
	partial []byte
	err     error
}

func (w *wholeLines) Write(p []byte) (int, error) {
	end := bytes.LastIndexByte(p, '\n') + 1
	if end > 0 && w.err == nil {
		_, w.err = w.to.Write(append(w.partial, p[:end]...))
		w.partial = w.partial[:0]
	}
	if w.err == nil && len(w.partial)+len(p[end:]) > maxLineBytes {
		w.err = errLongLine
	}
	if w.err != nil {
		return 0, w.err
	}
	w.partial = append(w.partial, p[end:]...)
	return len(p), nil
}

// finish adds a newline to an unfinished last line, so that another command's output does not continue that line.
func (w *wholeLines) finish() {
	if len(w.partial) > 0 {
		_, _ = w.Write([]byte("\n")) // Write keeps its error in w.err.
	}
}

// runInLines runs cmd and passes its output on in whole lines. lost says why some of stdout could not be passed on.
// Errors on stderr are ignored, because a closed stderr must not fail a record.
func runInLines(ctx context.Context, cmd *exec.Cmd, stdout io.Writer, stderr *tail) (err, lost error) {
	out, errOut := &wholeLines{to: stdout}, &wholeLines{to: stderr.copyTo}
	pipe, drain, err := relay(out)
	if err != nil {
		return err, nil
	}
	cmd.Stdout, stderr.copyTo = pipe, errOut
	err = runAsGroup(ctx, cmd)
	drain()
	// If the command was stopped, its last line is incomplete and is dropped.
	if state := cmd.ProcessState; state != nil && (state.Success() || ctx.Err() == nil) {
		out.finish()
	}
	errOut.finish()
	return err, out.err
}

// relay returns a pipe for a command's stdout, and copies from it. Once the
// command has exited, drain waits until all that it wrote is copied.
//
// exec.Cmd's own copying is not used, because when its WaitDelay runs out it drops what is left in the pipe, even if
// the cause is a slow reader of our stdout.
func relay(to *wholeLines) (stdout *os.File, drain func(), err error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	var copying sync.WaitGroup
	copying.Go(func() {
		defer r.Close()
		if _, err := io.Copy(to, r); errors.Is(err, os.ErrDeadlineExceeded) {
			_, _ = to.Write(leftIn(r)) // Write keeps its error in to.err.
		}
	})
	return w, func() {
		_ = w.Close()
		_ = r.SetReadDeadline(time.Now().Add(Grace)) // A process that the command left running can keep the pipe open.
		copying.Wait()
	}, nil
}

// leftIn returns what a pipe holds just now.
func leftIn(r *os.File) []byte {
	buffer := make([]byte, maxPipeBytes)
	_ = r.SetReadDeadline(time.Now().Add(time.Second))
	n, _ := r.Read(buffer) // An error means that it is empty.
	return buffer[:n]
}
