package cluster

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/arusmq/arus/cluster/internal/catalog"
	"github.com/arusmq/arus/internal/ctxtime"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/kvstore"
	"github.com/arusmq/arus/replication/multiraft"
	"github.com/arusmq/arus/replication/peerpb"
)

// purgeTimeout bounds one attempt at a purge.
const purgeTimeout = time.Minute

// kvStores are a node's replicas of the replicated key-value stores: the catalog's, and those that AddKVStore
// registers.
type kvStores struct {
	host    *multiraft.Host
	folder  *dataFolder
	catalog *catalog.Catalog
	life    *lifecycle

	specs        []kvstore.Spec                   // fixed by Start
	stores       []*kvstore.Store                 // in the order of specs; set once the node has a cluster
	started      atomic.Pointer[[]*kvstore.Store] // stores, for the calls that may come before then
	groupsBehind atomic.Bool
}

// AddKVStore registers the replicated key-value store of another state machine. If the log has a store already, the
// spec's owners share that one. Call it before Start.
func (k *kvStores) AddKVStore(spec kvstore.Spec) {
	for i := range k.specs {
		if k.specs[i].Log == spec.Log {
			k.specs[i].Owners = append(k.specs[i].Owners, spec.Owners...)
			return
		}
	}
	k.specs = append(k.specs, spec)
}

// startStores opens and starts each store. The node fails if a store later stops.
func (k *kvStores) startStores(identity *stored.Identity) error {
	for _, spec := range k.specs {
		store, err := kvstore.Open(k.host, k.folder.disk, spec, identity)
		if err != nil {
			return k.explainStoreFailure(err)
		}
		k.stores = append(k.stores, store)
		if err := store.Start(k.catalog.Placement(spec.Log)); err != nil {
			return err
		}
		k.life.tasks.Go(func() { k.watchStore(store) })
		k.life.tasks.Go(func() { k.doPurges(store) })
	}
	k.started.Store(&k.stores)
	return nil
}

// setStoreTargets gives each store its placement from the catalog.
func (k *kvStores) setStoreTargets() {
	for i, store := range k.stores {
		store.SetTarget(k.catalog.Placement(k.specs[i].Log))
	}
}

func (k *kvStores) stopStores() {
	for _, store := range k.stores {
		store.Stop(errClosed)
	}
}

func (k *kvStores) storesCaughtUp() bool {
	for _, store := range k.stores {
		if s := store.ReplicaState(); !s.Current || !s.Votes || store.Loading() {
			return false
		}
	}
	return true
}

func (k *kvStores) watchStore(store *kvstore.Store) {
	select {
	case <-store.Ended():
		k.life.fail(k.explainStoreFailure(store.Err()))
	case <-k.life.ctx.Done():
	}
}

// doPurges carries out the purges that a store is asked for, until the node closes.
func (k *kvStores) doPurges(store *kvstore.Store) {
	ctx := k.life.ctx
	for {
		select {
		case <-store.PurgeAsked():
		case <-ctx.Done():
			return
		}
		for pause := 10 * time.Millisecond; ; pause = min(2*pause, maxCleaningPause) {
			attempt, cancel := context.WithTimeout(ctx, purgeTimeout)
			err := store.DoPurge(attempt)
			cancel()
			if err == nil || !ctxtime.Sleep(ctx, pause) {
				break
			}
			k.folder.options.Logger.Debug("erased values are still in the files of a key-value store; trying again", "error", err)
		}
	}
}

// storeStatuses returns the state of this broker's replicas of the stores.
func (k *kvStores) storeStatuses() (statuses []*peerpb.ReplicaStatus) {
	if started := k.started.Load(); started != nil {
		for _, store := range *started {
			statuses = append(statuses, store.Status())
		}
	}
	return statuses
}

func (k *kvStores) explainStoreFailure(err error) error {
	if len(k.folder.options.Peers) > 1 {
		return fmt.Errorf("%w; if the other brokers are well, start this one with an empty data folder instead, and they rebuild it", err)
	}
	return err
}

// GroupsBehind reports whether the copy of the groups' state here has trailed the coordinator's for longer than a lease.
func (k *kvStores) GroupsBehind() bool { return k.groupsBehind.Load() }

// watchGroupsStore keeps GroupsBehind up to date.
func (k *kvStores) watchGroupsStore(ctx context.Context) {
	lastCurrent := time.Now()
	every(ctx, renewInterval, func() {
		g := k.host.Group(stored.GroupsLog)
		if g == nil {
			return
		}
		state := g.ReplicaState()
		// While there is no coordinator, the local copy does not count as behind.
		if state.Current || state.Leader == 0 {
			lastCurrent = time.Now()
		}
		k.groupsBehind.Store(time.Since(lastCurrent) > LeaseTime)
	})
}
