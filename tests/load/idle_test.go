//go:build linux

package load

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testport"
)

const (
	idleTopic      = "idle"
	idlePartitions = 10_000
	idleWindow     = 20 * time.Second
	idleFileLimit  = 1024
	idlePatience   = 5 * time.Minute // bounds every wait; only a failure uses it up
)

// BenchmarkIdle measures brokers that hold 10,000 partitions of one record each, with
// a replica of each on every broker, under ulimit -n 1024. It takes minutes, so run it
// with -benchtime 1x -timeout 30m.
func BenchmarkIdle(b *testing.B) {
	binary := filepath.Join(b.TempDir(), "arus")
	if out, err := exec.Command("go", "build", "-o", binary, "../../cmd/arus").CombinedOutput(); err != nil {
		b.Fatalf("building arus: %v\n%s", err, out)
	}
	for _, brokers := range []int{3, 1} {
		b.Run(fmt.Sprint("brokers=", brokers), func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			c := newIdleCluster(b, binary, brokers)
			c.start(c.nodes)
			c.createTopic()
			c.produce()
			c.readBack()
			c.measureIdle("idle")

			for _, size := range slices.Compact([]int{1, brokers}) {
				c.restart(c.nodes[:size], syscall.SIGTERM, fmt.Sprintf("start-%d-after-term-s", size))
				c.restart(c.nodes[:size], syscall.SIGKILL, fmt.Sprintf("start-%d-after-kill-s", size))
			}
			c.measureIdle("restarted")
			c.readBack()
		})
	}
}

type idleCluster struct {
	b     *testing.B
	nodes []*idleNode
}

func newIdleCluster(b *testing.B, binary string, brokers int) *idleCluster {
	c, addrs := &idleCluster{b: b}, freeAddrs(b, 2*brokers)
	var peers []string
	for i, addr := range addrs[brokers:] {
		peers = append(peers, fmt.Sprintf("%d=%s", i+1, addr))
	}
	for i, addr := range addrs[:brokers] {
		dir := b.TempDir()
		n := &idleNode{id: i + 1, addr: addr, logFile: filepath.Join(dir, "log")}
		n.args = []string{binary, "serve", "--data-dir", filepath.Join(dir, "data"), "--listen", addr}
		if brokers > 1 {
			n.args = append(n.args, "--node-id", strconv.Itoa(n.id), "--peers", strings.Join(peers, ","))
		}
		b.Cleanup(func() { n.abandon(b) })
		c.nodes = append(c.nodes, n)
	}
	return c
}

// freeAddrs returns distinct loopback addresses. A broker keeps its own across restarts.
func freeAddrs(b *testing.B, n int) (addrs []string) {
	for range n {
		addrs = append(addrs, testport.Reserve(b))
	}
	return addrs
}

// report also logs the figure, so that it outlives a later failure.
func (c *idleCluster) report(value float64, unit string) {
	c.b.ReportMetric(value, unit)
	fmt.Fprintf(os.Stderr, "%s: %.2f %s\n", c.b.Name(), value, unit)
}

// start starts nodes together, and returns how long the slowest took from exec to /readyz.
func (c *idleCluster) start(nodes []*idleNode) time.Duration {
	began := time.Now()
	for _, n := range nodes {
		check(c.b, n.exec())
	}
	for _, n := range nodes {
		c.await(fmt.Sprintf("broker %d is ready", n.id), 20*time.Millisecond, func() bool {
			if !n.running() {
				c.b.Fatalf("broker %d ended: %v", n.id, n.cmd.ProcessState)
			}
			return n.ready()
		})
	}
	return time.Since(began)
}

func (c *idleCluster) restart(nodes []*idleNode, signal syscall.Signal, unit string) {
	var stopping errgroup.Group
	for _, n := range nodes {
		stopping.Go(func() error { return n.stop(signal) })
	}
	check(c.b, stopping.Wait())
	began := time.Now()
	c.report(c.start(nodes).Seconds(), unit)
	c.awaitSettled()
	c.report(time.Since(began).Seconds(), "settled-"+unit)
}

