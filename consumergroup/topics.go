package consumergroup

import (
	"slices"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

// FollowTopics updates every group from the catalog. Added partitions are read from their start. A binding and its
// filters outlive their topic, and the next topic of that name is read from its start too.
type FollowTopics struct {
	Lookup func(topicID string) (partitions int32, deleted bool)
	// Find returns the topic that has exactly this name, or an empty id.
	Find func(topic string) (topicID string, partitions int32)
	// Growths are those of the topics that have one, by topic id. The machine keeps the map. A growth that has not
	// changed must be the same pointer as before.
	Growths map[string]*stored.Growth
}

func (c FollowTopics) run(s *step) error {
	s.followGrowths(c.Growths)
	for _, g := range inOrder(s.groups) {
		for _, b := range slices.Clone(g.Bindings) {
			c.follow(s, g, b)
		}
	}
	for at, f := range s.floors {
		_, f.gone = c.Lookup(at.topicID)
		if f.gone {
			delete(s.floors, at)
			s.save(f)
		}
	}
	return nil
}

func (c FollowTopics) follow(s *step, g *group, b *stored.Binding) {
	count, deleted := c.Lookup(b.TopicId)
	if !deleted {
		s.growTopic(g, b, count)
		return
	}
	if b.ByKafka && g.CreatedByKafka { // As in Kafka, the offsets go with the topic. A subscriber binds the next one.
		s.unbind(g, b, nil)
		g.untidySince = s.now
		return
	}
	// The catalog has seen the deletion, so any topic that it has under the name was created after the deletion.
	topicID, count := c.Find(b.Topic)
	switch {
	case topicID != "":
		s.replaceTopic(g, b, topicID, count)
	case !topicMissing(b):
		s.replaceTopic(g, b, b.TopicId, 0)
	}
}

// IsBehind reports whether the command would change one of a group's bindings.
func (m *Machine) IsBehind(group string, c FollowTopics) bool {
	g, err := m.group(group)
	return err == nil && slices.ContainsFunc(g.Bindings, c.outdates)
}

func (c FollowTopics) outdates(b *stored.Binding) bool {
	if topicMissing(b) {
		topicID, _ := c.Find(b.Topic)
		return topicID != ""
	}
	count, deleted := c.Lookup(b.TopicId)
	return deleted || count > b.Partitions
}

// growTopic gives a group the partitions that its topic has gained, if any.
func (s *step) growTopic(g *group, b *stored.Binding, count int32) {
	if count > b.Partitions && !topicMissing(b) {
		b.Partitions = count
		g.addPartitions(b)
		s.save(g)
		s.rebalanceLater(g)
	}
}

// topicMissing reports whether a binding waits for its topic to be created again.
func topicMissing(b *stored.Binding) bool { return b.Partitions == 0 }

// replaceTopic drops a group's progress in a deleted topic, and has the binding read the topic with topicID from its
// start. If partitions is 0, the binding instead waits for the topic to be created again.
func (s *step) replaceTopic(g *group, old *stored.Binding, topicID string, partitions int32) {
	s.dropPartitions(g, old, errTopicDeleted(g, old))
	// The dropped partitions still need the old binding to name their keys.
	b := &stored.Binding{Topic: old.Topic, TopicId: topicID, Partitions: partitions, Filters: old.Filters, ByKafka: old.ByKafka, Priority: old.Priority}
	g.Bindings[slices.Index(g.Bindings, old)] = b
	g.addPartitions(b)
	for _, m := range inOrder(g.members) {
		s.warnIfMissing(m, b)
	}
}

func errTopicDeleted(g *group, b *stored.Binding) error {
	return errs.TopicNotFound.New("topic %q was deleted; group %q reads the next topic of that name from its start", b.Topic, g.name)
}
