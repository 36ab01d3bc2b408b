package testbroker

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testport"
)

// A Daemon is `arus serve` in a process of its own. Terminate or Kill stops it, and each start reads its fields afresh.
type Daemon struct {
	*Process // of the latest start; nil before the first

	Dir, Addr string
	Flags     []string // of every start
	Env       []string
	Program   string   // another binary than the one under test, such as an earlier release's
	Wrapper   []string // a command to run it under, such as strace

	t      testing.TB
	binary string
}

// NewDaemon returns a broker that has a temporary folder and a reserved loopback port, and is not started.
func NewDaemon(t testing.TB, flags ...string) *Daemon {
	t.Helper()
	return &Daemon{
		t: t, binary: Binary(t),
		Dir: t.TempDir(), Addr: testport.Reserve(t), Flags: slices.Clone(flags), Env: Environment(t, AnyPort),
	}
}

// StartDaemon returns a lone broker that is ready.
func StartDaemon(t testing.TB, flags ...string) *Daemon {
	t.Helper()
	d := NewDaemon(t, flags...)
	d.Start()
	return d
}

// NewDaemonCluster returns brokers 1 to n, which are each other's peers and are not started.
func NewDaemonCluster(t testing.TB, n int, flags ...string) (daemons []*Daemon) {
	t.Helper()
	peers := ReservePeers(t, n)
	for i := range n {
		daemons = append(daemons, NewDaemon(t, slices.Concat(PeerFlags(uint64(i+1), peers), flags)...))
	}
	return daemons
}

// StartDaemonCluster returns brokers 1 to n, once all are ready.
func StartDaemonCluster(t testing.TB, n int, flags ...string) []*Daemon {
	t.Helper()
	daemons := NewDaemonCluster(t, n, flags...)
	for _, d := range daemons {
		d.Start()
	}
	for _, d := range daemons {
		d.AwaitReady()
	}
	return daemons
}

// PeerFlags returns the flags that give a broker its id and its peers' addresses.
func PeerFlags(id uint64, peers map[uint64]string) []string {
	var list []string
	for _, peer := range slices.Sorted(maps.Keys(peers)) {
		list = append(list, fmt.Sprint(peer, "=", peers[peer]))
	}
	return []string{"--node-id", fmt.Sprint(id), "--peers", strings.Join(list, ",")}
}

// Command returns the command that Start runs, for a broker that may refuse to start. Any goroutine may call it.
func (d *Daemon) Command(flags ...string) *exec.Cmd {
	serve := []string{cmp.Or(d.Program, d.binary), "serve", "--data-dir", d.Dir, "--listen", d.Addr, "--disk-reserve", "1MiB"}
	words := slices.Concat(d.Wrapper, serve, d.Flags, flags)
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Env = append([]string{}, d.Env...) // Never nil, which would mean the test's own environment.
	DieWithTest(cmd)
	return cmd
}

// Start starts a broker that is new or has stopped, and returns once it listens. flags are added to d.Flags for this
// start only. A broker with peers might not be ready yet.
func (d *Daemon) Start(flags ...string) {
	d.t.Helper()
	d.Launch(flags...)
	d.Addr = d.Await(&d.Stderr, `msg=listening .*address=(\S+)`)[1]
}

// Launch is Start without the wait. If the process still runs at the end of the test, it must drain and exit with
// status 0. However it ends, it must not have panicked or raced.
func (d *Daemon) Launch(flags ...string) {
	d.t.Helper()
	p := StartProcess(d.t, d.Command(flags...))
	d.Process = p
	d.t.Cleanup(func() {
		if p.Running() && !d.t.Failed() {
			p.Terminate()
		}
		if log := p.Stderr.String(); strings.Contains(log, "panic") || strings.Contains(log, "DATA RACE") {
			d.t.Error("the broker panicked or raced")
		}
	})
}

// AwaitReady waits until the broker has joined its cluster and caught up. It watches the broker's stderr, so it needs
// no credentials.
func (d *Daemon) AwaitReady() {
	d.t.Helper()
	d.Await(&d.Stderr, `msg=ready`)
}

var pageClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: Patience}

// Get returns a page of a broker that has no TLS, such as /readyz. It fails unless the status is 200.
func (d *Daemon) Get(path string) (string, error) {
	response, err := pageClient.Get("http://" + d.Addr + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s gives %s", path, response.Status)
	}
	page, err := io.ReadAll(response.Body)
	return string(page), err
}
