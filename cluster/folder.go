package cluster

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/arusmq/arus/cluster/internal/catalog"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/wall"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/boots"
	"github.com/arusmq/arus/replication/raftlog"
)

var identityKey = stored.Key("identity")

// A dataFolder is a broker's open and locked data folder: its logs, its Pebble database, and the identity, catalog and
// boot chain that are stored there. The boot chain is a list of random ids by which peers detect an old copy of the
// folder: see package boots.
type dataFolder struct {
	catalog   *catalog.Catalog
	options   Options
	disk      raftlog.Disk
	identity  atomic.Pointer[stored.Identity]
	boots     *boots.Registry
	wroteLogs atomic.Bool // a log was synced since the boot chain last advanced
}

// openDataFolder locks and reads a data folder, or creates it. clock stamps the records.
func openDataFolder(o Options, clock wall.Clock) (*dataFolder, error) {
	f := &dataFolder{options: o}
	store, err := partitions.Open(o.Dir, partitions.Options{FS: o.FS, Logger: o.Logger, ReserveBytes: o.ReserveBytes, Synced: f.noteSync})
	if err != nil {
		return nil, err
	}
	if err := setAsideOldCopy(o, store); err != nil {
		return nil, errors.Join(err, store.Close())
	}
	db, err := openState(o)
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	f.disk = raftlog.Disk{Store: store, DB: db, Clock: clock}
	f.catalog, err = catalog.Load(db, store.RaiseFormat)
	if err == nil {
		err = f.loadIdentity()
	}
	if err == nil {
		f.boots, err = boots.Begin(db, f.identity.Load().GetToken(), f.hasRoomForState)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close(), store.Close())
	}
	return f, nil
}

func (f *dataFolder) noteSync(took time.Duration) {
	f.wroteLogs.Store(true)
	if f.options.Synced != nil {
		f.options.Synced(took)
	}
}

// loadIdentity reads the data folder's identity, or creates one if the folder is new, and checks the options against
// it.
func (f *dataFolder) loadIdentity() error {
	o, identity := f.options, new(stored.Identity)
	if _, err := stored.Get(f.disk.DB, identityKey, identity); err != nil {
		return err
	}
	if identity.GetClusterId() == "" {
		if folders, err := f.disk.Store.List(); err != nil || len(folders) > 0 {
			return cmp.Or(err, fmt.Errorf("%s has logs, but its folder named state is missing or older; "+
				"restore all of it from one backup, or, in a cluster, empty it to have it rebuilt", o.Dir))
		}
		if node := cmp.Or(o.NodeID, 1); node != identity.GetNodeId() {
			return f.saveIdentity(&stored.Identity{NodeId: node, Token: rand.Text()})
		}
	}
	f.identity.Store(identity)
	others := slices.ContainsFunc(f.catalog.Brokers(), func(b *stored.Broker) bool { return b.Joined() && b.GetNodeId() != f.ID() })
	switch {
	case o.NodeID != 0 && o.NodeID != f.ID():
		return fmt.Errorf("%s is the data folder of broker %d, not %d; use --node-id %[2]d, or another folder", o.Dir, f.ID(), o.NodeID)
	case len(o.Peers) == 0 && (others || identity.GetClusterId() != "" && f.catalog.Broker(f.ID()) == nil):
		return fmt.Errorf("%s is the data folder of broker %d of a cluster; start it with --node-id %[2]d and --peers", o.Dir, f.ID())
	}
	return nil
}

func (f *dataFolder) saveIdentity(identity *stored.Identity) error {
	changes := []*stored.Change{stored.Put(identityKey, identity)}
	if founders := identity.GetFounders(); len(founders) > 0 {
		changes = append(changes, catalog.FoundingEntries(founders)...)
	}
	if err := errors.Join(stored.Write(f.disk.DB, pebble.Sync, changes...), f.catalog.Reload()); err != nil {
		return err
	}
	f.identity.Store(identity)
	return nil
}

// self returns the entry that the catalog should have for this broker.
func (f *dataFolder) self() *stored.Broker {
	identity := f.identity.Load()
	return &stored.Broker{
		NodeId: f.ID(), Token: identity.GetToken(), RaftId: identity.GetRaftId(), PeerAddress: f.options.Peers[f.ID()], Address: f.options.Address,
	}
}

// ID returns the node id.
func (f *dataFolder) ID() uint64 { return f.identity.Load().GetNodeId() }

// ClusterID returns the cluster's id, which is empty until the node has one.
func (f *dataFolder) ClusterID() string { return f.identity.Load().GetClusterId() }

// Clock returns the broker's time of day. If this machine's clock disagrees with most brokers' clocks, the returned
// clock follows the majority.
func (f *dataFolder) Clock() wall.Clock { return f.disk.Clock }

// State returns the Pebble database, from which the owners of key-value stores read their keys.
func (f *dataFolder) State() pebble.Reader { return f.disk.DB }

// CheckSpace fails if the disk has too little free space for a write of this urgency. More urgent writes are allowed to
// use more of the reserved space.
func (f *dataFolder) CheckSpace(u partitions.Urgency) error {
	const allowance = 1 << 10 // About what a command writes to its log and to Pebble.
	if err := f.disk.Store.CheckSpace(u, allowance); err != nil {
		return errs.DiskFull.New("%v", err)
	}
	return nil
}

// Space returns the free bytes on the data folder's disk, and how many of them are kept in reserve.
func (f *dataFolder) Space() (free, reserve int64, err error) { return f.disk.Store.Space() }

func (f *dataFolder) hasRoomForState() bool { return f.CheckSpace(partitions.Reclaiming) == nil }

// closeFolder closes Pebble first, because the store's lock on the folder protects Pebble's files too.
func (f *dataFolder) closeFolder() error { return errors.Join(f.disk.DB.Close(), f.disk.Store.Close()) }
