package tests

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testtool"
)

// release1Commit is the first release.
const release1Commit = "74f2dc87eeae8f155549590168be00b1b974d080"

// A release is a folder with an earlier release's programs, and the scripts that tested its command line.
type release struct{ dir string }

func (r release) binDir() string { return filepath.Join(r.dir, "bin") }
func (r release) arus() string   { return filepath.Join(r.binDir(), "arus") }
func (r release) driver() string { return filepath.Join(r.binDir(), "driver-go") }

func (r release) script(name string) string {
	return filepath.Join(r.dir, "testdata", name+".txtar")
}

// run runs a command of the release that must succeed, and returns its stdout.
func (r release) run(t testing.TB, server string, args ...string) string {
	t.Helper()
	cmd := exec.Command(r.arus(), args...)
	cmd.Env = testbroker.Environment(t, server)
	return start(t, cmd).Succeeds()
}

var buildRelease1 = sync.OnceValues(func() (release, error) { return buildRelease(release1Commit) })

func release1(t testing.TB) release {
	t.Helper()
	testtool.Need(t, testtool.Git)
	built, err := buildRelease1()
	check(t, err)
	return built
}

// buildRelease builds a commit of this repository. It keeps the result in the user's
// cache folder, where every clone finds it.
func buildRelease(commit string) (release, error) {
	// This comes before the look in the cache, so that a clone does not pass on one machine and fail on the next.
	if err := runBuildStep("..", nil, "git", "cat-file", "-e", commit+"^{commit}"); err != nil {
		return release{}, fmt.Errorf("this test builds commit %s, which this copy of the source lacks; "+
			"use a git clone, and run `git fetch --unshallow` if it is shallow: %w", commit, err)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return release{}, err
	}
	cache = filepath.Join(cache, "arus-test-releases")
	cached := release{filepath.Join(cache, fmt.Sprint(commit, "-", runtime.GOOS, "-", runtime.GOARCH))}
	if _, err := os.Stat(cached.dir); err == nil {
		return cached, nil
	}

	if err := os.MkdirAll(cache, 0o755); err != nil {
		return release{}, err
	}
	work, err := os.MkdirTemp(cache, "building-")
	if err != nil {
		return release{}, err
	}
	defer os.RemoveAll(work)
	built, err := buildReleaseIn(work, commit)
	if err != nil {
		return release{}, err
	}
	// The cache gets the whole release or none of it. The rename fails if another run was quicker.
	renameErr := os.Rename(built.dir, cached.dir)
	if _, err := os.Stat(cached.dir); err != nil {
		return release{}, renameErr
	}
	return cached, nil
}

func buildReleaseIn(work, commit string) (release, error) {
	built := release{filepath.Join(work, "release")}
	var archive bytes.Buffer
	export := exec.Command("git", "-C", "..", "archive", commit)
	export.Stdout, export.Stderr = &archive, os.Stderr
	if err := export.Run(); err != nil {
		return built, fmt.Errorf("%s: %w", export, err)
	}
	if err := runBuildStep(work, &archive, "tar", "-xf", "-"); err != nil {
		return built, err
	}
	if err := runBuildStep(work, nil, "go", "build", "-buildvcs=false", "-o", built.arus(), "./cmd/arus"); err != nil {
		return built, err
	}
	if err := runBuildStep(work, nil, "go", "build", "-buildvcs=false", "-o", built.driver(), "./tests/drivers/go"); err != nil {
		return built, err
	}
	return built, os.Rename(filepath.Join(work, "tests", "testdata"), filepath.Join(built.dir, "testdata"))
}

// runBuildStep runs a program in a folder.
func runBuildStep(dir string, stdin io.Reader, program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	cmd.Stdin = stdin
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

func TestUpgradeNamesACommitThatTheCloneLacks(t *testing.T) {
	t.Parallel()
	testtool.Need(t, testtool.Git)
	const unknown = "0123456789012345678901234567890123456789"
	_, err := buildRelease(unknown)
	contains(t, fmt.Sprint(err), unknown, "git fetch --unshallow")
}
