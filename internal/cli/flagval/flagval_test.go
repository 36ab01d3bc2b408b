package flagval

import (
	"testing"
	"testing/synctest"
	"time"

	arus "github.com/arusmq/arus/clients/go"
)

func parses[T comparable](t *testing.T, parse func(string) (T, error), good map[string]T, bad ...string) {
	t.Helper()
	for text, want := range good {
		if got, err := parse(text); got != want || err != nil {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range bad {
		if got, err := parse(text); err == nil {
			t.Errorf("%q: got %v, want an error", text, got)
		}
	}
}

func TestSize(t *testing.T) {
	parses(t, Size[int64], map[string]int64{"0": 0, "4096": 4096, "64KiB": 64 << 10, "1.5 gib": 3 << 29, "10GB": 1e10},
		"", "-1", "1,5GiB", "GiB", "1XB", "9EiB")
	parses(t, Size[int32], map[string]int32{"16MiB": 16 << 20}, "2GiB", "4097MiB")
}

func TestAtLeast(t *testing.T) {
	parses(t, AtLeast[int32](1), map[string]int32{"1": 1, "010": 10}, "", "0", "-1", "1.5", "0x10", "4294967297", "99999999999999999999")
}

func TestDuration(t *testing.T) {
	exact := map[string]time.Duration{
		"0s": 0, "500ms": 500 * time.Millisecond, "1m30s": 90 * time.Second, "7d": 7 * day, "1d12h1.5s": 36*time.Hour + 1500*time.Millisecond,
	}
	parses(t, Duration, exact, "", "7", "d", "-1s", "-1d", "1d-1h", "1d5", "1w", "1,5h", "106752d")
	parses(t, Duration, map[string]time.Duration{"0": 0, "1.5d": 36 * time.Hour})
	parses(t, PositiveDuration, nil, "0", "0d")
	for want, d := range exact {
		if got := FormatDuration(d); got != want {
			t.Errorf("FormatDuration(%v) = %s, want %s", d, got, want)
		}
	}
}

func TestADefaultIsNotGiven(t *testing.T) {
	v := New("SIZE", "1KiB", Size[int64])
	if v.Get() != 1024 || v.Given() != nil {
		t.Errorf("before Set: %v, %v", v.Get(), v.Given())
	}
	if err := v.Set("0"); err != nil || *v.Given() != 0 {
		t.Errorf("after Set: %v, %v", v.Get(), err)
	}
}

func TestPosition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parses(t, Position, map[string]arus.Position{
			"earliest":               arus.Earliest(),
			"latest":                 arus.Latest(),
			"0":                      arus.AtOffset(0),
			"2026":                   arus.AtOffset(2026),
			"2h":                     arus.AtTime(time.Now().Add(-2 * time.Hour)),
			"2026-01-31T09:00:00.5Z": arus.AtTime(time.Date(2026, 1, 31, 9, 0, 0, 5e8, time.UTC)),
		}, "", "-1", "-2h", "1.5", "yesterday", "2026-01-31", "2026-01-31T09:00:00", "99999999999999999999")
	})
}
