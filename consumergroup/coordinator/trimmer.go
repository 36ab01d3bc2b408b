package coordinator

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

// A trimmer holds the trims that the machine has asked for during one leadership, and carries them out.
type trimmer struct {
	node *cluster.Node
	mu   *sync.Mutex                   // the Coordinator's; it guards due
	due  map[string]consumergroup.Trim // by log
}

func newTrimmer(node *cluster.Node, mu *sync.Mutex) *trimmer {
	return &trimmer{node: node, mu: mu, due: map[string]consumergroup.Trim{}}
}

// add queues a trim, replacing any earlier trim of the same partition. The lock is held.
func (tr *trimmer) add(t consumergroup.Trim) { tr.due[stored.Log(t.TopicID, t.Partition)] = t }

func (tr *trimmer) dueTrims() []consumergroup.Trim {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return slices.Collect(maps.Values(tr.due))
}

// trimTopics carries out the queued trims of the named topics only. A client's call must not wait for the trims of
// other topics, whose partitions might have no leader.
func (tr *trimmer) trimTopics(ctx context.Context, topics ...string) {
	due := slices.DeleteFunc(tr.dueTrims(), func(t consumergroup.Trim) bool {
		return !slices.Contains(topics, tr.node.Catalog.ByID(t.TopicID).GetName())
	})
	tr.trim(ctx, due)
}

// trim carries out some trims. A trim that fails stays queued, to be tried again.
func (tr *trimmer) trim(ctx context.Context, due []consumergroup.Trim) {
	_ = cluster.ForEach(ctx, len(due), func(ctx context.Context, i int) error {
		t := due[i]
		p, err := tr.node.Partition(ctx, t.TopicID, t.Partition)
		if err == nil {
			err = p.Trim(ctx, t.Offset)
		}
		tr.mu.Lock()
		defer tr.mu.Unlock()
		if log := stored.Log(t.TopicID, t.Partition); tr.due[log] == t && (err == nil || errors.Is(err, errs.TopicNotFound)) {
			delete(tr.due, log)
		}
		return nil
	})
}
