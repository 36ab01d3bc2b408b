//go:build !race

package overload

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testcache"
)

// patience bounds every wait. It is no measure of speed.
const patience = 2 * time.Minute

// program is the binary under test.
var program string

func TestMain(m *testing.M) {
	if err := buildAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) error {
	dir, err := os.MkdirTemp("", "arus-overload-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	program = filepath.Join(dir, "arus")
	build := exec.Command("go", "build", "-o", program, "../../cmd/arus")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building arus: %w\n%s", err, out)
	}
	m.Run() // The testing package exits with its result.
	return nil
}

var dependOnSources = sync.OnceFunc(func() {
	testcache.DependOn(testcache.BinarySources...)
})

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if t.Failed() || time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// A broker is a process that is killed if it passes its --max-memory, as it would be in a container.
type broker struct {
	t       testing.TB
	dir     string
	capMiB  int
	flags   []string
	addr    string
	process *os.Process
	stop    func() // kills it
	// alive ends if the broker dies or is killed for its memory, so that nothing waits for it.
	alive context.Context
}

func startBroker(t testing.TB, capMiB int, flags ...string) *broker {
	dependOnSources()
	b := &broker{t: t, dir: t.TempDir(), capMiB: capMiB, flags: flags}
	b.start()
	return b
}

func (b *broker) start() {
	cmd := exec.Command(program, append([]string{
		"serve", "--data-dir", b.dir, "--listen", "127.0.0.1:0", "--output", "json", "--pprof", "--max-memory", fmt.Sprint(b.capMiB, "MiB"),
	}, b.flags...)...)
	var log bytes.Buffer
	cmd.Env, cmd.Stderr = []string{}, &log // With no GOGC or GOMEMLIMIT, and no ARUS_ variable.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	stdout, err := cmd.StdoutPipe()
	check(b.t, err)
	check(b.t, cmd.Start())
	b.process = cmd.Process
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	b.stop = sync.OnceFunc(func() {
		cancel()
		watching.Wait()
		_, _ = cmd.Process.Kill(), cmd.Wait()
		if b.t.Failed() {
			b.t.Logf("the end of the broker's log:\n%s", log.Bytes()[max(0, log.Len()-2000):])
		}
	})
	b.t.Cleanup(b.stop)
	var said struct{ Address string }
	if err := json.NewDecoder(stdout).Decode(&said); err != nil || said.Address == "" {
		b.t.Fatalf("the broker gave no address: %v", err)
	}
	b.addr = said.Address
	b.alive = ctx
	watching.Go(func() {
		defer cancel()
		b.enforceCap(ctx)
	})
}

// enforceCap goes by the kernel's high-water mark, so no peak can pass between two looks.
func (b *broker) enforceCap(ctx context.Context) {
	for last := false; !last; time.Sleep(20 * time.Millisecond) {
		last = ctx.Err() != nil
		if peak := b.peakMiB(); peak == 0 {
			b.t.Error("the broker has died")
			return
		} else if peak > float64(b.capMiB) {
			b.t.Errorf("the broker took %.0f MiB, past its cap of %d", peak, b.capMiB)
			_ = b.process.Kill()
			return
		}
	}
}

// proc returns the number at an index among the words that follow a mark in one of the process's files, or 0.
func (b *broker) proc(file, mark string, index int) float64 {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", b.process.Pid, file))
	_, rest, found := strings.Cut(string(text), mark)
	if !found {
		return 0
	}
	n, _ := strconv.ParseFloat(strings.Fields(rest)[index], 64)
	return n
}

func (b *broker) peakMiB() float64 { return b.proc("status", "VmHWM:", 0) / 1024 }

func (b *broker) cpuSeconds() float64 {
	const user, system, ticksPerSecond = 11, 12, 100
	return (b.proc("stat", ")", user) + b.proc("stat", ")", system)) / ticksPerSecond
}

func (b *broker) get(path string) (page string, ok bool) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}
	res, err := client.Get("http://" + b.addr + path)
	if err != nil {
		return "", false
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	return string(body), err == nil && res.StatusCode == http.StatusOK
}

func (b *broker) awaitReady() {
	await(b.t, "the broker was ready", func() bool {
		_, ok := b.get("/readyz")
		return ok
	})
}

// client returns one that uses this broker alone.
func (b *broker) client() *arus.Client {
	c, err := arus.NewClient(arus.Config{Servers: []string{b.addr}, ServersOnly: true, Logger: slog.New(slog.DiscardHandler)})
	check(b.t, err)
	b.t.Cleanup(func() { check(b.t, c.Close()) })
	return c
}

func createTopic(t testing.TB, c *arus.Client, name string, partitions int) {
	_, err := c.Admin().CreateTopic(t.Context(), name, &arusv1.TopicConfig{Partitions: new(int32(partitions))})
	check(t, err)
}

func startCluster(t testing.TB, capMiB int) (brokers []*broker) {
	peers := fmt.Sprintf("1=%s,2=%s,3=%s", reserveAddress(t), reserveAddress(t), reserveAddress(t))
	for id := range 3 {
		brokers = append(brokers, startBroker(t, capMiB, "--node-id", fmt.Sprint(id+1), "--peers", peers))
	}
	for _, b := range brokers {
		b.awaitReady()
	}
	return brokers
}

// reserveAddress returns a free one, below the ports that the kernel hands out. The
// other packages' tests know it to be taken by its UDP port.
func reserveAddress(t testing.TB) string {
	const lowest, firstEphemeral = 10_000, 32_768
	for range 100 {
		addr := fmt.Sprint("127.0.0.1:", lowest+rand.IntN(firstEphemeral-lowest))
		claim, err := net.ListenPacket("udp", addr)
		if err != nil {
			continue
		}
		t.Cleanup(func() { claim.Close() })
		if socket, err := net.Listen("tcp", addr); err == nil {
			check(t, socket.Close())
			return addr
		}
	}
	t.Fatal("there is no free port")
	return ""
}
