package route

import (
	"cmp"
	"context"
	"errors"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/replica"
)

// checkPartitionCount compares the count that a batch's keys were partitioned by with its topic's. The leader does this,
// because the broker that received the batch may not have known of new partitions. It sets w.Refusal if the count is
// stale, and returns an error if the batch must wait for a growth to finish.
//
// At feature level 2, a count is refused as stale only once the partition's cut is committed. So no other copy of the
// batch can be stored later, and its producer may send the records to other partitions.
func (r *Router) checkPartitionCount(log string, w *replica.Write) error {
	if w.PartitionCount == 0 {
		return nil
	}
	topicID, partition := stored.SplitLog(log)
	topic, growth := r.Catalog.Growth(topicID)
	count, cut := topic.GetConfig().GetPartitions(), growth.Latest()
	wait := false
	switch {
	case topic == nil:
	case cut != nil && (!cut.GetOpen() || cut.Offset(partition) == stored.Uncut):
		wait = true
	case w.PartitionCount < count:
		w.Refusal = cmp.Or(w.Refusal, errs.StalePartitionCount.New(
			"the records were placed over %d partitions, but topic %q has %d; place them again", w.PartitionCount, topic.GetName(), count))
	case r.Catalog.Level() >= feature.Release2:
		wait = senderIsAhead(w, count)
	}
	if wait {
		return errs.Unavailable.New("topic %q is gaining partitions; try again", topic.GetName())
	}
	return nil
}

// senderIsAhead reports whether the broker that received a batch knows of more partitions than count. It has then
// accepted a higher count, or refused this one.
func senderIsAhead(w *replica.Write, count int32) bool {
	if errors.Is(w.Refusal, errs.StalePartitionCount) {
		return w.PartitionCount == count
	}
	return w.PartitionCount > count
}

// Cut cuts the partition for its topic's growth to a number of partitions. It is safe to repeat. The cluster must be at
// feature level 2.
func (p *Partition) Cut(ctx context.Context, partitions int32) (*stored.LogCut, error) {
	return Query(ctx, p.leader, replicaAPI.Cut, &peerpb.CutRequest{Log: p.log, Partitions: partitions})
}

func (s service) Cut(ctx context.Context, req *peerpb.CutRequest) (*stored.LogCut, error) {
	return withReplica(s, req.GetLog(), func(r *replica.Replica) (*stored.LogCut, error) {
		return r.Cut(ctx, req.GetPartitions())
	})
}

// GrownTo returns the partition count after the latest growth that this broker knows of, or 0. It covers every cut that
// comes before a record which Read has returned, even if the catalog here does not have that cut yet.
func (p *Partition) GrownTo() int32 {
	topicID, _ := stored.SplitLog(p.log)
	_, growth := p.router.Catalog.Growth(topicID) // A partition that a growth added has no cut in its log.
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(p.cutPartitions, growth.GetPartitions())
}

// noteCut records the partition count of a cut that a replica had when it served a read.
func (p *Partition) noteCut(partitions int32) {
	if partitions == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cutPartitions = max(p.cutPartitions, partitions)
}
