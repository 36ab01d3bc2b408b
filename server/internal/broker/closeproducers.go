package broker

import (
	"cmp"
	"context"
	"time"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/server/internal/auth"
)

const (
	maxClosedProducers = 4096 // in one call
	closeTimeout       = 10 * time.Second
)

// A ClosedProducer is a producer id that will send nothing more to a partition.
type ClosedProducer struct {
	Topic     string
	TopicID   string // as in Send
	Partition int32
	ID        uint64
	// AllAnswered means that no copy of any of its batches is still on its way.
	AllAnswered bool
}

// CloseProducers removes some producers from their partitions' deduplication state. If the request is not valid, it
// closes none. Otherwise it continues even if ctx ends, because a client library waits only briefly.
func (b *Broker) CloseProducers(ctx context.Context, producers []ClosedProducer) error {
	if err := mayCloseProducers(auth.CallerOf(ctx), producers); err != nil {
		return err
	}
	if len(producers) > maxClosedProducers {
		return errs.LimitExceeded.New("a request closes at most %d producers, not %d", maxClosedProducers, len(producers))
	}
	if err := b.node.Require(feature.Release2, "closing a producer"); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), closeTimeout,
		errs.OutcomeUnknown.New("not every partition answered within %v; closing again is harmless", closeTimeout))
	defer cancel()

	var partitions []*cluster.Partition
	closed := map[*cluster.Partition][]*stored.ClosedProducer{}
	for _, producer := range producers {
		p, err := b.partitionOf(ctx, producer)
		if err != nil {
			return err
		}
		if closed[p] == nil {
			partitions = append(partitions, p)
		}
		closed[p] = append(closed[p], &stored.ClosedProducer{Id: producer.ID, AllAnswered: producer.AllAnswered})
	}
	// A partition that fails must not end the calls to the others.
	failures := make([]error, len(partitions))
	_ = cluster.ForEach(ctx, len(partitions), func(ctx context.Context, i int) error {
		failures[i] = partitions[i].CloseProducers(ctx, closed[partitions[i]])
		return nil
	})
	return cmp.Or(failures...)
}

// mayCloseProducers fails unless the caller may produce to each topic that it names.
func mayCloseProducers(caller *auth.Caller, producers []ClosedProducer) error {
	for _, producer := range producers {
		if err := caller.OnTopic(auth.Produce, producer.Topic); err != nil {
			return err
		}
	}
	return caller.OnSomeTopic(auth.Produce)
}

func (b *Broker) partitionOf(ctx context.Context, producer ClosedProducer) (*cluster.Partition, error) {
	if producer.ID == 0 {
		return nil, errs.InvalidRequest.New("a closed producer needs its producer_id")
	}
	if err := checkWritable(producer.Topic); err != nil {
		return nil, err
	}
	topic, err := b.node.Topic(ctx, producer.Topic, producer.TopicID)
	if err != nil {
		return nil, err
	}
	if err := cluster.CheckPartition(topic, producer.Partition); err != nil {
		return nil, err
	}
	return b.node.Partition(ctx, topic.GetId(), producer.Partition)
}
