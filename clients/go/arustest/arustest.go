// Package arustest runs a real Arus broker, or a cluster of them, inside a test. It links package server, which the
// client itself does not.
package arustest

import (
	"context"
	"log/slog"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/internal/testsupport/testport"
	"github.com/arusmq/arus/server"
)

const (
	readyTimeout    = 30 * time.Second
	drainTimeout    = 2 * time.Second
	shutdownTimeout = 30 * time.Second
)

// A Broker is a broker in this process, with its data in a temporary folder. When a producer names a topic that does
// not exist, the broker creates it with one partition. Its methods fail the test on an error, so call them from the
// test's goroutine.
type Broker struct {
	t      testing.TB
	config server.Config
	server *server.Server // nil while stopped
	client *arus.Client
}

// Start runs a broker on a free loopback port until the test ends. Its warnings, and those of its client, go to the
// test's log. The adjust functions can change the broker's settings before it starts.
func Start(t testing.TB, adjust ...func(*server.Config)) *Broker {
	t.Helper()
	config := defaults(t, newLogger(t))
	for _, change := range adjust {
		change(&config)
	}
	return launch(t, config)
}

func defaults(t testing.TB, log *slog.Logger) server.Config {
	return server.Config{DataDir: t.TempDir(), Listen: testport.Reserve(t), AutoCreateTopics: true, DrainTimeout: drainTimeout, Logger: log}
}

func launch(t testing.TB, config server.Config) *Broker {
	t.Helper()
	b := &Broker{t: t, config: config}
	b.start()
	t.Cleanup(b.Stop)
	b.config.Listen = b.server.Addr()
	b.client = newClient(t, config.Logger, b.Addr())
	return b
}

func newClient(t testing.TB, log *slog.Logger, servers ...string) *arus.Client {
	t.Helper()
	client, err := arus.NewClient(arus.Config{Servers: servers, Logger: log})
	if err != nil {
		t.Fatalf("arustest: %v", err)
	}
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Addr returns the broker's host:port, which a restart keeps.
func (b *Broker) Addr() string { return b.config.Listen }

// Client returns a client of the broker, which is closed when the test ends. It has
// no TLS and no token: for a broker that needs them, give Addr to a client of your own.
func (b *Broker) Client() *arus.Client { return b.client }

// Stop shuts the broker down as SIGTERM does, and keeps its data.
func (b *Broker) Stop() {
	b.t.Helper()
	if b.server == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	if err := b.server.Shutdown(ctx); err != nil {
		b.t.Errorf("arustest: stopping the broker: %v", err)
	}
	b.server = nil
}

// Restart stops the broker if it is running, and starts it with the same data and address. In a cluster, Restart
// returns before the broker has caught up: see AwaitReady.
func (b *Broker) Restart() {
	b.t.Helper()
	b.Stop()
	b.start()
}

// AwaitReady waits until the broker has joined its cluster and caught up. That needs a majority of the brokers to be
// running.
func (b *Broker) AwaitReady() {
	b.t.Helper()
	if b.server == nil {
		b.t.Fatal("arustest: the broker is stopped, so it will never be ready; call Restart first")
	}
	select {
	case <-b.server.Ready():
	case err := <-b.server.Failed():
		b.t.Fatalf("arustest: the broker failed: %v", err)
	case <-time.After(readyTimeout):
		b.t.Fatalf("arustest: the broker at %s is not ready after %v; are most of its cluster's brokers running?", b.Addr(), readyTimeout)
	}
}

func (b *Broker) start() {
	b.t.Helper()
	var err error
	if b.server, err = testport.Claim(func() (*server.Server, error) { return server.Start(b.config) }); err != nil {
		b.t.Fatalf("arustest: starting the broker: %v", err)
	}
}
