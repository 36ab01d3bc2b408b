package testbroker

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/testsupport/testhook"
	"github.com/arusmq/arus/internal/testsupport/testport"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/internal/wall"
	"github.com/arusmq/arus/server"
)

// A Broker runs in the test's own process, so the race detector sees it. Each start reads its fields afresh.
type Broker struct {
	*server.Server // of the latest start; nil before the first

	Config server.Config
	Disk   vfs.FS
	Clock  wall.Clock // nil for the machine's
	// ShutdownErr is the error that stopping the broker must give, as after a test has broken its disk.
	ShutdownErr error

	t testing.TB
}

// New returns a broker that is not started. Where config does not say otherwise, it has a reserved loopback port, logs
// to the test, and keeps its data on a simulated disk. A DataDir in config is a folder of the real disk.
func New(t testing.TB, config server.Config) *Broker {
	t.Helper()
	b := &Broker{t: t, Config: config, Disk: vfs.OS}
	if config.DataDir == "" {
		b.Config.DataDir = "data"
		b.Disk = simdisk.New(max(config.NodeID, 1))
	}
	if config.Listen == "" {
		b.Config.Listen = testport.Reserve(t)
	}
	if config.Logger == nil {
		b.Config.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	return b
}

// Start returns a lone broker that is ready.
func Start(t testing.TB, config server.Config) *Broker {
	t.Helper()
	b := New(t, config)
	b.Start()
	return b
}

// NewCluster returns brokers 1 to n, which are each other's peers and are not started.
func NewCluster(t testing.TB, n int, config server.Config) (brokers []*Broker) {
	t.Helper()
	config.Peers = ReservePeers(t, n)
	for i := range n {
		config.NodeID = uint64(i + 1)
		brokers = append(brokers, New(t, config))
	}
	return brokers
}

// StartCluster returns brokers 1 to n, once all are ready.
func StartCluster(t testing.TB, n int, config server.Config) []*Broker {
	t.Helper()
	brokers := NewCluster(t, n, config)
	for _, b := range brokers {
		b.Start()
	}
	for _, b := range brokers {
		b.AwaitReady()
	}
	return brokers
}

// ReservePeers returns peer addresses for brokers 1 to n.
func ReservePeers(t testing.TB, n int) map[uint64]string {
	t.Helper()
	peers := map[uint64]string{}
	for i := range n {
		peers[uint64(i+1)] = testport.Reserve(t)
	}
	return peers
}

// Start starts a broker that is new or has stopped, and returns once it listens. A broker with peers might not be ready
// yet.
func (b *Broker) Start() {
	b.t.Helper()
	if err := b.TryStart(); err != nil {
		b.t.Fatalf("starting the broker: %v", err)
	}
}

// TryStart is Start for a broker that may refuse to start.
func (b *Broker) TryStart() error {
	started, err := b.Open()
	if err != nil {
		return err
	}
	b.Server = started
	b.t.Cleanup(b.Crash)
	return nil
}

// Open starts a server from the broker's fields, and leaves it to the caller to shut down. Any goroutine may call it.
func (b *Broker) Open() (*server.Server, error) {
	config := b.Config
	testhook.Simulate(&config, b.Disk, b.Clock)
	return testport.Claim(func() (*server.Server, error) { return server.Start(config) })
}

// AwaitReady waits until the broker has joined its cluster and caught up, which takes a majority.
func (b *Broker) AwaitReady() {
	b.t.Helper()
	select {
	case <-b.Ready():
	case err := <-b.Failed():
		b.t.Fatalf("broker %d failed: %v", b.Config.NodeID, err)
	case <-time.After(Patience):
		b.t.Fatalf("broker %d never became ready", b.Config.NodeID)
	}
}

// Stop shuts the broker down as SIGTERM does. It does nothing to one that has stopped.
func (b *Broker) Stop() {
	b.t.Helper()
	b.shutDownWithin(Patience)
}

// Crash stops the broker without draining it or transferring its leaderships. It still syncs its folder. To lose what
// was not synced, first take the disk that simdisk's CutPower returns, and set it as Disk for the next start.
func (b *Broker) Crash() {
	b.t.Helper()
	b.shutDownWithin(0)
}

func (b *Broker) shutDownWithin(limit time.Duration) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	if err := b.Shutdown(ctx); !errors.Is(err, b.ShutdownErr) {
		b.t.Errorf("shutting down: got %v, want %v", err, b.ShutdownErr)
	}
}
