package arustest

import (
	"testing"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/internal/testsupport/testport"
	"github.com/arusmq/arus/server"
)

// A Cluster is several brokers in this process that act as one.
type Cluster struct {
	// Brokers are in the order of their node ids, which count from 1.
	Brokers []*Broker
	client  *arus.Client
}

// StartCluster runs n brokers on free loopback ports until the test ends, and returns once all are ready. The adjust
// functions can change each broker's settings before it starts.
func StartCluster(t testing.TB, n int, adjust ...func(*server.Config)) *Cluster {
	t.Helper()
	if n < 1 {
		t.Fatalf("arustest: a cluster has at least 1 broker, not %d", n)
	}
	log, c := newLogger(t), &Cluster{}
	peers := map[uint64]string{}
	for i := range n {
		peers[uint64(i+1)] = testport.Reserve(t)
	}
	var addrs []string
	for i := range n {
		config := defaults(t, log.With("broker", i+1))
		config.NodeID, config.Peers = uint64(i+1), peers
		for _, change := range adjust {
			change(&config)
		}
		c.Brokers = append(c.Brokers, launch(t, config))
		addrs = append(addrs, c.Brokers[i].Addr())
	}
	for _, b := range c.Brokers {
		b.AwaitReady()
	}
	c.client = newClient(t, log, addrs...)
	return c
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
