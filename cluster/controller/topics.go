package controller

import (
	"crypto/rand"
	"maps"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/kafkaconfig"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/topicconfig"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/peerpb"
)

// maxPartitions bounds the partitions of all topics together.
const maxPartitions = 100_000

// createTopic creates a topic with the settings in asked, and defaults for the rest. existing is the topic that has
// the same name ignoring case, or nil.
func (p *plan) createTopic(asked, existing *arusv1.Topic, kafka kafkaconfig.Change) (*arusv1.Topic, error) {
	name := asked.GetName()
	switch err := names.CheckTopic(name); {
	case err != nil:
		return nil, err
	case existing.GetName() == name:
		return nil, errs.TopicExists.New("topic %q exists already", name)
	case existing != nil:
		return nil, errs.TopicExists.New("topic %q exists already, and names must differ by more than case", existing.GetName())
	}
	topic := &arusv1.Topic{Name: name, Id: rand.Text(), Config: overlay(defaults(p.defaultReplicas()), asked.GetConfig())}
	if err := kafka.Apply(topic); err != nil {
		return nil, err
	}
	return topic, p.setTopic(topic, asked.GetConfig(), nil)
}

// updateTopic applies the settings that are set in config, and keeps the topic's other settings. starts is as in grow.
func (p *plan) updateTopic(old *arusv1.Topic, config *arusv1.TopicConfig, kafka kafkaconfig.Change, starts *peerpb.StartOffsets) (*arusv1.Topic, error) {
	topic := &arusv1.Topic{
		Name: old.GetName(), Id: old.GetId(), Config: overlay(old.GetConfig(), config), KafkaConfigs: maps.Clone(old.GetKafkaConfigs()),
	}
	if err := checkChange(old.GetConfig(), topic.GetConfig()); err != nil {
		return nil, err
	}
	if err := kafka.Apply(topic); err != nil {
		return nil, err
	}
	if err := topicconfig.CheckGrowth(old.GetConfig(), topic.GetConfig()); err != nil { // Kafka's configs may have turned compaction on.
		return nil, err
	}
	return topic, p.setTopic(topic, config, starts)
}

// kafkaChange returns what a decision does to its topic's Kafka configs.
func kafkaChange(d *peerpb.Decision) kafkaconfig.Change {
	change := kafkaconfig.Change{Replace: d.GetReplaceKafkaConfigs()}
	for _, e := range d.GetKafkaEdits() {
		change.Edits = append(change.Edits, kafkaconfig.Edit{Op: kafkaconfig.Op(e.GetOp()), Name: string(e.GetName()), Value: string(e.GetValue())})
	}
	return change
}

// setTopic stores a topic and places its new partitions. asked holds the settings that this request set. starts is as in grow.
func (p *plan) setTopic(topic *arusv1.Topic, asked *arusv1.TopicConfig, starts *peerpb.StartOffsets) error {
	old, setsReplicas := p.Topics[topic.GetId()], asked != nil && asked.Replicas != nil
	if replicas := int(asked.GetReplicas()); setsReplicas && (replicas < 1 || replicas > p.staying()) {
		return errs.InvalidRequest.New("a topic has from 1 replica to as many as there are brokers (%d), not %d", p.staying(), replicas)
	}
	completeCompaction(topic.GetConfig())
	topic.MayHaveHoles = old.GetTopic().GetMayHaveHoles() || topic.GetConfig().GetCompact()
	if err := check(topic.GetConfig()); err != nil {
		return err
	}
	had, has := old.GetTopic().GetConfig().GetPartitions(), topic.GetConfig().GetPartitions()
	switch {
	case has == had:
	// A group's dead-letter and retry topics are exempt from the limit, so that a dead letter can always be stored.
	case names.Reserved(topic.GetName()):
		p.urgency = partitions.DeadLetter
	default:
		const kvStores = 2
		if total := len(p.Placements) - kvStores + int(has-had); total > maxPartitions {
			return errs.LimitExceeded.New("that would make %d partitions in all, over the limit of %d; delete a topic first", total, maxPartitions)
		}
		p.urgency = partitions.Ordinary
	}
	growth, err := p.grow(old, has, starts)
	if err != nil {
		return err
	}
	p.putTopic(&stored.Topic{
		Topic: topic, DefaultReplicas: !setsReplicas && (old == nil || old.GetDefaultReplicas()), Erased: old.GetErased(), Growth: growth,
	})
	for i := had; i < has; i++ {
		p.placeNew(stored.Log(topic.GetId(), i))
	}
	return nil
}

func (p *plan) deleteTopic(topic *arusv1.Topic) {
	for i := range topic.GetConfig().GetPartitions() {
		p.putPlacement(stored.Log(topic.GetId(), i), nil)
	}
	p.putTopic(&stored.Topic{Topic: &arusv1.Topic{Name: topic.GetName(), Id: topic.GetId()}, Deleted: true})
}

// allowHoles records that a topic may have offsets with no record. It ignores a topic that has been deleted.
func (p *plan) allowHoles(topicID string) {
	if old := p.Topics[topicID]; old != nil && !old.GetDeleted() {
		t := proto.CloneOf(old)
		t.Topic.MayHaveHoles = true
		p.putTopic(t)
	}
}

// noteErased raises the points up to which logs have had records erased. It ignores topics that have been deleted.
func (p *plan) noteErased(erased *peerpb.Erased) {
	changed := map[string]*stored.Topic{}
	for log, point := range erased.GetPoints() {
		topicID, partition := stored.SplitLog(log)
		if p.Topics[topicID] == nil {
			continue
		}
		if changed[topicID] == nil {
			changed[topicID] = proto.CloneOf(p.Topics[topicID])
		}
		t := changed[topicID]
		t.Topic.MayHaveHoles = true
		for len(t.Erased) <= int(partition) {
			t.Erased = append(t.Erased, new(stored.Point))
		}
		if point.Reaches(t.Erased[partition]) {
			t.Erased[partition] = point
		}
	}
	for _, t := range changed {
		p.putTopic(t)
	}
}
