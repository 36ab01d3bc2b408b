package testbroker

import (
	"bytes"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// A Process is a program that a test started. It does not outlive the test.
type Process struct {
	Cmd            *exec.Cmd
	Stdout, Stderr Output

	t     testing.TB
	ended chan struct{}
}

// Output is a stream's text so far.
type Output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// StartProcess starts cmd, and collects its stdout and stderr unless cmd already redirects them. If the test fails, the
// stderr is logged.
func StartProcess(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, Cmd: cmd, ended: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.Stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.Stderr
	}
	cmd.WaitDelay = Patience
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = cmd.Wait() // Process.Wait reads the exit status.
		close(p.ended)
	}()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("stderr of %.200q:\n%s", cmd.Args[1:], Abridged(p.Stderr.String()))
		}
	})
	return p
}

// Abridged keeps both ends of a long log.
func Abridged(log string) string {
	const keep = 8000
	if len(log) <= 2*keep {
		return log
	}
	return log[:keep] + "\n[…]\n" + log[len(log)-keep:]
}

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// Wait returns the exit status, which is -1 if a signal ended the process.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(Patience):
		p.t.Fatalf("%q did not end", p.Cmd.Args)
	}
	return p.Cmd.ProcessState.ExitCode()
}

func (p *Process) exitsWith(want int) {
	p.t.Helper()
	if got := p.Wait(); got != want {
		p.t.Fatalf("exit status of %.2000s: got %d, want %d", p.Cmd, got, want)
	}
}

// Succeeds waits for exit status 0, and returns stdout.
func (p *Process) Succeeds() string {
	p.t.Helper()
	p.exitsWith(0)
	return p.Stdout.String()
}

// Fails waits for exit status 1, and checks that the last line of stderr is an error of arus that has these parts.
func (p *Process) Fails(parts ...string) {
	p.t.Helper()
	p.exitsWith(1)
	lines := strings.Split(strings.TrimSpace(p.Stderr.String()), "\n")
	last := lines[len(lines)-1]
	for _, part := range append(parts, "arus: ") {
		if !strings.Contains(last, part) {
			p.t.Fatalf("%q is missing from:\n%.4000s", part, last)
		}
	}
}

// Await waits until stream, which is p.Stdout or p.Stderr, matches the regular expression pattern. It returns the match
// and its submatches.
func (p *Process) Await(stream *Output, pattern string) []string {
	p.t.Helper()
	re := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(Patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		running := p.Running() // Ask first, so that the output of a process that has ended is complete.
		if match := re.FindStringSubmatch(stream.String()); match != nil {
			return match
		}
		if !running {
			p.t.Fatalf("%q ended without writing %s", p.Cmd.Args, pattern)
		}
	}
	p.t.Fatalf("gave up waiting until the output has %s", pattern)
	return nil
}

// Signal sends a signal to a process that is running.
func (p *Process) Signal(s os.Signal) {
	p.t.Helper()
	if err := p.Cmd.Process.Signal(s); err != nil {
		p.t.Fatal(err)
	}
}

// Terminate sends SIGTERM, which must end the process with status 0.
func (p *Process) Terminate() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	p.Succeeds()
}

// Kill is kill -9, and waits for the end. Any goroutine may call it.
func (p *Process) Kill() {
	_ = p.Cmd.Process.Kill() // It may have ended already.
	<-p.ended
}
