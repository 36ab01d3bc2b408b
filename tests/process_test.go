package tests

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// A process is a program that a test started. It does not outlive the test.
type process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr output
	ended          chan struct{}
}

// output is a stream's text so far.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// start runs cmd, and collects the streams that it does not send elsewhere.
func start(t testing.TB, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{t: t, cmd: cmd, ended: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	cmd.WaitDelay = patience
	check(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // wait reads the exit status.
		close(p.ended)
	}()
	t.Cleanup(func() {
		p.kill()
		if t.Failed() {
			t.Logf("stderr of %.200q:\n%s", cmd.Args[1:], abridged(p.stderr.String()))
		}
	})
	return p
}

// abridged keeps both ends of a long log.
func abridged(log string) string {
	const keep = 8000
	if len(log) <= 2*keep {
		return log
	}
	return log[:keep] + "\n[…]\n" + log[len(log)-keep:]
}

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// wait returns the exit status.
func (p *process) wait() int {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(patience):
		p.t.Fatalf("%q did not end", p.cmd.Args)
	}
	return p.cmd.ProcessState.ExitCode()
}

// succeeds waits for exit status 0, and returns stdout.
func (p *process) succeeds() string {
	p.t.Helper()
	equal(p.t, "exit status of "+p.cmd.String(), p.wait(), 0)
	return p.stdout.String()
}

// fails waits for exit status 1, and an error on the last line that has these parts.
func (p *process) fails(parts ...string) {
	p.t.Helper()
	equal(p.t, "exit status of "+p.cmd.String(), p.wait(), 1)
	lines := strings.Split(strings.TrimSpace(p.stderr.String()), "\n")
	contains(p.t, lines[len(lines)-1], append(parts, "arus: ")...)
}

// await waits until one of the process's streams has a match, and returns its groups.
func (p *process) await(stream *output, pattern string) (match []string) {
	p.t.Helper()
	re := regexp.MustCompile(pattern)
	eventually(p.t, "the output has "+pattern, func() bool {
		running := p.running()
		if match = re.FindStringSubmatch(stream.String()); match == nil && !running {
			p.t.Fatalf("%q ended without writing %s", p.cmd.Args, pattern)
		}
		return match != nil
	})
	return match
}

func (p *process) signal(s os.Signal) {
	p.t.Helper()
	check(p.t, p.cmd.Process.Signal(s))
}

// terminate sends SIGTERM, which must end the process with status 0.
func (p *process) terminate() {
	p.t.Helper()
	p.signal(syscall.SIGTERM)
	p.succeeds()
}

// kill is kill -9.
func (p *process) kill() {
	_ = p.cmd.Process.Kill() // It may have ended already.
	<-p.ended
}

func arusCommand(server string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(binDir, "arus"), args...)
	cmd.Env = environment(server)
	return cmd
}

// offline starts a command that needs no broker.
func offline(t testing.TB, args ...string) *process {
	t.Helper()
	return start(t, arusCommand(anyPort, args...))
}

// A broker is a running `arus serve`.
type broker struct {
	*process
	dir, addr string
}

func serveCommand(dir string, flags ...string) *exec.Cmd {
	return arusCommand(anyPort, append([]string{"serve", "--data-dir", dir, "--listen", anyPort, "--disk-reserve", "1MiB"}, flags...)...)
}

func newBroker(t testing.TB, flags ...string) *broker {
	t.Helper()
	return serve(t, t.TempDir(), flags...)
}

func serve(t testing.TB, dir string, flags ...string) *broker {
	t.Helper()
	return adopt(start(t, serveCommand(dir, flags...)), dir)
}

// adopt waits until a broker listens. Unless the test ends it, it must still
// be well when the test is over: it must drain and exit 0.
func adopt(p *process, dir string) *broker {
	p.t.Helper()
	b := &broker{process: p, dir: dir, addr: p.await(&p.stderr, `msg=listening .*address=(\S+)`)[1]}
	p.t.Cleanup(func() {
		if p.running() && !p.t.Failed() {
			p.terminate()
		}
		if log := p.stderr.String(); strings.Contains(log, "panic") || strings.Contains(log, "DATA RACE") {
			p.t.Error("the broker panicked or raced")
		}
	})
	return b
}

// start starts a command against the broker.
func (b *broker) start(stdin io.Reader, args ...string) *process {
	b.t.Helper()
	cmd := arusCommand(b.addr, args...)
	cmd.Stdin = stdin
	return start(b.t, cmd)
}

// run runs a command that must succeed, and returns its stdout.
func (b *broker) run(args ...string) string {
	b.t.Helper()
	return b.start(nil, args...).succeeds()
}

func (b *broker) produce(input string, args ...string) string {
	b.t.Helper()
	return b.start(strings.NewReader(input), append([]string{"produce"}, args...)...).succeeds()
}

// pipe returns both ends of a pipe that is closed with the test.
func pipe(t testing.TB) (r, w *os.File) {
	r, w, err := os.Pipe()
	check(t, err)
	t.Cleanup(func() {
		r.Close()
		w.Close()
	})
	return r, w
}

// A record is a line of --output json from produce, consume or dlq list.
type record struct {
	Topic, Key, Value, Error string
	Partition, Attempts      int
	Offset                   int64
	SourceTopic              string `json:"source_topic"`
	SourcePartition          int    `json:"source_partition"`
	SourceOffset             int64  `json:"source_offset"`
}

// parse decodes the whole lines of text.
func parse[T any](t testing.TB, text string) (objects []T) {
	t.Helper()
	for line := range strings.Lines(text[:strings.LastIndex(text, "\n")+1]) {
		var object T
		check(t, json.Unmarshal([]byte(line), &object))
		objects = append(objects, object)
	}
	return objects
}
