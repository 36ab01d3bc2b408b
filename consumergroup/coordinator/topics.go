package coordinator

import (
	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func (c *Coordinator) followTopics(r *leadership) error {
	return c.run(r, consumergroup.FollowTopics{
		Lookup: func(id string) (int32, bool) {
			return c.node.Catalog.ByID(id).GetConfig().GetPartitions(), c.node.Catalog.Deleted(id)
		},
		Find: func(name string) (string, int32) {
			topic := c.findTopic(name)
			return topic.GetId(), topic.GetConfig().GetPartitions()
		},
	})
}

// findTopic returns the topic that has exactly this name in the catalog here, or nil.
func (c *Coordinator) findTopic(name string) *arusv1.Topic {
	topic := c.node.Catalog.Folded(name)
	if topic.GetName() != name {
		return nil
	}
	return topic
}

// behindCatalog reports whether a group has yet to follow the deletion or recreation of one of its topics.
func (c *Coordinator) behindCatalog(view consumergroup.View) bool {
	for _, b := range view.Group.GetBindings() {
		if b.GetTopicMissing() && c.findTopic(b.GetTopic()) != nil {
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
