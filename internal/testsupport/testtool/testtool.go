// Package testtool decides whether the tests that need more than Go run. Of this module it calls only testcache.
//
// They run under make, and when -run names tests. A missing tool then fails them. A plain `go test` skips them whatever
// is installed, so that it needs only Go and does the same on every machine.
package testtool

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testcache"
)

// A Tool is something besides Go that a test needs.
type Tool string

// The tools. The name of the folder in tests/left-out also lists them, so that the output of go test shows them.
const (
	Java    Tool = "java"
	Browser Tool = "browser" // Node and Chromium
	Curl    Tool = "curl"
	Git     Tool = "git"
	Strace  Tool = "strace"
)

// enabled reports whether tests may use tools. The Makefile sets the variable.
func enabled() bool {
	return os.Getenv("TEST_WITH_TOOLS") != "" || flag.Lookup("test.run").Value.String() != ""
}

// Need skips the test unless tools are enabled. For Java and Browser, it also builds that client and its drivers.
func Need(t testing.TB, tools ...Tool) {
	t.Helper()
	if !enabled() {
		t.Skipf("needs %v: use `make test`, or name the test with -run", tools)
	}
	for _, tool := range tools {
		if err := prepare[tool](); err != nil {
			t.Fatalf("this test needs %s: %v", tool, err)
		}
	}
}

var prepare = map[Tool]func() error{
	Java:    sync.OnceValue(func() error { return makeTarget("driver-java", "clients/java/client/src") }),
	Browser: sync.OnceValue(func() error { return makeTarget("driver-web", "clients/web/src", "tests/drivers/web") }),
	Curl:    func() error { return find("curl") },
	Git:     func() error { return find("git") },
	Strace:  func() error { return find("strace") },
}

// made has a func() error for each target that Make was given, which builds it once.
var made sync.Map

// Make skips the test unless tools are enabled, and then builds a target of the Makefile from these folders.
func Make(t testing.TB, target string, sources ...string) {
	t.Helper()
	if !enabled() {
		t.Skipf("needs the tools that `make %s` uses: name the test with -run", target)
	}
	once, _ := made.LoadOrStore(target, sync.OnceValue(func() error { return makeTarget(target, sources...) }))
	if err := once.(func() error)(); err != nil {
		t.Fatal(err)
	}
}

// makeTarget builds a target of the Makefile from these folders.
func makeTarget(target string, sources ...string) error {
	testcache.DependOn(sources...)
	if out, err := exec.Command("make", "-C", testcache.Root(), target).CombinedOutput(); err != nil {
		return fmt.Errorf("make %s: %w\n%s", target, err, out)
	}
	return nil
}

func find(program string) error {
	_, err := exec.LookPath(program)
	return err
}
