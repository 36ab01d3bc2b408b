package ui

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestEscape(t *testing.T) {
	for in, want := range map[string]string{
		`plain "text" \ é 日本 �`: `plain "text" \ é 日本 �`,
		"a\tb\r\nc":             `a\tb\r\nc`,
		"\x1b[2J\u009b2J\x7f":   `\x1b[2J\u009b2J\x7f`,
		"\xff\x00\u202e\u2028":  `\xff\x00\u202e\u2028`,
	} {
		if got := Escape(in); got != want {
			t.Errorf("Escape(%q) = %s, want %s", in, got, want)
		}
	}
}

func TestCellsCannotBreakATable(t *testing.T) {
	var out strings.Builder
	table := NewTable(&out, "KEY", "N")
	table.Row("a\tb\n\xff", 1)
	table.Row("", Clip("héllo", 2))
	if err := table.Flush(); err != nil {
		t.Fatal(err)
	}
	want := "KEY         N\n" + `a\tb\n\xff  1` + "\n-           hé…\n"
	if out.String() != want {
		t.Errorf("got\n%swant\n%s", &out, want)
	}
}

func TestAsk(t *testing.T) {
	for answer, want := range map[string]error{
		"y\n": nil, " YES\r\n": nil, "y": nil,
		"n\n": ErrDeclined, "yes please\n": ErrDeclined,
		"": ErrNoAnswer, "\ny\n": ErrNoAnswer,
	} {
		var out strings.Builder
		if err := NewConsole(&out).Ask(strings.NewReader(answer), "Sure?"); !errors.Is(err, want) {
			t.Errorf("answer %q: got %v, want %v", answer, err, want)
		}
		if out.String() != "Sure? [y/N] \n" {
			t.Errorf("answer %q: wrote %q", answer, &out)
		}
	}
}

func TestProgressShowsOnATerminalOnly(t *testing.T) {
	for terminal, want := range map[bool]string{
		false: "note\n",
		true:  eraseLine + "working (0s)" + eraseLine + "note\n" + eraseLine + "working (1s)" + eraseLine,
	} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			console := NewConsole(&out)
			if terminal {
				console.width = func() int { return 80 }
			}
			stop := console.Progress(func() string { return "working" })
			time.Sleep(redrawInterval + time.Millisecond)
			console.Say("note")
			time.Sleep(redrawInterval)
			stop()
			if out.String() != want {
				t.Errorf("got %q, want %q", &out, want)
			}
		})
	}
}