func (c *idleCluster) await(what string, interval time.Duration, holds func() bool) {
	for deadline := time.Now().Add(idlePatience); !holds(); time.Sleep(interval) {
		if time.Now().After(deadline) {
			c.b.Fatalf("gave up waiting until %s", what)
		}
	}
}

// withClient gives use a client of its own, so that none is connected while the brokers idle.
func (c *idleCluster) withClient(use func(context.Context, *arus.Client)) {
	config := arus.Config{Logger: slog.New(slog.DiscardHandler)}
	for _, n := range c.nodes {
		config.Servers = append(config.Servers, n.addr)
	}
	client, err := arus.NewClient(config)
	check(c.b, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(c.b.Context(), idlePatience)
	defer cancel()
	use(ctx, client)
}

// awaitSettled waits until every partition has a leader and all its replicas in sync.
func (c *idleCluster) awaitSettled() {
	c.withClient(func(ctx context.Context, client *arus.Client) {
		c.await("the cluster has settled", 250*time.Millisecond, func() bool {
			s, err := client.Admin().DescribeCluster(ctx)
			check(c.b, err)
			return s.GetSettled() && s.GetPartitions() == idlePartitions && s.GetOffline()+s.GetUnderReplicated() == 0
		})
	})
}

func (c *idleCluster) createTopic() {
	began := time.Now()
	c.withClient(func(ctx context.Context, client *arus.Client) {
		config := &arusv1.TopicConfig{Partitions: new(int32(idlePartitions)), Replicas: new(int32(len(c.nodes)))}
		_, err := client.Admin().CreateTopic(ctx, idleTopic, config)
		check(c.b, err)
	})
	c.report(time.Since(began).Seconds(), "create-s")
	c.awaitSettled()
	c.report(time.Since(began).Seconds(), "create-settled-s")
}

// produce stores each partition's number in it.
func (c *idleCluster) produce() {
	c.withClient(func(ctx context.Context, client *arus.Client) {
		p, err := client.NewProducer(ctx, arus.ProducerConfig{Topic: idleTopic})
		check(c.b, err)
		for partition := range int32(idlePartitions) {
			check(c.b, p.SendTo(ctx, partition, &arus.Record{Value: fmt.Append(nil, partition)}, nil))
		}
		check(c.b, p.Flush(ctx))
		check(c.b, p.Close(ctx))
	})
}

func (c *idleCluster) readBack() {
	c.withClient(func(ctx context.Context, client *arus.Client) {
		reader, err := client.NewReader(ctx, arus.ReaderConfig{Topics: []string{idleTopic}, StopAtEnd: true})
		check(c.b, err)
		defer reader.Close()
		seen := map[int32]bool{}
		for r, err := range reader.All(ctx) {
			check(c.b, err)
			if seen[r.Partition] || r.Offset != 0 || string(r.Value) != fmt.Sprint(r.Partition) {
				c.b.Fatalf("partition %d gave %q at offset %d", r.Partition, r.Value, r.Offset)
			}
			seen[r.Partition] = true
		}
		if len(seen) != idlePartitions {
			c.b.Fatalf("read %d records of %d", len(seen), idlePartitions)
		}
	})
}

// measureIdle reports each broker's share of one core while nothing calls it, and then its memory.
func (c *idleCluster) measureIdle(stage string) {
	c.awaitSettled()
	began, before := time.Now(), make([]time.Duration, len(c.nodes))
	for i, n := range c.nodes {
		before[i] = n.cpuTime(c.b)
	}
	time.Sleep(idleWindow)
	for i, n := range c.nodes {
		unit := fmt.Sprintf("%s-broker%d-", stage, n.id)
		c.report(100*(n.cpuTime(c.b)-before[i]).Seconds()/time.Since(began).Seconds(), unit+"cpu-%")
		c.report(n.megabytes(c.b, "VmRSS"), unit+"rss-MB")
		c.report(n.megabytes(c.b, "VmHWM"), unit+"peak-rss-MB")
	}
}

// An idleNode is one `arus serve`, across its restarts.
type idleNode struct {
	id            int
	addr, logFile string
	args          []string

	cmd   *exec.Cmd
	ended chan struct{}
}

func (n *idleNode) exec() error {
	log, err := os.OpenFile(n.logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	// This lowers the hard limit too, to which Go would otherwise raise the soft one.
	script := fmt.Sprintf(`ulimit -n %d && exec "$@"`, idleFileLimit)
	cmd := exec.Command("sh", append([]string{"-c", script, "sh"}, n.args...)...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "ARUS_") })
	cmd.Stderr = log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // a timeout runs no cleanup
	if err := cmd.Start(); err != nil {
		return err
	}
	ended := make(chan struct{})
	n.cmd, n.ended = cmd, ended
	go func() {
		_ = cmd.Wait() // stop reads the exit status
		close(ended)
	}()
	return nil
}

