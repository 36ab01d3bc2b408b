package kafka

import (
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/kafkaconfig"
	"github.com/arusmq/arus/internal/topicconfig"
	"github.com/arusmq/arus/server/internal/auth"
)

const (
	// useDefault, as a number of partitions or replicas, asks for the broker's default.
	useDefault = -1
	// maxCreatedTopics bounds one CreateTopics request. It is below maxAdminItems because the response has every config of each.
	maxCreatedTopics = 1_000
)

var errAssignment = as(kerr.InvalidReplicaAssignment, errs.InvalidRequest.New(
	"the cluster places and balances replicas by itself; give a number of partitions and a replication factor, and no assignment"))

func (c *conn) createTopics(ctx context.Context, req *kmsg.CreateTopicsRequest, res *kmsg.CreateTopicsResponse) error {
	if len(req.Topics) > maxCreatedTopics {
		return errs.LimitExceeded.New("a CreateTopics request names at most %d topics", maxCreatedTopics)
	}
	nameOf := func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic }
	results, err := serveItems(ctx, c, req.Topics, nameOf, func(ctx context.Context, t kmsg.CreateTopicsRequestTopic) (*arusv1.Topic, error) {
		return c.createTopic(ctx, t, req.ValidateOnly)
	})
	if err := c.reserveFor(ctx, len(results), configsCost); err != nil {
		return err
	}
	codes := controllerCodes(ctx, results)
	for _, r := range results {
		t := kmsg.NewCreateTopicsResponseTopic()
		t.Topic = r.item.Topic
		t.ErrorCode, t.ErrorMessage = c.refusal(codes, r.err)
		if r.err == nil {
			describeCreated(&t, r.value)
		}
		if r.err == nil && !req.ValidateOnly {
			t.TopicID = uuidOf(r.value.GetId())
		}
		res.Topics = append(res.Topics, t)
	}
	return err
}

func describeCreated(t *kmsg.CreateTopicsResponseTopic, topic *arusv1.Topic) {
	t.NumPartitions, t.ReplicationFactor = topic.GetConfig().GetPartitions(), int16(topic.GetConfig().GetReplicas())
	for _, e := range kafkaconfig.Describe(topic) {
		t.Configs = append(t.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: e.Name, Value: &e.Value, Source: int8(topicSource(e))})
	}
}

func (c *conn) createTopic(ctx context.Context, asked kmsg.CreateTopicsRequestTopic, dryRun bool) (*arusv1.Topic, error) {
	if err := auth.CallerOf(ctx).OnTopic(auth.Admin, asked.Topic); err != nil { // Kafka reports this before any other error.
		return nil, err
	}
	change, err := creationOf(asked)
	if err != nil {
		return nil, err
	}
	change.DryRun = dryRun
	topic, err := c.server.Broker.CreateTopic(ctx, change)
	if !errors.Is(err, errs.InvalidRequest) {
		return topic, err
	}
	// The controller has refused either the replication factor or a config. Kafka has a code for each, so find out which.
	change.KafkaConfigs, change.DryRun = kafkaconfig.Change{}, true
	if _, err := c.server.Broker.CreateTopic(ctx, change); err != nil {
		return nil, invalidAs(kerr.InvalidReplicationFactor, err)
	}
	return nil, as(kerr.InvalidConfig, err)
}

// creationOf returns the change that creates a topic as asked.
func creationOf(asked kmsg.CreateTopicsRequestTopic) (change cluster.TopicChange, err error) {
	change = cluster.TopicChange{Name: asked.Topic, Config: new(arusv1.TopicConfig)}
	if len(asked.ReplicaAssignment) > 0 {
		return change, errAssignment
	}
	if asked.NumPartitions != useDefault {
		if err := checkPartitionCount(asked.NumPartitions); err != nil {
			return change, err
		}
		change.Config.Partitions = &asked.NumPartitions
	}
	if asked.ReplicationFactor != useDefault {
		change.Config.Replicas = new(int32(asked.ReplicationFactor))
	}
	for _, config := range asked.Configs {
		if config.Value == nil {
			return change, as(kerr.InvalidConfig, errNullValue(config.Name))
		}
		change.KafkaConfigs.Edits = append(change.KafkaConfigs.Edits, kafkaconfig.Edit{Name: config.Name, Value: *config.Value})
	}
	return change, nil
}

func checkPartitionCount(count int32) error {
	switch {
	case count < 1:
		return as(kerr.InvalidPartitions, errs.InvalidRequest.New("a topic has at least 1 partition, not %d", count))
	case count > topicconfig.MaxPartitions:
		return errs.LimitExceeded.New("a topic has at most %d partitions, not %d", topicconfig.MaxPartitions, count)
	}
	return nil
}

