// Package arustest runs a real Arus broker inside a test.
package arustest

import (
	"context"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/server"
)

const (
	drainTimeout    = 2 * time.Second
	shutdownTimeout = 30 * time.Second
)

// A Broker is a broker in this process, with its data in a temporary folder. It
// creates a topic of one partition when a producer first names one. Its methods
// fail the test on an error, so call them from the test's goroutine.
type Broker struct {
	t      testing.TB
	config server.Config
	server *server.Server // nil while stopped
	client *arus.Client
}

// Start runs a broker on a free loopback port until the test ends. Its warnings,
// and those of its client, go to the test's log.
func Start(t testing.TB) *Broker {
	t.Helper()
	log := newLogger(t)
	b := &Broker{t: t, config: server.Config{
		DataDir:          t.TempDir(),
		Listen:           "127.0.0.1:0",
		AutoCreateTopics: true,
		DrainTimeout:     drainTimeout,
		Logger:           log,
	}}
	b.start()
	t.Cleanup(b.Stop)
	b.config.Listen = b.server.Addr()

	var err error
	if b.client, err = arus.NewClient(arus.Config{Servers: []string{b.Addr()}, Logger: log}); err != nil {
		t.Fatalf("arustest: %v", err)
	}
	t.Cleanup(func() { _ = b.client.Close() })
	return b
}

// Addr returns the broker's host:port, which a restart keeps.
func (b *Broker) Addr() string { return b.config.Listen }

// Client returns a client of the broker, which is closed when the test ends.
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

// Restart stops the broker if it is running, and starts it with the same data and address.
func (b *Broker) Restart() {
	b.t.Helper()
	b.Stop()
	b.start()
}

func (b *Broker) start() {
	b.t.Helper()
	var err error
	if b.server, err = server.Start(b.config); err != nil {
		b.t.Fatalf("arustest: starting the broker: %v", err)
	}
}
