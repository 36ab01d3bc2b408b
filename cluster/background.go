package cluster

import (
	"context"
	"time"

	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/peerpb"
)

// This file has the node's background tasks. Each runs in a goroutine of its own until the node closes.

const (
	retentionInterval = time.Second
	reportInterval    = 100 * time.Millisecond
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

// onChange calls do now, and after changes of the catalog, until ctx ends.
func (n *Node) onChange(ctx context.Context, do func()) {
	for {
		changed := n.Catalog.Changed()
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
func (n *Node) followBrokers(ctx context.Context) {
	n.onChange(ctx, func() {
		n.Network.SetBrokers(n.Catalog.Brokers())
		n.setStoreTargets()
	})
}

func (n *Node) followPlacements(ctx context.Context) {
	n.onChange(ctx, func() { n.replicas.Reconcile(ctx) })
}

func (n *Node) enforceRetention(ctx context.Context) {
	every(ctx, retentionInterval, func() { n.expirer.offer(n.replicas.EnforceRetention(ctx)) })
}

// watchSpace tells the peers whether the disk has room.
func (n *Node) watchSpace(ctx context.Context) {
	every(ctx, reportInterval, func() {
		full := n.CheckSpace(partitions.Ordinary) != nil
		fullForDeadLetters := n.CheckSpace(partitions.DeadLetter) != nil
		n.Network.SetHeartbeat(func(p *peerpb.Pulse) { p.Full, p.FullForDeadLetters = full, fullForDeadLetters })
	})
}

// catchUp waits for the node's replicas to catch up, marks the node ready, and then scrubs its logs until ctx ends.
func (n *Node) catchUp(ctx context.Context) {
	for !n.storesCaughtUp() {
		select {
		case <-time.After(catchUpPause):
		case <-ctx.Done():
			return
		}
	}
	// Raise the level now, so that a lone broker has all the features of its release when it becomes ready.
	n.controller.RaiseLevel()
	n.replicas.Reconcile(ctx)
	n.replicas.AwaitCaughtUp(ctx)
	if ctx.Err() != nil {
		return
	}
	// If this fails, health checks fail until the lease is renewed.
	_ = n.Freshen(ctx)
	n.Network.SetHeartbeat(func(p *peerpb.Pulse) { p.Ready = true })
	close(n.ready)
	n.replicas.Scrub(ctx)
}
