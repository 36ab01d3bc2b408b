package cluster

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/arusmq/arus/cluster/controller"
	"github.com/arusmq/arus/cluster/internal/catalog"
	"github.com/arusmq/arus/cluster/internal/route"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
)

// A topic grows in three steps, so that groups can keep each key's order though keys move:
//
//  1. The controller commits the new count, with a cut that has no offsets yet. A leader that knows of the cut has the
//     batches wait that were partitioned by a count.
//  2. The controller has each old partition write the cut to its log. No batch of an older count is stored after that.
//  3. The controller commits the offsets, and opens the cut. Leaders then store batches of the new count.
//
// A partition that has no leader is left out of the third step, and is cut once it has one. Until then, only that
// partition's batches wait. A new controller goes on from the catalog, since each step is safe to repeat.

// cutterInterval is how soon a broker that has become the controller goes on with the cuts.
const cutterInterval = 250 * time.Millisecond

// A cutter does the second and third steps, while its broker is the controller.
type cutter struct {
	catalog    *catalog.Catalog
	controller *controller.Controller
	router     *route.Router
	logger     *slog.Logger

	busy sync.Map // the ids of the topics that are being cut
}

// run cuts each topic in a goroutine of its own, so that an offline partition holds up no other topic.
func (c *cutter) run(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	ticker := time.NewTicker(cutterInterval)
	defer ticker.Stop()
	for {
		changed := c.catalog.Changed()
		for topicID, cut := range c.incomplete() {
			if _, busy := c.busy.LoadOrStore(topicID, true); !busy {
				tasks.Go(func() {
					defer c.busy.Delete(topicID)
					c.advance(ctx, topicID, cut)
				})
			}
		}
		select {
		case <-changed:
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// incomplete returns the cuts that this broker is to work on, by topic id.
func (c *cutter) incomplete() map[string]*stored.Cut {
	if _, leads := c.catalog.Term(); !leads {
		return nil
	}
	cuts := map[string]*stored.Cut{}
	for topicID, growth := range c.catalog.Growths() {
		if cut := growth.Latest(); !cut.Complete() {
			cuts[topicID] = cut
		}
	}
	return cuts
}

// advance cuts the partitions that can be cut within LeaseTime, and commits their offsets. If that fails, run tries again.
func (c *cutter) advance(ctx context.Context, topicID string, cut *stored.Cut) {
	attempt, cancel := context.WithTimeout(ctx, LeaseTime)
	defer cancel()
	made := c.cutPartitions(attempt, topicID, cut)
	if !made.Complete() && !cut.GetOpen() {
		// A partition that was not cut may have a leader that still takes the old count. Once every lease on the older
		// catalog has ended, no broker passes it such a batch, which could be later than one of the new count.
		<-attempt.Done()
		c.logger.Warn("a topic has grown while a partition has no leader; its groups will wait at the cut for that partition",
			"topic", c.catalog.ByID(topicID).GetName(), "partition", slices.Index(made.Offsets, stored.Uncut))
	}
	if ctx.Err() != nil || cut.GetOpen() && slices.Equal(made.Offsets, cut.Offsets) {
		return
	}
	_, _ = c.controller.Decide(ctx, &peerpb.Decision{Kind: &peerpb.Decision_CutMade{CutMade: &peerpb.CutMade{TopicId: topicID, Cut: made}}})
}

// cutPartitions returns a copy of a cut, with the offsets of the partitions that it could cut.
func (c *cutter) cutPartitions(ctx context.Context, topicID string, cut *stored.Cut) *stored.Cut {
	made := &stored.Cut{Offsets: slices.Clone(cut.Offsets), Partitions: cut.Partitions}
	_ = ForEach(ctx, len(made.Offsets), func(ctx context.Context, i int) error {
		p := c.router.Partition(stored.Log(topicID, int32(i)))
		if p == nil || made.Offsets[i] != stored.Uncut {
			return nil
		}
		if at, err := p.Cut(ctx, cut.Partitions); err == nil {
			made.Offsets[i] = at.GetOffset()
		}
		return nil
	})
	return made
}
