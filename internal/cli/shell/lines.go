package shell

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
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

// finish ends a last line that has no newline, since another command's would run into it.
func (w *wholeLines) finish() error {
	if len(w.partial) > 0 {
		_, _ = w.Write([]byte("\n")) // The error is kept.
	}
	return w.err
}

// relay returns a pipe for a command's stdout, whose lines go to another stream.
// Once the command has exited, finish waits until all that it wrote has gone there.
//
// exec.Cmd's own copying will not do: when its WaitDelay runs out it drops what
// is left in the pipe, even if the cause is a slow reader of our stdout.
func relay(to io.Writer) (stdout *os.File, finish func() error, err error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	done := make(chan error, 1)
	go func() {
		defer r.Close()
		lines := &wholeLines{to: to}
		if _, err := io.Copy(lines, r); errors.Is(err, os.ErrDeadlineExceeded) {
			_, _ = lines.Write(leftIn(r)) // The error is kept.
		}
		done <- lines.finish()
	}()
	return w, func() error {
		_ = w.Close()
		_ = r.SetReadDeadline(time.Now().Add(Grace)) // What the command left running may keep the pipe open.
		return <-done
	}, nil
}

// leftIn returns what a pipe holds just now.
func leftIn(r *os.File) []byte {
	buffer := make([]byte, maxPipeBytes)
	_ = r.SetReadDeadline(time.Now().Add(time.Second))
	n, _ := r.Read(buffer) // An error means that it is empty.
	return buffer[:n]
}
