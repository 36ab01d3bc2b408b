package arustest

import (
	"io"
	"log/slog"
	"sync"
	"testing"
)

// newLogger returns a logger that writes to the test's log until the test ends, and then discards its output. A handler
// that the test left running could still log, and writing to a finished test would panic.
func newLogger(t testing.TB) *slog.Logger {
	w := &gate{out: t.Output()}
	t.Cleanup(w.shut)
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

// A gate passes writes on until it is shut.
type gate struct {
	mu  sync.Mutex
	out io.Writer
}

func (g *gate) Write(p []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.out.Write(p)
}

func (g *gate) shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.out = io.Discard
}
