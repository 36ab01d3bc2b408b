package ui

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/arusmq/arus/internal/input"
)

// A Console is standard error, shared by messages and one line of progress.
// It is safe for concurrent use.
type Console struct {
	w     io.Writer
	width func() int // nil unless w is a terminal

	mu       sync.Mutex
	progress bool // the cursor is on a line of progress
}

// NewConsole returns a console that shows progress only if w is a terminal.
func NewConsole(w io.Writer) *Console {
	c := &Console{w: w}
	if IsTerminal(w) && os.Getenv("TERM") != "dumb" {
		c.width = func() int {
			if width, _, err := term.GetSize(int(w.(*os.File).Fd())); err == nil && width > 0 {
				return width
			}
			return 80
		}
	}
	return c
}

// IsTerminal reports whether a stream is a terminal.
func IsTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// Write writes p as it is, in place of the line of progress.
func (c *Console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.erase()
	return c.w.Write(p)
}

// SharedWriter returns a writer to f on which each Write stays in one piece, even if f is the console's own stream, as
// after 2>&1.
func (c *Console) SharedWriter(f *os.File) io.Writer {
	if own, ok := c.w.(*os.File); ok {
		a, _ := own.Stat() // If either Stat fails, SameFile returns false.
		b, _ := f.Stat()
		if os.SameFile(a, b) {
			return c
		}
	}
	return f
}

// Say writes one line, escaped.
func (c *Console) Say(format string, args ...any) {
	fmt.Fprintln(c, Escape(fmt.Sprintf(format, args...)))
}

const (
	eraseLine      = "\r\x1b[K"
	redrawInterval = 250 * time.Millisecond
)

func (c *Console) erase() {
	if c.progress {
		c.progress = false
		fmt.Fprint(c.w, eraseLine)
	}
}

// Progress shows the text that status returns on one line, and keeps it up to date until stop is called. Work that ends
// before the first redraw shows nothing. status runs on another goroutine.
func (c *Console) Progress(status func() string) (stop func()) {
	if c.width == nil {
		return func() {}
	}
	stopDrawing := every(redrawInterval, func(elapsed time.Duration) { c.draw(fmt.Sprintf("%s (%s)", status(), elapsed)) })
	return sync.OnceFunc(func() {
		stopDrawing()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.erase()
	})
}

// LongProgress is Progress for work that can take hours. Where there is no terminal it writes a plain line now and
// then: soon after the status changes, and seldom if it does not.
func (c *Console) LongProgress(status func() string) (stop func()) {
	if c.width != nil {
		return c.Progress(status)
	}
	const first, changed, unchanged = time.Second, 5 * time.Second, time.Minute
	var said string
	var saidAt time.Time
	return every(first, func(elapsed time.Duration) {
		if line, since := status(), time.Since(saidAt); since >= unchanged || since >= changed && line != said {
			c.Say("%s (%s)", line, elapsed)
			said, saidAt = line, time.Now()
		}
	})
}

// every calls tick at each interval, on another goroutine, until stop returns. It passes the elapsed time in whole
// seconds.
func every(interval time.Duration, tick func(elapsed time.Duration)) (stop func()) {
	var ticking sync.WaitGroup
	done, began := make(chan struct{}), time.Now()
	ticking.Go(func() {
		for ticks := time.Tick(interval); ; {
			select {
			case <-ticks:
				tick(time.Since(began).Round(time.Second))
			case <-done:
				return
			}
		}
	})
	return sync.OnceFunc(func() {
		close(done)
		ticking.Wait()
	})
}

func (c *Console) draw(line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.progress = true
	// The line is clipped to the terminal's width, because a line that wrapped could not be erased.
	fmt.Fprint(c.w, eraseLine+Clip(Escape(line), c.width()-2))
}

// The ways in which Ask ends without a yes.
var (
	ErrDeclined = errors.New("declined")
	ErrNoAnswer = errors.New("no answer")
)

// Ask puts a question, and returns nil only if the next line of in says yes.
func (c *Console) Ask(in io.Reader, question string) error {
	const longestAnswer = 256
	fmt.Fprintf(c, "%s [y/N] ", Escape(question))
	line, err := bufio.NewReader(io.LimitReader(in, longestAnswer)).ReadString('\n')
	if err != nil || !IsTerminal(in) {
		fmt.Fprintln(c) // No terminal echoed the end of the line.
	}
	switch input.Words(line) {
	case "y", "yes":
		return nil
	case "":
		return ErrNoAnswer
	}
	return ErrDeclined
}
