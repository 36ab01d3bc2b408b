package keeper

import (
	"context"
	"time"
)

const (
	// The check for damage reads checkBytes and then rests, which makes 16 MiB/s at most.
	checkBytes = 1 << 20
	checkRest  = time.Second / 16
	// checkInterval is the rest between one pass over all replicas and the next.
	checkInterval = 24 * time.Hour
)

// Tend applies retention, and notes replicas that have been found damaged. Call it every second or so.
func (k *Keeper) Tend() {
	now := time.Now()
	var damaged []string
	k.mu.RLock()
	replicas := make([]*held, 0, len(k.held))
	for log, h := range k.held {
		if h.Replica == nil {
			continue
		}
		if replicas = append(replicas, h); h.Damage() != nil && !k.watched[log] {
			damaged = append(damaged, log)
		}
	}
	k.mu.RUnlock()
	for _, h := range replicas {
		h.Expire(now)
	}
	for _, log := range damaged {
		k.Logger.Error("a replica is damaged", "error", k.lookup(log).damage(), "peers", len(k.Catalog.Placement(log).GetReplicas())-1)
		k.watch(log)
	}
}

// Check reads the replicas that have peers, slowly and until ctx ends. Damage to
// records that nobody reads is then found while a good copy still exists.
func (k *Keeper) Check(ctx context.Context) {
	for {
		var buf []byte
		owed := 0
		for log, h := range k.all() {
			if h.Replica == nil || len(k.Catalog.Placement(log).GetReplicas()) < 2 {
				continue
			}
			for at := h.Committed(); at.Start < at.End && ctx.Err() == nil; {
				if buf, at.Start = h.Check(buf[:0], at.Start, checkBytes); len(buf) == 0 {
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
