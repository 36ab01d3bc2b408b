//go:build !race

package overload

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
)

const patience = testbroker.Patience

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
	*testbroker.Daemon
	t      testing.TB
	capMiB int
	stop   func() // kills it
	// alive ends if the broker dies or is killed for its memory, so that nothing waits for it.
	alive context.Context
}

func startBroker(t testing.TB, capMiB int) *broker {
	return startCapped(t, testbroker.NewDaemon(t), capMiB)
}

func startCluster(t testing.TB, capMiB int) (brokers []*broker) {
	for _, daemon := range testbroker.NewDaemonCluster(t, 3) {
		brokers = append(brokers, startCapped(t, daemon, capMiB))
	}
	for _, b := range brokers {
		b.awaitReady()
	}
	return brokers
}

func startCapped(t testing.TB, daemon *testbroker.Daemon, capMiB int) *broker {
	b := &broker{Daemon: daemon, t: t, capMiB: capMiB}
	b.Env = nil // So it has no GOGC or GOMEMLIMIT.
	b.start()
	return b
}

func (b *broker) start() {
	b.Start("--pprof", "--max-memory", fmt.Sprint(b.capMiB, "MiB"))
	ctx, cancel := context.WithCancel(context.Background())
	b.alive = ctx
	var watching sync.WaitGroup
	watching.Go(func() {
		defer cancel()
		b.enforceCap(ctx)
	})
	process := b.Process
	b.stop = func() {
		cancel()
		watching.Wait()
		process.Kill()
	}
	b.t.Cleanup(b.stop)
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
			b.Kill()
			return
		}
	}
}

// peakMiB returns 0 if the broker has died.
func (b *broker) peakMiB() float64 {
	peak, _ := b.PeakResidentBytes()
	return float64(peak) / (1 << 20)
}

func (b *broker) cpuSeconds() float64 {
	used, err := b.CPUTime()
	check(b.t, err)
	return used.Seconds()
}

func (b *broker) awaitReady() {
	await(b.t, "the broker was ready", func() bool {
		_, err := b.Get("/readyz")
		return err == nil
	})
}

// client returns one that uses this broker alone.
func (b *broker) client() *arus.Client {
	c, err := arus.NewClient(arus.Config{Servers: []string{b.Addr}, ServersOnly: true, Logger: slog.New(slog.DiscardHandler)})
	check(b.t, err)
	b.t.Cleanup(func() { check(b.t, c.Close()) })
	return c
}

func createTopic(t testing.TB, c *arus.Client, name string, partitions int) {
	_, err := c.Admin().CreateTopic(t.Context(), name, &arusv1.TopicConfig{Partitions: new(int32(partitions))})
	check(t, err)
}
