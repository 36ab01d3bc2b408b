package tests

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
)

const (
	anyPort  = testbroker.AnyPort
	patience = testbroker.Patience
)

// eventually waits until a condition holds.
func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %.2000s, want %.2000s", what, fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%.4000s", part, text)
		}
	}
}

// numbers returns the lines from, from+1, … up to but not including to.
func numbers(from, to int) string {
	var lines strings.Builder
	for n := from; n < to; n++ {
		fmt.Fprintln(&lines, n)
	}
	return lines.String()
}
