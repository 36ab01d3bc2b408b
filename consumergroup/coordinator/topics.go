package coordinator

import (
	"context"
	"maps"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
)

// followTopics updates the groups from the catalog. It reads the catalog under the machine's lock, so that the machine
// never gets an older state after a newer one.
func (lead *leadership) followTopics() error {
	if err := lead.admit(consumergroup.FollowTopics{}); err != nil {
		return err
	}
	return lead.await(func(m *consumergroup.Machine) (consumergroup.Result, error) {
		return m.Step(lead.now(), lead.coordinator.followCatalog())
	})
}

// followGrowths calls followTopics as soon as a topic's growth differs from what the machine has, since the topic's
// records are not delivered meanwhile. If that fails, tickLoop does it within a second.
func (lead *leadership) followGrowths() {
	catalog := lead.coordinator.node.Catalog
	var followed map[string]*stored.Growth
	for {
		changed := catalog.Changed()
		if growths := catalog.Growths(); !maps.Equal(growths, followed) {
			followed = growths
			_ = lead.followTopics()
		}
		select {
		case <-changed:
		case <-lead.ctx.Done():
			return
		}
	}
}

// followCatalog returns the command that updates the groups from the catalog here.
func (c *Coordinator) followCatalog() consumergroup.FollowTopics {
	return consumergroup.FollowTopics{
		Lookup: func(id string) (int32, bool) {
			return c.node.Catalog.ByID(id).GetConfig().GetPartitions(), c.node.Catalog.Deleted(id)
		},
		Find: func(name string) (string, int32) {
			topic := findTopic(c.node, name)
			return topic.GetId(), topic.GetConfig().GetPartitions()
		},
		Growths: c.node.Catalog.Growths(),
	}
}

func (c *Coordinator) isUntilAcked(topicID string) bool {
	return c.node.Catalog.ByID(topicID).GetConfig().GetRetention().GetUntilAcked()
}

// findTopic returns the topic that has exactly this name in the catalog here, or nil.
func findTopic(node *cluster.Node, name string) *arusv1.Topic {
	topic := node.Catalog.Folded(name)
	if topic.GetName() != name {
		return nil
	}
	return topic
}

// behindCatalog reports whether one of a group's topics was deleted or recreated, and the group's state does not show
// that yet.
func (c *Coordinator) behindCatalog(view consumergroup.View) bool {
	for _, b := range view.Group.GetBindings() {
		if b.GetTopicMissing() && findTopic(c.node, b.GetTopic()) != nil {
			return true
		}
	}
	for _, p := range view.Partitions {
		if p.Partition == 0 && c.node.Catalog.Deleted(p.TopicID) {
			return true
		}
	}
	return false
}

// FollowTopics updates the groups from the catalog now. Otherwise that happens within a second.
func (c *Coordinator) FollowTopics(ctx context.Context) error {
	_, err := cluster.Query(ctx, c.leader, groupAPI.FollowTopics, new(peerpb.Empty))
	return err
}

func (s service) FollowTopics(context.Context, *peerpb.Empty) (*peerpb.Empty, error) {
	lead, err := s.coordinator.current()
	if err != nil {
		return nil, err
	}
	return new(peerpb.Empty), lead.followTopics()
}
