package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/arusmq/arus/cluster/controller"
	"github.com/arusmq/arus/cluster/internal/catalog"
	"github.com/arusmq/arus/cluster/internal/clocks"
	"github.com/arusmq/arus/cluster/internal/replicamanager"
	"github.com/arusmq/arus/internal/ctxtime"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/multiraft"
	"github.com/arusmq/arus/replication/peer"
	"github.com/arusmq/arus/replication/peerpb"
)

const (
	retentionInterval = time.Second
	reportInterval    = 100 * time.Millisecond
	clockInterval     = 100 * time.Millisecond
	catchUpPause      = 5 * time.Millisecond
)

// every calls do at intervals until ctx ends.
func every(ctx context.Context, interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			do()
		case <-ctx.Done():
			return
		}
	}
}

// backgroundTasks are the node's tasks that pass state from one of its parts to another. Each runs in a goroutine of
// its own until the node closes.
type backgroundTasks struct {
	catalog     *catalog.Catalog
	network     *peer.Network
	stores      *kvStores
	replicas    *replicamanager.Manager
	expirer     *expirer
	folder      *dataFolder
	controller  *controller.Controller
	catalogSync *catalogSync
	life        *lifecycle
	host        *multiraft.Host
	clock       *clocks.Clock
}

// onChange calls do once now, and again whenever the catalog changes, until ctx ends.
func (b *backgroundTasks) onChange(ctx context.Context, do func()) {
	for {
		changed := b.catalog.Changed()
		do()
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// followBrokers passes the catalog's brokers to the network, and its placements to the key-value stores. It is a
// separate task from followPlacements, which can wait for the disk.
func (b *backgroundTasks) followBrokers(ctx context.Context) {
	b.onChange(ctx, func() {
		b.network.SetBrokers(b.catalog.Brokers())
		b.stores.setStoreTargets()
	})
}

func (b *backgroundTasks) followPlacements(ctx context.Context) {
	b.onChange(ctx, func() { b.replicas.Reconcile(ctx) })
}

func (b *backgroundTasks) enforceRetention(ctx context.Context) {
	every(ctx, retentionInterval, func() { b.expirer.offer(b.replicas.EnforceRetention(ctx)) })
}

// watchSpace tells the peers whether the disk has room.
func (b *backgroundTasks) watchSpace(ctx context.Context) {
	every(ctx, reportInterval, func() {
		full := b.folder.CheckSpace(partitions.Ordinary) != nil
		fullForDeadLetters := b.folder.CheckSpace(partitions.DeadLetter) != nil
		b.network.SetHeartbeat(func(p *peerpb.Heartbeat) { p.Full, p.FullForDeadLetters = full, fullForDeadLetters })
	})
}

// catchUp waits for the node's replicas to catch up, marks the node ready, and then scrubs its logs until ctx ends.
func (b *backgroundTasks) catchUp(ctx context.Context) {
	for !b.stores.storesCaughtUp() {
		if !ctxtime.Sleep(ctx, catchUpPause) {
			return
		}
	}
	// Raise the feature level now, so that a lone broker has all the features of its release when it becomes ready.
	b.controller.RaiseLevel()
	b.replicas.Reconcile(ctx)
	b.replicas.AwaitCaughtUp(ctx)
	if ctx.Err() != nil {
		return
	}
	// If this fails, health checks fail until the lease is renewed.
	_ = b.catalogSync.Freshen(ctx)
	b.network.SetHeartbeat(func(p *peerpb.Heartbeat) { p.Ready = true })
	close(b.life.ready)
	b.replicas.Scrub(ctx)
}

// compareClocks periodically compares this broker's clock with the clocks of the other voters in the catalog's Raft
// group.
func (b *backgroundTasks) compareClocks(ctx context.Context) {
	compare := func() {
		group := b.host.Group(stored.CatalogLog)
		if group == nil || len(group.Members().GetVoters()) == 0 {
			return
		}
		others := stored.NodesOf(group.Members().GetVoters())
		others = slices.DeleteFunc(others, func(node uint64) bool { return node == b.folder.ID() })
		var times []time.Time
		for _, node := range others {
			if now, known := b.network.TimeOf(node); known {
				times = append(times, now)
			}
		}
		b.clock.Compare(times, len(others)+1)
	}
	compare() // Queues deliver nothing until the clocks have been compared.
	every(ctx, clockInterval, compare)
}