func (c *conn) createPartitions(ctx context.Context, req *kmsg.CreatePartitionsRequest, res *kmsg.CreatePartitionsResponse) error {
	nameOf := func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic }
	results, err := serveItems(ctx, c, req.Topics, nameOf, func(ctx context.Context, t kmsg.CreatePartitionsRequestTopic) (*arusv1.Topic, error) {
		return c.growTopic(ctx, t, req.ValidateOnly)
	})
	codes := controllerCodes(ctx, results)
	for _, r := range results {
		t := kmsg.CreatePartitionsResponseTopic{Topic: r.item.Topic}
		t.ErrorCode, t.ErrorMessage = c.refusal(codes, r.err)
		res.Topics = append(res.Topics, t)
	}
	return err
}

func (c *conn) growTopic(ctx context.Context, asked kmsg.CreatePartitionsRequestTopic, dryRun bool) (*arusv1.Topic, error) {
	topic, err := c.topicToChange(ctx, asked.Topic)
	if err != nil {
		return nil, err
	}
	if has := topic.GetConfig().GetPartitions(); asked.Count <= has {
		return nil, as(kerr.InvalidPartitions, errs.InvalidRequest.New("topic %q has %d partitions already; ask for more than that", asked.Topic, has))
	}
	if len(asked.Assignment) > 0 {
		return nil, errAssignment
	}
	if err := checkPartitionCount(asked.Count); err != nil {
		return nil, err
	}
	change := cluster.TopicChange{Name: asked.Topic, ID: topic.GetId(), Config: &arusv1.TopicConfig{Partitions: &asked.Count}, DryRun: dryRun}
	topic, err = c.server.Broker.UpdateTopic(ctx, change)
	return topic, invalidAs(kerr.InvalidPartitions, err)
}

// topicToChange returns the topic of a name. Its caller must administer it, which Kafka reports before any other error.
func (c *conn) topicToChange(ctx context.Context, name string) (*arusv1.Topic, error) {
	if err := auth.CallerOf(ctx).OnTopic(auth.Admin, name); err != nil {
		return nil, err
	}
	route, err := c.server.Broker.Route(ctx, name)
	return route.Topic, unknownIfMisnamed(name, err)
}

// A topicRef names a topic to delete, by name or by id.
type topicRef struct {
	name  string
	named bool
	id    uuid
}

func (c *conn) deleteTopics(ctx context.Context, req *kmsg.DeleteTopicsRequest, res *kmsg.DeleteTopicsResponse) error {
	var refs []topicRef
	for _, name := range req.TopicNames {
		refs = append(refs, topicRef{name: name, named: true})
	}
	for _, t := range req.Topics {
		ref := topicRef{id: t.TopicID}
		if t.Topic != nil {
			ref.name, ref.named = *t.Topic, true
		}
		refs = append(refs, ref)
	}
	byUUID := sync.OnceValues(func() (map[uuid]*arusv1.Topic, error) { return c.topicsByUUID(ctx) })
	results, err := serveItems(ctx, c, refs, func(ref topicRef) topicRef { return ref }, func(ctx context.Context, ref topicRef) (*arusv1.Topic, error) {
		return c.deleteTopic(ctx, ref, byUUID)
	})
	codes := controllerCodes(ctx, results)
	for _, r := range results {
		t := kmsg.DeleteTopicsResponseTopic{TopicID: r.item.id}
		if r.item.named {
			t.Topic = &r.item.name
		}
		if r.value != nil {
			t.Topic, t.TopicID = new(r.value.GetName()), uuidOf(r.value.GetId())
		}
		t.ErrorCode, t.ErrorMessage = c.refusal(codes, r.err)
		res.Topics = append(res.Topics, t)
	}
	return err
}

// deleteTopic returns the topic that it found, even if it fails to delete it.
func (c *conn) deleteTopic(ctx context.Context, ref topicRef, byUUID func() (map[uuid]*arusv1.Topic, error)) (topic *arusv1.Topic, err error) {
	switch hasID := ref.id != (uuid{}); {
	case ref.named == hasID:
		err = errs.InvalidRequest.New("give either a topic's name or its id")
	case ref.named:
		topic, err = c.topicToChange(ctx, ref.name)
	default:
		topic, err = findByUUID(byUUID, ref.id)
	}
	if err != nil {
		return nil, err
	}
	err = c.server.Broker.DeleteTopic(ctx, topic.GetName(), topic.GetId())
	if !ref.named && errors.Is(err, errs.TopicNotFound) {
		err = errUnknownTopicID
	}
	return topic, err
}
