package shell

import (
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestASlowReaderLosesNoOutput(t *testing.T) {
	slow, to := io.Pipe()
	stdout, drain, err := relay(&wholeLines{to: to})
	if err != nil {
		t.Fatal(err)
	}
	// Once a byte has been taken the relay is stuck on the first line, and the rest stays in the pipe.
	write(t, stdout, "first\n")
	if _, err := slow.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	write(t, stdout, "second\nthird\n")
	go func() {
		drain()
		to.Close()
	}()

	time.Sleep(Grace + Grace/10) // The slowness is the case under test.
	var rest strings.Builder
	if _, err := io.Copy(&rest, slow); err != nil || rest.String() != "irst\nsecond\nthird\n" {
		t.Errorf("got %q, %v", &rest, err)
	}
}

func write(t *testing.T, f *os.File, text string) {
	t.Helper()
	if _, err := f.WriteString(text); err != nil {
		t.Fatal(err)
	}
}
