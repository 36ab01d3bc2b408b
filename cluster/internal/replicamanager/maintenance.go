package replicamanager

import (
	"context"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/ctxtime"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
)

const (
	// Scrub pauses for scrubPause after each scrubBytes, so it reads at most 16 MiB/s.
	scrubBytes = 1 << 20
	scrubPause = time.Second / 16
	// scrubInterval is the pause between one pass over all replicas and the next.
	scrubInterval = 24 * time.Hour

	reopenInterval = 10 * time.Second
)

// EnforceRetention applies size limits, and returns the records that are past their age in the partitions that this
// broker leads. It also expires idle producers, notes replicas that were found damaged, and reopens the replicas that
// failed to open for a reason other than damage. Call it about once a second.
func (m *Manager) EnforceRetention(ctx context.Context) (expired []*peerpb.Expired) {
	// Enforce nothing from a catalog that is behind, because it may have a shorter retention than the topic now has.
	current := m.CatalogCurrent()
	m.Reconcile(ctx) // It also wipes the journal if a purge has asked for that.

	for _, local := range m.list() {
		switch {
		case local.Replica == nil:
			if !local.damaged && time.Since(local.opened) > reopenInterval {
				m.reopen(local)
			}
			continue
		case current:
			if records := local.Expire(m.ExpiryTime); records != nil {
				records.Log = local.log
				expired = append(expired, records)
			}
		}
		if err := local.ExpireProducers(time.Now(), m.ExpiryTime); err != nil {
			m.Logger.Error("old producers could not be forgotten", "error", err)
		}
		if err := local.Damage(); err != nil && !local.damageLogged.Swap(true) {
			m.Logger.Error("a replica is damaged", "error", err, "peers", len(m.Catalog.Placement(local.log).GetReplicas())-1)
			m.watch(local.log)
		}
	}
	return expired
}

// OpenTransactions returns the transactions that are open in the partitions that this broker leads, by log.
func (m *Manager) OpenTransactions() map[string][]*arusv1.Transaction {
	byLog := map[string][]*arusv1.Transaction{}
	for _, local := range m.list() {
		if local.Replica == nil {
			continue
		}
		if open := local.OpenTransactions(); len(open) > 0 {
			byLog[local.log] = open
		}
	}
	return byLog
}

// CatalogCurrent reports whether the catalog here is keeping up with the controller's.
func (m *Manager) CatalogCurrent() bool {
	g := m.Host.Group(stored.CatalogLog)
	// A broker that was frozen believes that it is current until it hears from the leader, so check the lease too.
	return g != nil && g.ReplicaState().Current && m.CatalogConfirmed()
}

func (m *Manager) reopen(local *localReplica) {
	m.reconciling.Lock()
	defer m.reconciling.Unlock()
	placement := m.Catalog.Placement(local.log)
	if m.self != 0 && m.lookup(local.log) == local && placement != nil {
		m.set(local.log, m.open(local.log, local.id, placement))
		m.watch(local.log)
	}
}

// Scrub slowly reads and verifies the replicas that have peers, until ctx ends. So damage to records that nobody reads
// is found while a peer still has a good copy.
func (m *Manager) Scrub(ctx context.Context) {
	for {
		var buf []byte
		sincePause := 0
		for _, local := range m.list() {
			if local.Replica == nil || len(m.Catalog.Placement(local.log).GetReplicas()) < 2 {
				continue
			}
			for at := local.Committed(); at.Start < at.End && ctx.Err() == nil; {
				buf, at.Start = local.Scrub(buf[:0], at.Start, scrubBytes)
				if len(buf) == 0 {
					break
				}
				for sincePause += len(buf); sincePause >= scrubBytes; sincePause -= scrubBytes {
					ctxtime.Sleep(ctx, scrubPause)
				}
			}
		}
		if !ctxtime.Sleep(ctx, scrubInterval) {
			return
		}
	}
}
