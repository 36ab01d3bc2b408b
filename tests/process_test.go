package tests

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
)

type process = testbroker.Process

// start runs cmd until it ends, or the test does.
func start(t testing.TB, cmd *exec.Cmd) *process {
	t.Helper()
	return testbroker.StartProcess(t, cmd)
}

// offline starts a command that needs no broker.
func offline(t testing.TB, args ...string) *process {
	t.Helper()
	return start(t, testbroker.Command(t, anyPort, args...))
}

// A broker is `arus serve`, and the commands that a test runs against it.
type broker struct {
	*testbroker.Daemon
	t testing.TB
}

// planBroker returns a broker that is not started.
func planBroker(t testing.TB, flags ...string) *broker {
	t.Helper()
	return &broker{testbroker.NewDaemon(t, flags...), t}
}

func newBroker(t testing.TB, flags ...string) *broker {
	t.Helper()
	return &broker{testbroker.StartDaemon(t, flags...), t}
}

// serve starts a broker on a folder, at a new address.
func serve(t testing.TB, dir string, flags ...string) *broker {
	t.Helper()
	b := planBroker(t, flags...)
	b.Dir = dir
	b.Start()
	return b
}

// serveCommand is for a broker that must refuse to start.
func serveCommand(t testing.TB, dir string, flags ...string) *exec.Cmd {
	t.Helper()
	b := planBroker(t, flags...)
	b.Dir = dir
	return b.Command()
}

// brokerAt returns a broker that a process has started in some other way than these.
func brokerAt(t testing.TB, p *process, addr string) *broker {
	return &broker{&testbroker.Daemon{Process: p, Addr: addr}, t}
}

// start starts a command against the broker.
func (b *broker) start(stdin io.Reader, args ...string) *process {
	b.t.Helper()
	cmd := testbroker.Command(b.t, b.Addr, args...)
	cmd.Stdin = stdin
	return start(b.t, cmd)
}

// run runs a command that must succeed, and returns its stdout.
func (b *broker) run(args ...string) string {
	b.t.Helper()
	return b.start(nil, args...).Succeeds()
}

func (b *broker) produce(input string, args ...string) string {
	b.t.Helper()
	return b.start(strings.NewReader(input), append([]string{"produce"}, args...)...).Succeeds()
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
