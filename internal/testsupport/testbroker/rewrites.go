package testbroker

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/server"
)

// A RewriteGate is a disk on which a test can hold up compaction and erasure. A replica that is held up looks like one that is
// still at work, and not like one that has failed.
type RewriteGate struct {
	vfs.FS
	// Closed keeps segments from being rewritten for as long as it is set.
	Closed atomic.Bool
	// Attempts counts the rewrites that have been held up.
	Attempts atomic.Int64
}

// Open implements vfs.FS.
func (g *RewriteGate) Open(name string, mode vfs.Mode) (vfs.File, error) {
	if g.Closed.Load() && strings.HasSuffix(name, ".draft"+vfs.TempSuffix) {
		g.Attempts.Add(1)
		return nil, partitions.ErrClosed // After this error a replica tries again soon, and reports no failure.
	}
	return g.FS.Open(name, mode)
}

// StartGatedCluster is StartCluster, and also returns each broker's RewriteGate.
func StartGatedCluster(t testing.TB, n int, config server.Config) (brokers []*Broker, gates []*RewriteGate) {
	t.Helper()
	brokers = NewCluster(t, n, config)
	for _, b := range brokers {
		gate := &RewriteGate{FS: b.Disk}
		b.Disk, gates = gate, append(gates, gate)
		b.Start()
	}
	for _, b := range brokers {
		b.AwaitReady()
	}
	return brokers, gates
}
