package cluster

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/cluster/replica"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/partitions"
)

const (
	retentionInterval = time.Second
	// diskParallelism is how many replicas are opened or removed at once, to overlap their fsyncs.
	diskParallelism = 32
)

// held is a partition that this broker should have a replica of.
type held struct {
	*replica.Replica // nil if err is set
	id               partitions.ID
	err              error
}

func (h held) close(cause error) error {
	if h.Replica == nil {
		return nil
	}
	return h.Close(cause)
}

func (n *Node) held(topicID string, index int32) (held, bool) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	if topic := n.replicas[topicID]; index >= 0 && int(index) < len(topic) {
		return topic[index], true
	}
	return held{}, false
}

func (n *Node) allHeld() map[string][]held {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return maps.Clone(n.replicas)
}

// followCatalog keeps the broker's replicas as the catalog says. Only it opens and removes them.
func (n *Node) followCatalog() {
	for {
		changed := n.Catalog.Changed()
		// The list comes first. Whatever it has replaced is then known to be
		// deleted, and its folders are gone before their names are needed.
		topics := n.Catalog.Topics()
		n.removeDeleted()
		n.openMissing(topics)

		n.mu.Lock()
		close(n.progress)
		n.followed, n.progress = changed, make(chan struct{})
		n.mu.Unlock()

		select {
		case <-changed:
		case <-n.ctx.Done():
			return
		}
	}
}

// awaitReplicas returns once the replicas reflect every change made before the call.
func (n *Node) awaitReplicas(ctx context.Context) error {
	current := n.Catalog.Changed()
	// The round under way may have read the catalog too early. The one after it cannot have.
	for range 2 {
		n.mu.RLock()
		followed, progress := n.followed, n.progress
		n.mu.RUnlock()
		if followed == current || followed == n.Catalog.Changed() {
			break
		}
		select {
		case <-progress:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-n.ctx.Done():
			return errClosed
		}
	}
	return nil
}

func (n *Node) openMissing(topics []*arusv1.Topic) {
	all := n.allHeld()
	var opening errgroup.Group
	opening.SetLimit(diskParallelism)
	for _, topic := range topics {
		had, count := all[topic.GetId()], int(topic.GetConfig().GetPartitions())
		if len(had) == count {
			continue
		}
		grown := slices.Concat(had, make([]held, count-len(had)))
		for i := len(had); i < count; i++ {
			opening.Go(func() error {
				grown[i] = n.open(partitions.ID{Topic: topic.GetName(), TopicID: topic.GetId(), Partition: int32(i)})
				return nil
			})
		}
		all[topic.GetId()] = grown
	}
	_ = opening.Wait() // A failure stays with its partition.

	for _, topic := range topics {
		for _, h := range all[topic.GetId()] {
			if h.err == nil {
				h.Retain(retention(topic))
			}
		}
	}
	n.mu.Lock()
	n.replicas = all
	n.mu.Unlock()
}

func (n *Node) open(id partitions.ID) held {
	if n.ctx.Err() != nil {
		return held{id: id, err: errClosed}
	}
	r, err := replica.Open(n.host, n.disk, id)
	if err != nil {
		n.logger.Error("a partition is out of service; the others go on", "error", err)
		return held{id: id, err: err}
	}
	return held{Replica: r, id: id}
}

func (n *Node) removeDeleted() {
	var removing errgroup.Group
	removing.SetLimit(diskParallelism)
	for topicID, topic := range n.allHeld() {
		if !n.Catalog.Deleted(topicID) {
			continue
		}
		n.mu.Lock()
		delete(n.replicas, topicID)
		n.mu.Unlock()
		for _, h := range topic {
			removing.Go(func() error {
				_ = h.close(errs.TopicNotFound.New("topic %q was deleted", h.id.Topic)) // Its checkpoint is about to go.
				return n.disk.Remove(h.id)
			})
		}
	}
	if err := removing.Wait(); err != nil {
		n.logger.Error("a deleted topic's files could not be removed; the next start tries again", "error", err)
	}
}

// removeLeftovers finishes the deletions that a crash interrupted.
func (n *Node) removeLeftovers() error {
	ids, err := n.disk.Store.List()
	for _, id := range ids {
		if err == nil && n.Catalog.Deleted(id.TopicID) {
			err = n.disk.Remove(id)
		}
	}
	return err
}

func retention(topic *arusv1.Topic) replica.Retention {
	c := topic.GetConfig()
	return replica.Retention{
		Age:          c.GetRetention().GetAge().AsDuration(),
		Bytes:        c.GetRetentionBytes(),
		SegmentBytes: c.GetSegmentBytes(),
	}
}

func (n *Node) enforceRetention() {
	ticker := time.NewTicker(retentionInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-n.ctx.Done():
			return
		}
		for topicID, replicas := range n.allHeld() {
			topic := n.Catalog.ByID(topicID)
			if topic == nil {
				continue
			}
			policy := retention(topic)
			for _, h := range replicas {
				if h.err == nil {
					h.Expire(policy)
				}
			}
		}
	}
}
