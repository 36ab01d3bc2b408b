package input

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func wantError(t *testing.T, text string, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("%q: got %v, want an error with %q", text, err, cause)
	}
}

func TestCleanTrimsTheEndsAndRefusesTheMiddle(t *testing.T) {
	for _, text := range []string{"a b", "\ufeffa b\r\n", "\u00a0a b\u200b", "\u202aa b\u202c", " a b\t"} {
		got, err := Clean(text)
		if got != "a b" || err != nil {
			t.Errorf("%q gives %q, %v", text, got, err)
		}
	}
	for text, cause := range map[string]string{
		"a\u00a0b": "a no-break space (U+00A0)", "a\rb": "a carriage return", "a\ufeffb": "a byte-order mark", "a\u200db": "U+200D",
	} {
		_, err := Clean(text)
		wantError(t, text, err, cause)
	}
}

func TestTextOfAnyScriptIsVisible(t *testing.T) {
	for _, text := range []string{"می\u200cروم", "👩\u200d💻", "❤\ufe0f", "山田\u3000太郎", "a\tb", "caf\xe9"} {
		if err := CheckVisible(text); err != nil {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestBool(t *testing.T) {
	for text, want := range map[string]bool{"yes": true, "On": true, "TRUE\r": true, "1": true, "No": false, "off": false, "0": false} {
		got, err := Bool(text)
		if got != want || err != nil {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
	_, err := Bool("maybe")
	wantError(t, "maybe", err, "use true or false")
}

func TestTime(t *testing.T) {
	for want, texts := range map[string][]string{
		"2026-03-04T00:00:00Z": {"2026-03-04", "2026-3-4", "2026/03/04", "\ufeff2026-03-04\r"},
		"2026-03-04T09:30:00Z": {
			"2026-03-04T09:30:00Z", "2026-03-04t09:30:00z", "2026-03-04 09:30", "2026-03-04\u00a09:30:00", "2026-03-04T09:30",
			"2026-03-04 09:30:00 UTC", "2026-03-04 10:30+01:00", "2026-03-04 10:30:00 +0100", "2026-03-04 04:30:00-05",
		},
		"2026-03-04T09:30:00.25Z": {"2026-03-04 09:30:00.250", "2026-03-04T09:30:00,25Z"},
	} {
		for _, text := range texts {
			got, err := Time(text)
			if got.UTC().Format(time.RFC3339Nano) != want || err != nil {
				t.Errorf("%q gives %v, %v; want %s", text, got, err, want)
			}
		}
	}
	for text, cause := range map[string]string{
		"03/04/2026": "either way round", "4.3.26 09:30": "either way round", "2026-03-04 09:30 CST": "several offsets",
		"2026-02-30": "a real date", "2026-03-04 9:30 PM": "24-hour clock", "": "a real date",
	} {
		_, err := Time(text)
		wantError(t, text, err, cause)
	}
}

func TestPath(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	t.Chdir(t.TempDir())
	wantPath := func(text, want string) {
		t.Helper()
		got, err := Path(text)
		if got != want || err != nil {
			t.Errorf("%q gives %q, %v; want %q", text, got, err, want)
		}
	}
	mkdir := func(path string) {
		t.Helper()
		if err := os.MkdirAll(path, 0o700); err != nil {
			t.Fatal(err)
		}
	}

	wantPath("~", home)
	wantPath("~/broker\r", filepath.Join(home, "broker"))
	wantPath(`"my data"`, "my data")
	wantPath("my data/~", "my data/~")
	for text, cause := range map[string]string{
		"~ana/broker": "only ~/", "my\u00a0data": "no-break space", "\r": "empty",
		"$HOME/broker": "not expanded", "D:\temp": "a tab",
	} {
		_, err := Path(text)
		wantError(t, text, err, cause)
	}

	for _, odd := range []string{"~/broker", "my\u00a0data"} {
		mkdir(odd)
		wantPath(odd, odd)
	}
	mkdir(filepath.Join(home, "broker"))
	_, err := Path("~/broker")
	wantError(t, "~/broker", err, "could mean two paths")
}

func TestKey(t *testing.T) {
	for text, want := range map[string]string{"\ufeffk\r": "k", "k\r\n": "k", "  k  ": "  k  ", "\r": "", "\x00\x01": "\x00\x01", "\xff\r": "\xff\r"} {
		got, err := Key([]byte(text))
		if string(got) != want || got == nil || err != nil {
			t.Errorf("%q gives %q, %v", text, got, err)
		}
	}
	for text, cause := range map[string]string{"k\u00a0": "no-break space", "a\rb": "carriage return", "\u200bk": "zero-width space"} {
		_, err := Key([]byte(text))
		wantError(t, text, err, cause)
	}
}
