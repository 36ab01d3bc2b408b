package cluster

import (
	"context"
	"errors"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/partitions"
)

// CreateTopic makes a topic, and returns once it takes records.
func (n *Node) CreateTopic(ctx context.Context, name string, config *arusv1.TopicConfig) (*arusv1.Topic, error) {
	urgency := partitions.Ordinary
	if names.Reserved(name) {
		urgency = partitions.Essential
	}
	if err := n.CheckSpace(urgency); err != nil {
		return nil, err
	}
	topic, err := n.Catalog.Create(name, config)
	if err != nil {
		return nil, err
	}
	return topic, n.awaitReplicas(ctx)
}

// EnsureTopic returns the topic of this name, making it with config if there is none.
func (n *Node) EnsureTopic(ctx context.Context, name string, config *arusv1.TopicConfig) (*arusv1.Topic, error) {
	topic, err := n.Catalog.Topic(name, "")
	if errors.Is(err, errs.TopicNotFound) {
		topic, err = n.CreateTopic(ctx, name, config)
	}
	if errors.Is(err, errs.TopicExists) { // Another call got there first.
		return n.Catalog.Topic(name, "")
	}
	return topic, err
}

// UpdateTopic changes the settings that config sets, and returns once they are in force.
func (n *Node) UpdateTopic(ctx context.Context, name string, config *arusv1.TopicConfig) (*arusv1.Topic, error) {
	urgency := partitions.Essential // A shorter retention is a way out of a full disk.
	if config != nil && config.Partitions != nil {
		urgency = partitions.Ordinary
	}
	if err := n.CheckSpace(urgency); err != nil {
		return nil, err
	}
	topic, err := n.Catalog.Update(name, config)
	if err != nil {
		return nil, err
	}
	return topic, n.awaitReplicas(ctx)
}

// DeleteTopic removes a topic, and returns once its files are gone.
func (n *Node) DeleteTopic(ctx context.Context, name string) error {
	if err := n.CheckSpace(partitions.Essential); err != nil {
		return err
	}
	if err := n.Catalog.Delete(name); err != nil {
		return err
	}
	return n.awaitReplicas(ctx)
}
