package tests

import (
	"errors"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestScripts runs testdata/*.txtar, each with a broker of its own in ARUS_SERVER.
func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(environment(newBroker(env.T().(testing.TB)).addr), "WORK="+env.WorkDir)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"status": exitsWith, "until": printsInTime},
	})
}

// exitsWith is the command `status N PROGRAM ARGS…`: like exec, but the program must exit with N.
func exitsWith(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

// printsInTime is the command `until PROGRAM ARGS… -- PATTERN`: it runs the program until its stdout matches.
func printsInTime(ts *testscript.TestScript, _ bool, args []string) {
	command, pattern := args[:slices.Index(args, "--")], regexp.MustCompile("(?m)"+args[len(args)-1])
	for deadline := time.Now().Add(patience); ts.Exec(command[0], command[1:]...) != nil || !pattern.MatchString(ts.ReadFile("stdout")); {
		if time.Now().After(deadline) {
			ts.Fatalf("no match for %#q in %v", pattern, patience)
		}
		time.Sleep(50 * time.Millisecond)
	}
}
