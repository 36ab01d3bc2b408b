package testbroker

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/lockedfile"

	"github.com/arusmq/arus/internal/testsupport/testcache"
)

// BinDirVariable names a folder to build programs in, in place of the repository's bin. A test that builds altered
// source sets it, so that the result does not replace the real binary.
const BinDirVariable = "TEST_BIN_DIR"

// AnyPort is a loopback address on which a listener gets a free port, and which no client can dial.
const AnyPort = "127.0.0.1:0"

// builds has a func() (string, error) for each program's name, which builds it once.
var builds sync.Map

// Build builds a Go program and returns its path. source is the program's folder, relative to the top of the
// repository. The program has the race detector if the test does.
//
// All test packages build into the same folder as `make build`, and go build leaves a program alone if it is up to date.
// So the source is linked once, however many packages run it.
func Build(t testing.TB, name, source string) string {
	t.Helper()
	once, _ := builds.LoadOrStore(name, sync.OnceValues(func() (string, error) { return build(name, source) }))
	path, err := once.(func() (string, error))()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func build(name, source string) (string, error) {
	testcache.DependOn(testcache.BinarySources...)
	testcache.DependOn(source)
	dir := cmp.Or(os.Getenv(BinDirVariable), filepath.Join(testcache.Root(), "bin"))
	cgo := "CGO_ENABLED=0"
	if hasRaceDetector() {
		dir = filepath.Join(dir, "race")
		cgo = "CGO_ENABLED=1"
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	// Other packages' tests may be building the same file.
	unlock, err := lockedfile.MutexAt(filepath.Join(dir, ".lock")).Lock()
	if err != nil {
		return "", err
	}
	defer unlock()

	path := filepath.Join(dir, name)
	cmd := exec.Command("go", "build", fmt.Sprint("-race=", hasRaceDetector()), "-o", path, "./"+source)
	cmd.Dir = testcache.Root()
	cmd.Env = append(os.Environ(), cgo)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", source, err, out)
	}
	return path, nil
}

func hasRaceDetector() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Binary returns the path of the arus binary under test.
func Binary(t testing.TB) string {
	t.Helper()
	return Build(t, "arus", "cmd/arus")
}

// Environment returns the environment of a user who has the binary in PATH. Its only ARUS_ variables are ARUS_SERVER,
// which is server, and ARUS_LISTEN, which is AnyPort. They keep every command off the default address, where a real
// broker might be running.
func Environment(t testing.TB, server string) []string {
	t.Helper()
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "ARUS_") })
	return append(env,
		"PATH="+filepath.Dir(Binary(t))+string(os.PathListSeparator)+os.Getenv("PATH"),
		"GORACE=halt_on_error=1 atexit_sleep_ms=0",
		"NO_PROXY=*", "no_proxy=*",
		"ARUS_LISTEN="+AnyPort,
		"ARUS_SERVER="+server)
}

// Command returns a command of the binary, in Environment.
func Command(t testing.TB, server string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(Binary(t), args...)
	cmd.Env = Environment(t, server)
	return cmd
}