func (n *idleNode) running() bool {
	select {
	case <-n.ended:
		return false
	default:
		return n.cmd != nil
	}
}

var prober = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}

func (n *idleNode) ready() bool {
	reply, err := prober.Get("http://" + n.addr + "/readyz")
	if err != nil {
		return false
	}
	defer reply.Body.Close()
	return reply.StatusCode == http.StatusOK
}

// stop waits for the process to end, which after SIGTERM must be with status 0.
func (n *idleNode) stop(signal syscall.Signal) error {
	if err := n.cmd.Process.Signal(signal); err != nil {
		return fmt.Errorf("stop broker %d: %w", n.id, err)
	}
	select {
	case <-n.ended:
	case <-time.After(idlePatience):
		return fmt.Errorf("broker %d did not stop", n.id)
	}
	if signal == syscall.SIGTERM && !n.cmd.ProcessState.Success() {
		return fmt.Errorf("broker %d ended with %v", n.id, n.cmd.ProcessState)
	}
	return nil
}

// abandon kills the broker, and fails the benchmark if it ever ran out of descriptors.
func (n *idleNode) abandon(b *testing.B) {
	if n.cmd == nil {
		return
	}
	if err := n.stop(syscall.SIGKILL); err != nil {
		b.Error(err)
	}
	log, err := os.ReadFile(n.logFile)
	check(b, err)
	if strings.Contains(string(log), syscall.EMFILE.Error()) {
		b.Errorf("broker %d ran out of descriptors", n.id)
	}
	if b.Failed() {
		fmt.Fprintf(os.Stderr, "the end of broker %d's log:\n%s\n", n.id, log[max(len(log)-4000, 0):])
	}
}

// procFields returns the words that follow a mark in one of the process's files in /proc.
func (n *idleNode) procFields(b *testing.B, file, mark string) []string {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", n.cmd.Process.Pid, file))
	check(b, err)
	_, rest, found := strings.Cut(string(text), mark)
	if !found {
		b.Fatalf("broker %d's %s has no %q", n.id, file, mark)
	}
	return strings.Fields(rest)
}

// cpuTime returns the user and system time of all the process's threads.
func (n *idleNode) cpuTime(b *testing.B) (total time.Duration) {
	const tick = 10 * time.Millisecond // USER_HZ is 100
	for _, field := range n.procFields(b, "stat", ") ")[11:13] {
		ticks, err := strconv.Atoi(field)
		check(b, err)
		total += time.Duration(ticks) * tick
	}
	return total
}

func (n *idleNode) megabytes(b *testing.B, name string) float64 {
	kib, err := strconv.ParseFloat(n.procFields(b, "status", name+":")[0], 64)
	check(b, err)
	return kib * 1024 / 1e6
}
