package tests

import (
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/arusmq/arus/internal/testsupport/testcache"
)

// binDir holds the binary under test.
var binDir string

func TestMain(m *testing.M) {
	if err := buildAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) (err error) {
	if binDir, err = os.MkdirTemp("", "arus-tests-"); err != nil {
		return err
	}
	defer os.RemoveAll(binDir)

	build := exec.Command("go", "build", fmt.Sprint("-race=", racing()), "-o", binDir, "../cmd/arus")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building arus: %w\n%s", err, out)
	}
	m.Run() // The testing package exits with its result.
	return nil
}

// racing reports whether these tests have the race detector, which the binary then gets too.
func racing() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

var dependOnSources = sync.OnceFunc(func() {
	testcache.DependOn(testcache.BinarySources...)
	testcache.DependOn("tests/drivers", "clients/java/client/src", "clients/web/src")
})

// environment is that of a user who has the binary in PATH and no ARUS_
// variables but these. They keep every command off the default address, where a
// real broker may be.
func environment(server string) []string {
	dependOnSources()
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "ARUS_") })
	return append(env,
		"PATH="+binDir+string(os.PathListSeparator)+os.Getenv("PATH"),
		"GORACE=halt_on_error=1 atexit_sleep_ms=0",
		"NO_PROXY=*", "no_proxy=*",
		"ARUS_LISTEN="+anyPort,
		"ARUS_SERVER="+server)
}

const (
	anyPort = "127.0.0.1:0"
	// patience bounds every wait. Only a failing test uses it up.
	patience = 2 * time.Minute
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
