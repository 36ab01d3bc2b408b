package flagval

import (
	"strings"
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
	parses(t, Size[int64], map[string]int64{"0": 0, "4096": 4096, "64KiB": 64 << 10, "1.5 gib": 3 << 29, "10GB": 1e10, "\ufeff4\u00a0KiB\r": 4096, "100 bytes": 100},
		"", "-1", "1,5GiB", "GiB", "1XB", "9EiB")
	parses(t, Size[int32], map[string]int32{"16MiB": 16 << 20}, "2GiB", "4097MiB")
}

func TestAtLeast(t *testing.T) {
	parses(t, AtLeast[int32](1), map[string]int32{"1": 1, "010": 10, "\u00a07\r": 7}, "", "0", "-1", "1.5", "0x10", "4294967297", "99999999999999999999")
}

func TestDuration(t *testing.T) {
	exact := map[string]time.Duration{
		"0s": 0, "500ms": 500 * time.Millisecond, "1m30s": 90 * time.Second, "7d": 7 * day, "1d12h1.5s": 36*time.Hour + 1500*time.Millisecond,
	}
	parses(t, Duration, exact, "", "7", "d", "-1s", "-1d", "1d-1h", "1d5", "1M", "1 month", "1y", "P1M", "P", "2 fortnights", "1,5h", "106752d")
	parses(t, Duration, map[string]time.Duration{
		"0": 0, "1.5d": 36 * time.Hour, "1w": 7 * day, "7D": 7 * day, "7 days": 7 * day, "2\u00a0Hours\r": 2 * time.Hour,
		"5min": 5 * time.Minute, "30sec": 30 * time.Second, "1hr 30 mins": 90 * time.Minute, "1H30M": 90 * time.Minute,
		"PT1M": time.Minute, "P1DT12H": 36 * time.Hour,
	})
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
			"Latest\r":               arus.Latest(),
			"2 hours ago":            arus.AtTime(time.Now().Add(-2 * time.Hour)),
			"2026-03-04":             arus.AtTime(time.Date(2026, 3, 4, 0, 0, 0, 0, time.UTC)),
			"2026-03-04 09:30":       arus.AtTime(time.Date(2026, 3, 4, 9, 30, 0, 0, time.UTC)),
			"2026-01-31T09:00:00.5Z": arus.AtTime(time.Date(2026, 1, 31, 9, 0, 0, 5e8, time.UTC)),
		}, "", "-1", "-2h", "1.5", "yesterday", "03/04/2026", "2026-02-30", "1M", "99999999999999999999")
	})
}

func TestOneOfIgnoresCaseAndSpace(t *testing.T) {
	parses(t, OneOf("info", "warn"), map[string]string{"INFO": "info", "Info\r": "info", "WARNING": "warn"}, "", "in fo", "ndjson")
}

func TestItems(t *testing.T) {
	joined := func(s string) (string, error) {
		items, err := Items(s)
		return strings.Join(items, "|"), err
	}
	parses(t, joined, map[string]string{"a,b,": "a|b", "\ufeffa,\u00a0b\r": "a|b", "a b": "a|b", "a;b": "a|b", "a,\nb\n": "a|b"}, "", ",", "a\u200bb")
}

func TestPeersAsTyped(t *testing.T) {
	canonical := func(s string) (string, error) {
		var peers Peers
		err := peers.Set(s)
		return peers.String(), err
	}
	const want = "1=a:1,2=b:1"
	parses(t, canonical, map[string]string{"1=a:1,2=b:1,": want, "1 = a:1, 2 = b:1\r": want, "1=a:1\n2=b:1\n": want}, "", "1=a:1,b:1")
}

func TestSeparator(t *testing.T) {
	text := func(s string) (string, error) {
		separator, err := Separator(s)
		return string(separator), err
	}
	parses(t, text, map[string]string{`\t`: "\t", "\t": "\t", `\x1f`: "\x1f", `\`: `\`, `\\`: `\`, `"`: `"`, " ": " ", ":\r": ":", `\x74`: "t"}, "", "t", `\n`)
}
