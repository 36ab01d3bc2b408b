package coordinator

import (
	"context"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/replication/peerpb"
)

func (lead *leadership) followTopics() error { return lead.run(lead.coordinator.followCatalog()) }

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
