package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/arusmq/arus/cluster/internal/catalog"
	"github.com/arusmq/arus/internal/ctxtime"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/multiraft"
	"github.com/arusmq/arus/replication/peer"
	"github.com/arusmq/arus/replication/peerpb"
)

// A broker answers clients from its catalog only while it holds a lease. It renews the lease in the background, by
// asking the controller for its applied index and catching up to that index. A call that changes a topic returns only
// after each broker has applied the change or lost its lease. So after that call no broker answers from the old state,
// not even a broker that was cut off or frozen.

const (
	// catalogWait is how long a call waits for the catalog here to reach the controller's.
	catalogWait = 4 * time.Second
	// renewInterval is the pause after a renewal of the lease, and renewRetry is the pause after a failed renewal.
	renewInterval = LeaseTime / 4
	renewRetry    = 100 * time.Millisecond
	// reachAfterSilence is how long after its last heartbeat a broker might still reach the controller, and so renew
	// its lease.
	reachAfterSilence = 2 * time.Second
)

// A catalogSync keeps the local catalog up to date with the controller's, and holds the lease on it.
type catalogSync struct {
	nodes   nodes
	life    *lifecycle
	folder  *dataFolder
	catalog *catalog.Catalog
	host    *multiraft.Host
	network *peer.Network

	lease *catalogLease
}

// Sync returns once the catalog here has every change that was made before the call.
func (c *catalogSync) Sync(ctx context.Context) error {
	began := time.Now()
	decided, err := c.nodes.decide(ctx, new(peerpb.Decision))
	if err != nil {
		return err
	}
	if err := c.awaitCatalog(ctx, decided.GetIndex()); err != nil {
		return err
	}
	c.lease.renew(began)
	return nil
}

// Freshen returns nil once the local catalog is fresh enough to answer a client. It asks the controller only if the
// lease is not valid. Concurrent callers share one request.
func (c *catalogSync) Freshen(ctx context.Context) error {
	if c.lease.valid() {
		return nil
	}
	return c.lease.await(ctx, func() error {
		if err := c.Sync(c.life.ctx); err != nil {
			return c.explainStale(err)
		}
		return nil
	})
}

func (c *catalogSync) explainStale(cause error) error {
	if c.life.ctx.Err() != nil {
		return errClosed
	}
	return errs.Unavailable.New("broker %d cannot confirm that what it knows of the topics is up to date; try again, or use another broker: %v", c.folder.ID(), cause)
}

// freshenIfPossible is Freshen for the calls that repair a cluster, which must work with
// no controller. It fails only if the broker has never had a catalog.
func (c *catalogSync) freshenIfPossible(ctx context.Context) error {
	err := c.Freshen(ctx)
	if c.catalog.Broker(c.folder.ID()) == nil {
		return err
	}
	return nil
}

// CatalogStale reports whether the catalog here has gone unconfirmed for longer than its lease.
func (c *catalogSync) CatalogStale() bool { return c.lease.expired() }

// WhenCatalogStale returns a channel that is closed once the lease has run out and a renewal has failed.
func (c *catalogSync) WhenCatalogStale() <-chan struct{} { return c.lease.whenLost() }

// awaitCatalog returns once the catalog here has applied the Raft entry at index. After one wait has timed out, later
// waits fail at once, until the catalog has caught up.
func (c *catalogSync) awaitCatalog(ctx context.Context, index uint64) error {
	g := c.host.Group(stored.CatalogLog)
	switch {
	case g == nil:
		return c.behindError()
	case g.Applied() >= index:
		return nil
	case c.lease.isStuck():
		return c.behindError()
	}
	waiting, cancel := context.WithTimeout(ctx, catalogWait)
	defer cancel()
	err := g.Await(waiting, index)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		c.lease.markStuck()
		return c.behindError()
	}
	return err
}

func (c *catalogSync) behindError() error {
	if c.folder.CheckSpace(partitions.Reclaiming) != nil {
		return errs.Unavailable.New("broker %d is behind its cluster, and its disk is too full to catch up", c.folder.ID())
	}
	return errs.Unavailable.New("broker %d is catching up with its cluster; try again", c.folder.ID())
}

// followCatalog is awaitCatalog for a change that the controller has just made. If the change is not applied yet, it
// revokes the lease, so that no client is answered from the older catalog.
func (c *catalogSync) followCatalog(ctx context.Context, index uint64) error {
	g := c.host.Group(stored.CatalogLog)
	if g != nil && g.Applied() < index {
		c.lease.revoke()
	}
	return c.awaitCatalog(ctx, index)
}

// AwaitLeaseEnd waits until any lease that a broker renewed before the time changed has ended, or until ctx ends. Use
// it for a broker that could not be told of a change made at that time. It returns at once if the broker has been
// silent for so long that it can have no lease.
func (c *catalogSync) AwaitLeaseEnd(ctx context.Context, node uint64, changed time.Time) {
	state := c.network.State(node)
	if state.Draining && !state.Live { // It has shut down cleanly.
		return
	}
	lastRenewal := state.Heard.Add(reachAfterSilence)
	if changed.Before(lastRenewal) {
		lastRenewal = changed
	}
	select {
	case <-time.After(time.Until(lastRenewal.Add(LeaseTime))):
	case <-ctx.Done():
	case <-c.life.ctx.Done():
	}
}

// renewLease keeps the lease valid, so that no call has to wait for the controller.
func (c *catalogSync) renewLease(ctx context.Context) {
	for {
		pause := renewInterval
		if c.Sync(ctx) != nil {
			c.lease.renewalFailed()
			pause = renewRetry
		}
		if !ctxtime.Sleep(ctx, pause) {
			return
		}
	}
}

// decideAndPropagate calls decide, and then waits until every live broker has applied the change, so that a client
// sees it through any broker. If a topic changed and a broker could not be told, it also waits for that broker's lease
// on the catalog to end.
func (c *catalogSync) decideAndPropagate(ctx context.Context, d *peerpb.Decision) (*peerpb.Decided, error) {
	decided, err := c.nodes.decide(ctx, d)
	if err != nil {
		return nil, err
	}
	changed := time.Now()
	changesTopic := d.GetCreateTopic() != nil || d.GetUpdateTopic() != nil || d.GetDeleteTopic() != "" || d.GetErased() != nil
	brokers := c.catalog.Brokers()
	_ = ForEach(ctx, len(brokers), func(ctx context.Context, i int) error {
		// A broker that misses this call applies the change later. Until then it syncs with the controller when it is
		// asked for a topic that it does not know.
		node := brokers[i].GetNodeId()
		_, err := Query(ctx, c.nodes.On(node), nodeAPI.Follow, decided)
		if err != nil && changesTopic {
			c.AwaitLeaseEnd(ctx, node, changed)
		}
		return nil
	})
	return decided, nil
}
