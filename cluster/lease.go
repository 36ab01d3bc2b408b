package cluster

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

// LeaseTime is how long a broker may answer from a copy of the cluster's state after the owner of that state last
// confirmed it. It is long enough to last through the election of a new owner.
const LeaseTime = 3 * time.Second

// WithinLease reports whether less than LeaseTime has passed since a time that came from time.Now. It checks both the
// monotonic clock and the wall clock, because the monotonic clock stops while the machine is suspended, and the wall
// clock can be set back.
func WithinLease(since time.Time) bool {
	now := time.Now()
	return now.Sub(since) < LeaseTime && now.Round(0).Sub(since.Round(0)) < LeaseTime
}

// A catalogLease records whether a broker may answer from its catalog. It is safe for concurrent use.
type catalogLease struct {
	renewals singleflight.Group

	mu sync.RWMutex
	// confirmed is when the latest successful Sync began. The catalog has every change made before then.
	confirmed time.Time
	// revoked is when the broker last heard of a change that it had not applied.
	revoked time.Time
	// stuck means that a wait to apply a change timed out, and the broker has not caught up since.
	stuck bool
	// lost is closed when the lease has run out and could not be renewed. The next renewal replaces it.
	lost   chan struct{}
	isLost bool
}

func newCatalogLease() *catalogLease { return &catalogLease{lost: make(chan struct{})} }

// valid reports whether the catalog may be used without asking the controller.
func (l *catalogLease) valid() bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.confirmed.After(l.revoked) && WithinLease(l.confirmed)
}

// await returns nil once the catalog may be used for a call that begins now. Until then it calls tryRenew. Concurrent
// callers share one call of tryRenew.
func (l *catalogLease) await(ctx context.Context, tryRenew func() error) error {
	asked := time.Now()
	for !l.serves(asked) {
		renewal := l.renewals.DoChan("", func() (any, error) { return nil, tryRenew() })
		select {
		case result := <-renewal:
			if result.Err != nil && !l.serves(asked) {
				return result.Err
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// serves reports whether the catalog may be used for a call that began at the time asked. A renewal that began after
// the call is enough for that call, even if it was too slow to leave a valid lease.
func (l *catalogLease) serves(asked time.Time) bool {
	l.mu.RLock()
	confirmed := l.confirmed
	l.mu.RUnlock()
	return confirmed.After(asked) || l.valid()
}

// expired reports whether the last confirmation is too old. Unlike valid, it ignores whether the lease was revoked.
func (l *catalogLease) expired() bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return !WithinLease(l.confirmed)
}

// renew extends the lease. The catalog must have every change that was made before the time confirmed.
func (l *catalogLease) renew(confirmed time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if confirmed.After(l.confirmed) {
		l.confirmed = confirmed
	}
	l.stuck = false
	if l.isLost {
		l.lost = make(chan struct{})
		l.isLost = false
	}
}

// revoke makes the lease invalid until a renewal that begins after this call.
func (l *catalogLease) revoke() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.revoked = time.Now()
}

// renewalFailed closes the channel of whenLost if the lease has expired.
func (l *catalogLease) renewalFailed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.isLost && !WithinLease(l.confirmed) {
		close(l.lost)
		l.isLost = true
	}
}

func (l *catalogLease) whenLost() <-chan struct{} {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.lost
}

func (l *catalogLease) markStuck() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stuck = true
}

func (l *catalogLease) isStuck() bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.stuck
}
