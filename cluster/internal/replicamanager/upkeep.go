package replicamanager

import (
	"context"
	"time"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
)

const (
	// The check for damage reads checkBytes and then rests, which makes 16 MiB/s at most.
	checkBytes = 1 << 20
	checkRest  = time.Second / 16
	// checkInterval is the rest between one pass over all replicas and the next.
	checkInterval = 24 * time.Hour

	reopenInterval = 10 * time.Second
)

// Tend applies size limits, notes replicas that have been found damaged, and tries
// again those that could not be opened for another reason. Call it every second or so.
// It returns the records that are past their age in the partitions that this broker leads.
func (k *Keeper) Tend(ctx context.Context) (expired []*peerpb.Expired) {
	current := k.CatalogCurrent() // One that is behind may have a shorter retention than a topic now has.
	k.Follow(ctx)

	for _, h := range k.list() {
		switch {
		case h.Replica == nil:
			if !h.damaged && time.Since(h.opened) > reopenInterval {
				k.reopen(h)
			}
			continue
		case current:
			if records := h.Expire(k.ExpiryTime); records != nil {
				records.Log = h.log
				expired = append(expired, records)
			}
		}
		if err := h.ExpireProducers(time.Now()); err != nil {
			k.Logger.Error("old producers could not be forgotten", "error", err)
		}
		if err := h.Damage(); err != nil && !h.noticed.Swap(true) {
			k.Logger.Error("a replica is damaged", "error", err, "peers", len(k.Catalog.Placement(h.log).GetReplicas())-1)
			k.watch(h.log)
		}
	}
	return expired
}

// CatalogCurrent reports whether the catalog here is keeping up with the controller's.
func (k *Keeper) CatalogCurrent() bool {
	g := k.Host.Group(stored.CatalogLog)
	// A broker that was frozen counts itself as current until it hears otherwise.
	return g != nil && g.ReplicaState().Current && k.CatalogConfirmed()
}

func (k *Keeper) reopen(h *held) {
	k.following.Lock()
	defer k.following.Unlock()
	if placement := k.Catalog.Placement(h.log); k.self != 0 && k.lookup(h.log) == h && placement != nil {
		k.set(h.log, k.open(h.log, h.id, placement))
		k.watch(h.log)
	}
}

// Check reads the replicas that have peers, slowly and until ctx ends. Damage to
// records that nobody reads is then found while a good copy still exists.
func (k *Keeper) Check(ctx context.Context) {
	for {
		var buf []byte
		owed := 0
		for _, h := range k.list() {
			if h.Replica == nil || len(k.Catalog.Placement(h.log).GetReplicas()) < 2 {
				continue
			}
			for at := h.Committed(); at.Start < at.End && ctx.Err() == nil; {
				if buf, at.Start = h.Scrub(buf[:0], at.Start, checkBytes); len(buf) == 0 {
					break
				}
				for owed += len(buf); owed >= checkBytes; owed -= checkBytes {
					rest(ctx, checkRest)
				}
			}
		}
		if !rest(ctx, checkInterval) {
			return
		}
	}
}

// rest waits, and reports whether ctx outlived that.
func rest(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
