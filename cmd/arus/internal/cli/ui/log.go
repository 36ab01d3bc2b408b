package ui

import (
	"context"
	"log/slog"
	"slices"
	"strings"
)

// Handler returns a log handler that says warnings and errors in plain lines.
func (c *Console) Handler() slog.Handler { return handler{console: c} }

type handler struct {
	console *Console
	attrs   []slog.Attr
}

func (handler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }

func (h handler) Handle(_ context.Context, r slog.Record) error {
	words := []string{r.Message + ":"}
	for _, attr := range slices.AppendSeq(slices.Clip(h.attrs), r.Attrs) {
		words = append(words, attr.String())
	}
	h.console.Say("%s", strings.TrimSuffix(strings.Join(words, " "), ":"))
	return nil
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.console, slices.Concat(h.attrs, attrs)}
}

func (h handler) WithGroup(string) slog.Handler { return h }
