package broker

import (
	"context"
	"slices"
	"strings"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/server/internal/auth"
)

const topicsPerPage = 1000

// mayChangeTopic fails unless the caller administers a topic. Nobody may change the topics that belong to groups.
func mayChangeTopic(ctx context.Context, name string) error {
	if err := auth.CallerOf(ctx).OnTopic(auth.Admin, name); err != nil {
		return err
	}
	if names.Reserved(name) {
		return errs.InvalidName.New(`topic %.249q is reserved: names that start with "_dlq." or "_retry." belong to groups; `+
			"use `arus dlq` and `arus group` to change them", name)
	}
	return nil
}

// CreateTopic creates a topic, and returns once it accepts records.
func (b *Broker) CreateTopic(ctx context.Context, change cluster.TopicChange) (*arusv1.Topic, error) {
	if err := mayChangeTopic(ctx, change.Name); err != nil {
		return nil, err
	}
	return b.node.CreateTopic(ctx, change)
}

// UpdateTopic changes a topic's settings or Kafka configs, and leaves the others as they are.
func (b *Broker) UpdateTopic(ctx context.Context, change cluster.TopicChange) (*arusv1.Topic, error) {
	if err := mayChangeTopic(ctx, change.Name); err != nil {
		return nil, err
	}
	topic, err := b.node.UpdateTopic(ctx, change)
	if err != nil {
		return nil, err
	}
	if !change.DryRun {
		_ = b.groups.FollowTopics(ctx) // If this fails, the groups notice the change within a second.
	}
	return topic, nil
}

// DeleteTopic removes a topic and its records. If id is not empty, the topic must have it.
func (b *Broker) DeleteTopic(ctx context.Context, name, id string) error {
	if err := mayChangeTopic(ctx, name); err != nil {
		return err
	}
	if err := b.node.DeleteTopic(ctx, name, id); err != nil {
		return err
	}
	_ = b.groups.FollowTopics(ctx) // As in UpdateTopic.
	return nil
}

// A TopicPage is some topics, in the order of their names.
type TopicPage struct {
	Topics []*arusv1.Topic
	// Totals has an entry for each topic, if they were asked for.
	Totals []*arusv1.TopicTotals
	// Next is the name that the next page begins with, or "" on the last.
	Next string
}

// ListTopics returns a page of the topics that the caller has a grant on, from the name from on. Totals take a call to
// every broker.
func (b *Broker) ListTopics(ctx context.Context, from string, withTotals bool) (TopicPage, error) {
	caller := auth.CallerOf(ctx)
	if err := caller.OnSomeTopic(auth.Any); err != nil {
		return TopicPage{}, err
	}
	if err := b.node.Freshen(ctx); err != nil {
		return TopicPage{}, err
	}
	topics := slices.DeleteFunc(slices.Clone(b.node.Catalog.Topics()), func(t *arusv1.Topic) bool {
		return caller.OnTopic(auth.Any, t.GetName()) != nil
	})
	first, _ := slices.BinarySearchFunc(topics, from, func(t *arusv1.Topic, name string) int {
		return strings.Compare(t.GetName(), name)
	})
	page := TopicPage{Topics: topics[first:]}
	if len(page.Topics) > topicsPerPage {
		page.Next = page.Topics[topicsPerPage].GetName()
		page.Topics = page.Topics[:topicsPerPage]
	}
	if withTotals {
		census := b.node.Census(ctx)
		for _, topic := range page.Topics {
			page.Totals = append(page.Totals, census.Totals(topic))
		}
	}
	return page, ctx.Err()
}

// A TopicStatus is a topic and the state of its partitions.
type TopicStatus struct {
	Topic      *arusv1.Topic
	Partitions []*arusv1.PartitionStatus
	// Holds are the groups that keep records from being removed. HoldsErr says why they are unknown, if so.
	Holds    []*arusv1.TopicHold
	HoldsErr error
	// ErasureVersion changes with each erasure of a key.
	ErasureVersion uint64
}

// DescribeTopic returns the state of a topic that the caller has any grant on.
func (b *Broker) DescribeTopic(ctx context.Context, name string) (TopicStatus, error) {
	caller := auth.CallerOf(ctx)
	if err := caller.OnTopic(auth.Any, name); err != nil {
		return TopicStatus{}, err
	}
	topic, err := b.node.Topic(ctx, name, "")
	if err != nil {
		return TopicStatus{}, err
	}
	partitions := b.node.DescribePartitions(ctx, topic)
	holds, holdsErr := b.groups.TopicHolds(ctx, topic, partitions)
	return TopicStatus{
		Topic: topic, Partitions: partitions, Holds: visibleHolds(caller, holds), HoldsErr: holdsErr,
		ErasureVersion: b.node.Catalog.ErasureVersion(topic.GetId()),
	}, ctx.Err()
}

// visibleHolds replaces the holds of groups that the caller has no grant on with one that has no name.
func visibleHolds(caller *auth.Caller, holds []*arusv1.TopicHold) (visible []*arusv1.TopicHold) {
	hidden := new(arusv1.TopicHold)
	for _, hold := range holds {
		if caller.OnGroup(auth.Any, hold.GetGroup()) == nil {
			visible = append(visible, hold)
		} else {
			hidden.Records = max(hidden.Records, hold.GetRecords())
		}
	}
	if hidden.Records > 0 {
		visible = append(visible, hidden)
	}
	return visible
}
