// Package cluster is a broker's share of the replicated state: the catalog, its
// replicas of partitions, and the ledgers of other state machines. Each is a
// Raft group, and a lone broker is its only voter.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/arusmq/arus/internal/cluster/catalog"
	"github.com/arusmq/arus/internal/cluster/ledger"
	"github.com/arusmq/arus/internal/cluster/multiraft"
	"github.com/arusmq/arus/internal/cluster/raftlog"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions"
)

// firstNodeID is the Raft id of the broker that founds a cluster.
const firstNodeID = 1

var errClosed = errs.Draining.New("the broker is shutting down; try again")

// Options say where a node keeps its data.
type Options struct {
	Dir          string
	FS           vfs.FS // nil is the real one
	ReserveBytes int64
	Logger       *slog.Logger
}

// A Node is safe for concurrent use.
type Node struct {
	// Catalog may be read freely. Change it through the node, which waits for the replicas to follow.
	Catalog *catalog.Catalog

	logger *slog.Logger
	disk   raftlog.Disk
	host   *multiraft.Host
	failed chan error

	ctx   context.Context // ends when the node closes
	stop  context.CancelFunc
	tasks sync.WaitGroup

	mu       sync.RWMutex
	ledgers  []*ledger.Ledger
	replicas map[string][]held // by topic id, then partition; a slice is replaced, never changed
	followed <-chan struct{}   // the catalog's Changed channel as of which replicas is up to date
	progress chan struct{}     // closed when followed moves on
}

// Open recovers a data folder, or creates it, and returns once the node serves.
// A damaged partition does not stop it.
func Open(o Options) (*Node, error) {
	o.FS = cmp.Or(o.FS, vfs.OS)
	store, err := partitions.Open(o.Dir, partitions.Options{FS: o.FS, Logger: o.Logger, ReserveBytes: o.ReserveBytes})
	if err != nil {
		return nil, err
	}
	db, err := openState(o)
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	n := &Node{
		logger:   o.Logger,
		disk:     raftlog.Disk{Store: store, DB: db},
		host:     multiraft.NewHost(firstNodeID, o.Logger),
		failed:   make(chan error, 1),
		replicas: map[string][]held{},
		progress: make(chan struct{}),
	}
	n.ctx, n.stop = context.WithCancel(context.Background())
	if err := n.start(); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

func (n *Node) start() (err error) {
	if n.Catalog, err = catalog.Open(n.host, n.disk); err != nil {
		return err
	}
	if err := n.StartLedger(n.Catalog.Ledger); err != nil {
		return err
	}
	if err := n.removeLeftovers(); err != nil {
		return err
	}
	n.tasks.Go(n.followCatalog)
	n.tasks.Go(n.enforceRetention)
	return n.awaitReplicas(n.ctx)
}

// ID returns the node's id.
func (n *Node) ID() uint64 { return n.host.ID() }

// State returns Pebble, for the owners of ledgers to read their keys from.
func (n *Node) State() pebble.Reader { return n.disk.DB }

// OpenLedger opens the ledger of another state machine. Start it with StartLedger.
func (n *Node) OpenLedger(name string, owner ledger.Owner) (*ledger.Ledger, error) {
	return ledger.Open(n.host, n.disk, name, owner)
}

// StartLedger brings a ledger up to date. The node stops it on closing, and fails if it fails.
func (n *Node) StartLedger(l *ledger.Ledger) error {
	n.mu.Lock()
	n.ledgers = append(n.ledgers, l)
	n.mu.Unlock()
	n.tasks.Go(func() {
		select {
		case <-l.Ended():
			select {
			case n.failed <- l.Err():
			default:
			}
		case <-n.ctx.Done():
		}
	})
	return l.Start()
}

// Failed gives an error if the node can no longer store what it cannot run without.
func (n *Node) Failed() <-chan error { return n.failed }

// CheckSpace fails if free space is below the reserve for this urgency.
func (n *Node) CheckSpace(u partitions.Urgency) error {
	const allowance = 1 << 10 // About what a command writes to its log and to Pebble.
	if err := n.disk.Store.CheckSpace(u, allowance); err != nil {
		return errs.DiskFull.New("%v", err)
	}
	return nil
}

// Close stops every group, and leaves the folder synced and unlocked.
func (n *Node) Close() error {
	n.stop()
	n.tasks.Wait()
	for _, l := range n.ledgers {
		l.Stop(errClosed)
	}
	var failures []error
	for _, topic := range n.replicas {
		for _, h := range topic {
			failures = append(failures, h.close(errClosed))
		}
	}
	n.host.Close()
	// Pebble goes first, since the store's lock guards it too.
	return errors.Join(append(failures, n.disk.DB.Close(), n.disk.Store.Close())...)
}
