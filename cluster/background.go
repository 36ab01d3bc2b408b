package cluster

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/arusmq/arus/cluster/controller"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/kvstore"
	"github.com/arusmq/arus/replication/multiraft"
	"github.com/arusmq/arus/replication/peerpb"
)

// The chores are what a node does unasked, each in a goroutine of its own.

const (
	retentionInterval = time.Second
	reportInterval    = 100 * time.Millisecond
	catchUpPause      = 5 * time.Millisecond
)

// networkHandler is the side of a Node that its network calls.
type networkHandler struct {
	*multiraft.Host
	node *Node
}

// Expelled ends a removal in good order. A broker that starts again after one, or whose folder was given up, fails.
func (l networkHandler) Expelled(cause error) {
	if n := l.node; n.Catalog.Broker(n.ID()).GetLeaving() && n.Network.WasEverLive() {
		n.dismiss("the broker has been removed from its cluster")
	} else {
		n.fail(cause)
	}
}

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

// followBrokers is apart from followPlacements so that it never waits for the disk.
func (n *Node) followBrokers(ctx context.Context) {
	n.onChange(ctx, func() {
		n.Network.SetBrokers(n.Catalog.Brokers())
		for i, l := range n.stores {
			l.SetTarget(n.Catalog.Placement(n.specs[i].Log))
		}
	})
}

func (n *Node) followPlacements(ctx context.Context) {
	n.onChange(ctx, func() { n.replicas.Reconcile(ctx) })
}

func (n *Node) enforceRetention(ctx context.Context) {
	every(ctx, retentionInterval, func() { n.expirer.offer(n.replicas.EnforceRetention(ctx)) })
}

// report tells the controller what the catalog lacks.
// What does not get through is found again the next time.
func (n *Node) report(ctx context.Context) {
	every(ctx, reportInterval, func() {
		if report := n.buildReport(); report != nil {
			_, _ = n.decide(ctx, &peerpb.Decision{Kind: &peerpb.Decision_Report{Report: report}})
		}
	})
}

// watchSpace tells the peers whether the disk has room.
func (n *Node) watchSpace(ctx context.Context) {
	every(ctx, reportInterval, func() {
		full := n.CheckSpace(partitions.Ordinary) != nil
		fullForDeadLetters := n.CheckSpace(partitions.DeadLetter) != nil
		n.Network.SetHeartbeat(func(p *peerpb.Pulse) { p.Full, p.FullForDeadLetters = full, fullForDeadLetters })
	})
}

func (n *Node) buildReport() *peerpb.Report {
	report := &peerpb.Report{Members: map[string]*stored.Membership{}}
	if self, known := n.self(), n.Catalog.Broker(n.ID()); known.GetRaftId() == self.GetRaftId() &&
		(known.GetAddress() != self.GetAddress() || known.GetPeerAddress() != self.GetPeerAddress()) {
		report.Broker = self
	}
	moving, damaged := n.replicas.Watched()
	for _, log := range append(moving, stored.CatalogLog, stored.GroupsLog) {
		placement, g := n.Catalog.Placement(log), n.host.Group(log)
		if g != nil && placement.After(g.Members()) != placement && g.ReplicaState().Leader == n.ID() {
			report.Members[log] = g.Members()
		}
	}
	maps.DeleteFunc(damaged, func(log string, d *peerpb.Damage) bool { return !controller.Rebuildable(n.Catalog.Placement(log), d) })
	if report.Damaged = damaged; report.Broker == nil && len(report.Members)+len(damaged) == 0 {
		return nil
	}
	return report
}

// catchUp makes the node ready, and then checks its records for damage.
func (n *Node) catchUp(ctx context.Context) {
	for !n.storesCaughtUp() {
		select {
		case <-time.After(catchUpPause):
		case <-ctx.Done():
			return
		}
	}
	n.controller.RaiseLevel() // A lone broker has the features of its release by the time that it is ready.
	n.replicas.Reconcile(ctx)
	if n.replicas.AwaitCaughtUp(ctx); ctx.Err() != nil {
		return
	}
	_ = n.Freshen(ctx) // If this fails, the health checks do too, until the lease is renewed.
	n.Network.SetHeartbeat(func(p *peerpb.Pulse) { p.Ready = true })
	close(n.ready)
	n.replicas.Scrub(ctx)
}

func (n *Node) storesCaughtUp() bool {
	for _, l := range n.stores {
		if s := l.ReplicaState(); !s.Current || !s.Votes || l.Loading() {
			return false
		}
	}
	return true
}

func (n *Node) watchStore(l *kvstore.Store) {
	select {
	case <-l.Ended():
		n.fail(n.explainStoreFailure(l.Err()))
	case <-n.ctx.Done():
	}
}

func (n *Node) explainStoreFailure(err error) error {
	if len(n.options.Peers) > 1 {
		return fmt.Errorf("%w; if the other brokers are well, start this one with an empty data folder instead, and they rebuild it", err)
	}
	return err
}
