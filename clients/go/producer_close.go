package arus

import (
	"context"
	"slices"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

const (
	// closeFeature is the feature that a broker lists in its metadata if it supports CloseProducers.
	closeFeature = "close-producers"
	// closeIDsWait is the longest that Close waits for CloseProducers. The call may go on in the background until
	// closeIDsTimeout.
	closeIDsWait    = 250 * time.Millisecond
	closeIDsTimeout = 5 * time.Second
	maxClosedIDs    = 4096 // in one request
)

// closeIDs tells a broker that the ids of a stopped producer will send nothing more.
// It waits briefly for the answer, since the program may be about to exit.
func (p *Producer) closeIDs(ctx context.Context) {
	ids := p.takeIDs()
	if len(ids) == 0 {
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		p.client.closeProducers(ids)
	}()
	select {
	case <-done:
	case <-time.After(closeIDsWait):
	case <-ctx.Done():
	}
}

// closeProducers tries one broker once, and ignores a failure, since the partitions forget the ids in time anyway.
func (c *Client) closeProducers(ids []*arusv1.ClosedProducer) {
	ctx, cancel := context.WithTimeout(c.ctx, closeIDsTimeout)
	defer cancel()
	server := c.addresses.inOrder()[0]
	if server.verify(ctx, server.BrokerServiceClient) != nil {
		return
	}
	for chunk := range slices.Chunk(ids, maxClosedIDs) {
		if _, err := server.CloseProducers(ctx, &arusv1.CloseProducersRequest{Producers: chunk}); err != nil {
			return
		}
	}
}

// takeIDs removes and returns the partition queues' producer ids, for the topics whose brokers support CloseProducers.
func (p *Producer) takeIDs() (ids []*arusv1.ClosedProducer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, t := range p.topics {
		for _, q := range t.queues {
			if t.canClose && q.producerID != 0 {
				ids = append(ids, &arusv1.ClosedProducer{
					Topic: t.name, TopicId: t.id, Partition: q.partition, ProducerId: q.producerID, AllAnswered: !q.unanswered,
				})
				q.renumber()
			}
		}
	}
	return ids
}
