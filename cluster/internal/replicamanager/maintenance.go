package replicamanager

import (
	"context"
	"time"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
)

const (
	// The check for damage reads scrubBytes and then rests, which makes 16 MiB/s at most.
	scrubBytes = 1 << 20
	scrubPause = time.Second / 16
	// scrubInterval is the rest between one pass over all replicas and the next.
	scrubInterval = 24 * time.Hour

	reopenInterval = 10 * time.Second
)

// EnforceRetention applies size limits, notes replicas that have been found damaged, and tries
// again those that could not be opened for another reason. Call it every second or so.
// It returns the records that are past their age in the partitions that this broker leads.
func (m *Manager) EnforceRetention(ctx context.Context) (expired []*peerpb.Expired) {
	current := m.CatalogCurrent() // One that is behind may have a shorter retention than a topic now has.
	m.Reconcile(ctx)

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
		if err := local.ExpireProducers(time.Now()); err != nil {
			m.Logger.Error("old producers could not be forgotten", "error", err)
		}
		if err := local.Damage(); err != nil && !local.damageLogged.Swap(true) {
			m.Logger.Error("a replica is damaged", "error", err, "peers", len(m.Catalog.Placement(local.log).GetReplicas())-1)
			m.watch(local.log)
		}
	}
	return expired
}

// CatalogCurrent reports whether the catalog here is keeping up with the controller's.
func (m *Manager) CatalogCurrent() bool {
	g := m.Host.Group(stored.CatalogLog)
	// A broker that was frozen counts itself as current until it hears otherwise.
	return g != nil && g.ReplicaState().Current && m.CatalogConfirmed()
}

func (m *Manager) reopen(local *localReplica) {
	m.reconciling.Lock()
	defer m.reconciling.Unlock()
	if placement := m.Catalog.Placement(local.log); m.self != 0 && m.lookup(local.log) == local && placement != nil {
		m.set(local.log, m.open(local.log, local.id, placement))
		m.watch(local.log)
	}
}

// Scrub reads the replicas that have peers, slowly and until ctx ends. Damage to
// records that nobody reads is then found while a good copy still exists.
func (m *Manager) Scrub(ctx context.Context) {
	for {
		var buf []byte
		sincePause := 0
		for _, local := range m.list() {
			if local.Replica == nil || len(m.Catalog.Placement(local.log).GetReplicas()) < 2 {
				continue
			}
			for at := local.Committed(); at.Start < at.End && ctx.Err() == nil; {
				if buf, at.Start = local.Scrub(buf[:0], at.Start, scrubBytes); len(buf) == 0 {
					break
				}
				for sincePause += len(buf); sincePause >= scrubBytes; sincePause -= scrubBytes {
					sleep(ctx, scrubPause)
				}
			}
		}
		if !sleep(ctx, scrubInterval) {
			return
		}
	}
}

// sleep waits, and reports whether ctx outlived that.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
