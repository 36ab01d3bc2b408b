package produce

import (
	"cmp"
	"context"
	"time"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
)

const (
	maxClosedProducers = 4096 // in one call
	closeTimeout       = 10 * time.Second
)

// CloseProducers removes some producers from their partitions' deduplication state. If the request is not valid, it
// closes none. Otherwise it continues even if ctx ends, because a client library waits only briefly.
func (s *Service) CloseProducers(ctx context.Context, producers []*arusv1.ClosedProducer) error {
	if len(producers) > maxClosedProducers {
		return errs.LimitExceeded.New("a request closes at most %d producers, not %d", maxClosedProducers, len(producers))
	}
	if err := s.node.Require(feature.Release2, "closing a producer"); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), closeTimeout,
		errs.OutcomeUnknown.New("not every partition answered within %v; closing again is harmless", closeTimeout))
	defer cancel()

	var partitions []*cluster.Partition
	closed := map[*cluster.Partition][]*stored.ClosedProducer{}
	for _, producer := range producers {
		p, err := s.partitionOf(ctx, producer)
		if err != nil {
			return err
		}
		if closed[p] == nil {
			partitions = append(partitions, p)
		}
		closed[p] = append(closed[p], &stored.ClosedProducer{Id: producer.GetProducerId(), AllAnswered: producer.GetAllAnswered()})
	}
	// A partition that fails must not end the calls to the others.
	failures := make([]error, len(partitions))
	_ = cluster.ForEach(ctx, len(partitions), func(ctx context.Context, i int) error {
		failures[i] = partitions[i].CloseProducers(ctx, closed[partitions[i]])
		return nil
	})
	return cmp.Or(failures...)
}

func (s *Service) partitionOf(ctx context.Context, producer *arusv1.ClosedProducer) (*cluster.Partition, error) {
	if producer.GetProducerId() == 0 {
		return nil, errs.InvalidRequest.New("a closed producer needs its producer_id")
	}
	if err := checkWritable(producer.GetTopic()); err != nil {
		return nil, err
	}
	topic, err := s.node.Topic(ctx, producer.GetTopic(), producer.GetTopicId())
	if err != nil {
		return nil, err
	}
	if err := cluster.CheckPartition(topic, producer.GetPartition()); err != nil {
		return nil, err
	}
	return s.node.Partition(ctx, topic.GetId(), producer.GetPartition())
}
