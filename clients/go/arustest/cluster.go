package arustest

import (
	"net"
	"testing"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/server"
)

// A Cluster is several brokers in this process that act as one.
type Cluster struct {
	// Brokers are in the order of their node ids, which count from 1.
	Brokers []*Broker
	client  *arus.Client
}

// StartCluster runs n brokers on free loopback ports until the test ends, and
// returns once all are ready. Each of adjust may change each broker's settings first.
func StartCluster(t testing.TB, n int, adjust ...func(*server.Config)) *Cluster {
	t.Helper()
	if n < 1 {
		t.Fatalf("arustest: a cluster has at least 1 broker, not %d", n)
	}
	log, c := newLogger(t), &Cluster{}
	peers, ports := map[uint64]string{}, make([]net.Listener, n)
	for i := range ports {
		ports[i] = reserve(t)
		peers[uint64(i+1)] = ports[i].Addr().String()
	}
	var addrs []string
	for i, port := range ports {
		config := defaults(t, log.With("broker", i+1))
		config.NodeID, config.Peers = uint64(i+1), peers
		for _, change := range adjust {
			change(&config)
		}
		_ = port.Close()
		c.Brokers = append(c.Brokers, launch(t, config))
		addrs = append(addrs, c.Brokers[i].Addr())
	}
	for _, b := range c.Brokers {
		b.AwaitReady()
	}
	c.client = newClient(t, log, addrs...)
	return c
}

// reserve holds a free port, since brokers must know each other's before they start.
func reserve(t testing.TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", anyPort)
	if err != nil {
		t.Fatalf("arustest: finding a free port: %v", err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// Client returns a client that has every broker's address. It is closed when the test ends.
func (c *Cluster) Client() *arus.Client { return c.client }

// Roll restarts the brokers one at a time, each once the last is ready again.
func (c *Cluster) Roll() {
	for _, b := range c.Brokers {
		b.t.Helper()
		b.Restart()
		b.AwaitReady()
	}
}
