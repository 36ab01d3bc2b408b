//go:build linux

package load

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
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
	for _, brokers := range []int{3, 1} {
		b.Run(fmt.Sprint("brokers=", brokers), func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			c := newIdleCluster(b, brokers)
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
	nodes []*testbroker.Daemon
}

func newIdleCluster(b *testing.B, brokers int) *idleCluster {
	c := &idleCluster{b: b, nodes: []*testbroker.Daemon{testbroker.NewDaemon(b)}}
	if brokers > 1 {
		c.nodes = testbroker.NewDaemonCluster(b, brokers)
	}
	for _, n := range c.nodes {
		// This lowers the hard limit too, to which Go would otherwise raise the soft one.
		n.Wrapper = []string{"sh", "-c", fmt.Sprintf(`ulimit -n %d && exec "$@"`, idleFileLimit), "sh"}
	}
	return c
}

// report also logs the figure, so that it outlives a later failure.
func (c *idleCluster) report(value float64, unit string) {
	c.b.ReportMetric(value, unit)
	fmt.Fprintf(os.Stderr, "%s: %.2f %s\n", c.b.Name(), value, unit)
}

// start starts nodes together, and returns how long the slowest took from exec to /readyz.
func (c *idleCluster) start(nodes []*testbroker.Daemon) time.Duration {
	began := time.Now()
	for _, n := range nodes {
		n.Launch()
		process := n.Process
		c.b.Cleanup(func() {
			process.Kill()
			if strings.Contains(process.Stderr.String(), syscall.EMFILE.Error()) {
				c.b.Errorf("the broker at %s ran out of descriptors", n.Addr)
			}
		})
	}
	for _, n := range nodes {
		c.await("the broker at "+n.Addr+" is ready", 20*time.Millisecond, func() bool {
			if !n.Running() {
				c.b.Fatalf("the broker at %s ended: %v", n.Addr, n.Cmd.ProcessState)
			}
			_, err := n.Get("/readyz")
			return err == nil
		})
	}
	return time.Since(began)
}

func (c *idleCluster) restart(nodes []*testbroker.Daemon, signal syscall.Signal, unit string) {
	for _, n := range nodes {
		n.Signal(signal)
	}
	for _, n := range nodes {
		if status := n.Wait(); signal == syscall.SIGTERM && status != 0 {
			c.b.Fatalf("the broker at %s ended with %v", n.Addr, n.Cmd.ProcessState)
		}
	}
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
		config.Servers = append(config.Servers, n.Addr)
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
		before[i] = cpuTime(c.b, n)
	}
	time.Sleep(idleWindow)
	for i, n := range c.nodes {
		unit := fmt.Sprintf("%s-broker%d-", stage, i+1)
		c.report(100*(cpuTime(c.b, n)-before[i]).Seconds()/time.Since(began).Seconds(), unit+"cpu-%")
		c.report(megabytes(c.b, n.ResidentBytes), unit+"rss-MB")
		c.report(megabytes(c.b, n.PeakResidentBytes), unit+"peak-rss-MB")
	}
}

func cpuTime(b *testing.B, broker *testbroker.Daemon) time.Duration {
	used, err := broker.CPUTime()
	check(b, err)
	return used
}

func megabytes(b *testing.B, measure func() (int64, error)) float64 {
	size, err := measure()
	check(b, err)
	return float64(size) / 1e6
}
