package cluster

import (
	"context"
	"maps"

	"github.com/arusmq/arus/cluster/controller"
	"github.com/arusmq/arus/cluster/internal/catalog"
	"github.com/arusmq/arus/cluster/internal/replicamanager"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/multiraft"
	"github.com/arusmq/arus/replication/peerpb"
)

// A reporter tells the controller what this broker knows and the catalog does not.
type reporter struct {
	nodes    nodes
	folder   *dataFolder
	catalog  *catalog.Catalog
	replicas *replicamanager.Manager
	host     *multiraft.Host
}

// report sends the controller what the catalog does not show yet: a changed address, the progress of moves, and
// damaged replicas. A failed report needs no retry, because the next one finds the same things.
func (r *reporter) report(ctx context.Context) {
	every(ctx, reportInterval, func() {
		if report := r.buildReport(); report != nil {
			_, _ = r.nodes.decide(ctx, &peerpb.Decision{Kind: &peerpb.Decision_Report{Report: report}})
		}
	})
}

func (r *reporter) buildReport() *peerpb.Report {
	report := &peerpb.Report{Members: map[string]*stored.Membership{}}
	self, known := r.folder.self(), r.catalog.Broker(r.folder.ID())
	if known.GetRaftId() == self.GetRaftId() &&
		(known.GetAddress() != self.GetAddress() || known.GetPeerAddress() != self.GetPeerAddress()) {
		report.Broker = self
	}
	moving, damaged := r.replicas.Watched()
	for _, log := range append(moving, stored.CatalogLog, stored.GroupsLog) {
		placement, g := r.catalog.Placement(log), r.host.Group(log)
		if g != nil && placement.After(g.Members()) != placement && g.ReplicaState().Leader == r.folder.ID() {
			report.Members[log] = g.Members()
		}
	}
	maps.DeleteFunc(damaged, func(log string, d *peerpb.Damage) bool { return !controller.Rebuildable(r.catalog.Placement(log), d) })
	report.Damaged = damaged
	if report.Broker == nil && len(report.Members)+len(damaged) == 0 {
		return nil
	}
	return report
}
