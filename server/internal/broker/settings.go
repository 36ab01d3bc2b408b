package broker

import (
	"context"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/cluster/controller"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/server/internal/auth"
)

// Settings are those of this broker and its cluster that decide how topics are created.
type Settings struct {
	NodeID uint64
	// Brokers are the node ids of the cluster's brokers, in order.
	Brokers          []uint64
	TopicDefaults    *arusv1.TopicConfig
	AutoCreateTopics bool
}

// Settings returns the settings, to a caller with any grant on the cluster.
func (b *Broker) Settings(ctx context.Context) (Settings, error) {
	if err := auth.CallerOf(ctx).OnCluster(auth.Any); err != nil {
		return Settings{}, err
	}
	if err := b.node.Freshen(ctx); err != nil {
		return Settings{}, err
	}
	brokers := b.node.Catalog.Brokers()
	settings := Settings{NodeID: b.node.ID(), TopicDefaults: controller.TopicDefaults(brokers), AutoCreateTopics: b.autoCreate}
	for _, member := range brokers {
		if !member.GetRemoved() {
			settings.Brokers = append(settings.Brokers, member.GetNodeId())
		}
	}
	return settings, nil
}

// DiskUsage returns the sizes of this broker's replicas, to a caller with any grant on the cluster.
func (b *Broker) DiskUsage(ctx context.Context) (cluster.DiskUsage, error) {
	if err := auth.CallerOf(ctx).OnCluster(auth.Any); err != nil {
		return cluster.DiskUsage{}, err
	}
	if err := b.node.Freshen(ctx); err != nil {
		return cluster.DiskUsage{}, err
	}
	return b.node.DiskUsage()
}
