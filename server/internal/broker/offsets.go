package broker

import (
	"context"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/server/internal/auth"
)

// Bounds returns the offsets of a partition that the caller has any grant on. They include every record that was
// acknowledged before the call.
func (b *Broker) Bounds(ctx context.Context, topic string, index int32) (cluster.Bounds, error) {
	if err := auth.CallerOf(ctx).OnTopic(auth.Any, topic); err != nil {
		return cluster.Bounds{}, err
	}
	found, err := b.node.Topic(ctx, topic, "")
	if err != nil {
		return cluster.Bounds{}, err
	}
	partition, err := b.node.Partition(ctx, found.GetId(), index)
	if err != nil {
		return cluster.Bounds{}, err
	}
	return partition.Bounds(ctx)
}
