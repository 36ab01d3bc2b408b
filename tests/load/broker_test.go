package load

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"testing"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/server"
)

// brokerDirVariable turns the test binary into a broker on that folder.
const brokerDirVariable = "LOAD_BROKER_DIR"

func TestMain(m *testing.M) {
	dir := os.Getenv(brokerDirVariable)
	if dir == "" {
		m.Run() // The testing package exits with its result.
	} else if err := serve(dir); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// A report is what the broker's process says of itself.
type report struct {
	Addr        string
	Allocations uint64
	LiveBytes   uint64 // after a collection
	HeapBytes   uint64 // the most that the heap has taken from the system
}

// serve answers each line of its input with a report, until the input ends.
func serve(dir string) error {
	s, err := server.Start(server.Config{DataDir: dir, Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		if err := json.NewEncoder(os.Stdout).Encode(report{s.Addr(), m.Mallocs, m.HeapAlloc, m.HeapSys}); err != nil {
			return err
		}
	}
	return s.Shutdown(context.Background())
}

type broker struct {
	*arus.Client
	t       testing.TB
	pid     int
	ask     io.Writer
	answers *json.Decoder

	// What the load is, at present. A topic's group has the same name.
	topic       string
	recordBytes int
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// converse starts a program that ends when its input does.
func converse(t testing.TB, cmd *exec.Cmd) (io.Writer, io.Reader) {
	stdin, err := cmd.StdinPipe()
	check(t, err)
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() {
		check(t, stdin.Close())
		check(t, cmd.Wait())
	})
	return stdin, stdout
}

func startBroker(t testing.TB) *broker { return startBrokerOn(t, t.TempDir()) }

func startBrokerOn(t testing.TB, dir string) *broker {
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), brokerDirVariable+"="+dir), os.Stderr
	stdin, stdout := converse(t, cmd)
	b := &broker{t: t, pid: cmd.Process.Pid, ask: stdin, answers: json.NewDecoder(stdout), topic: "t", recordBytes: recordBytes}
	var err error
	b.Client, err = arus.NewClient(arus.Config{Servers: []string{b.report().Addr}})
	check(t, err)
	t.Cleanup(func() { check(t, b.Close()) })
	return b
}

func (b *broker) report() (r report) {
	_, err := io.WriteString(b.ask, "\n")
	check(b.t, err)
	check(b.t, b.answers.Decode(&r))
	return r
}

// allocationsDuring returns how many allocations the broker makes while work runs.
func (b *broker) allocationsDuring(work func()) float64 {
	before := b.report().Allocations
	work()
	return float64(b.report().Allocations - before)
}
