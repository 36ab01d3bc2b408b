package reload

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAValueFollowsItsFilesAndOutlivesBadOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		write := func(name, text string) {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		// The file "index" names the one that has the value.
		load := func(read ReadFile) (*string, error) {
			name, indexErr := read(filepath.Join(dir, "index"))
			data, err := read(filepath.Join(dir, string(name)))
			return new(string(data)), errors.Join(indexErr, err)
		}
		var log strings.Builder
		logger := slog.New(slog.NewTextHandler(&log, nil))
		if _, err := New("it", logger, load); !errors.Is(err, os.ErrNotExist) {
			t.Fatalf("with no files: %v", err)
		}
		write("index", "a")
		write("a", "one")
		v, err := New("it", logger, load)
		if err != nil {
			t.Fatal(err)
		}
		for _, step := range []struct{ file, text, want, logged string }{
			{"a", "one", "one", ""},
			{"a", "two", "two", "reloaded it"},
			{"index", "b", "two", "no such file"},
			{"a", "six", "two", ""}, // The failure is logged once.
			{"b", "ten", "ten", "reloaded it"},
			{"b", strings.Repeat("x", maxFileBytes+1), "ten", "over 1 MiB"},
			{"index", "a", "six", "reloaded it"},
		} {
			log.Reset()
			before := v.Get()
			if write(step.file, step.text); v.Get() != before {
				t.Fatal("the files were read again at once")
			}
			time.Sleep(Interval)
			if got := *v.Get(); got != step.want || !strings.Contains(log.String(), step.logged) || step.logged == "" && log.Len() > 0 {
				t.Fatalf("after a write to %s: got %q, want %q; logged %q, want %q", step.file, got, step.want, log.String(), step.logged)
			}
		}
	})
}
