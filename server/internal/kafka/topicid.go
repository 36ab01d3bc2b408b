package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/server/internal/auth"
)

// A uuid is a topic's id as Kafka has it.
type uuid = [16]byte

// uuidOf returns the uuid that stands for a topic's id.
func uuidOf(topicID string) uuid { return names.TopicUUID(topicID) }

var errUnknownTopicID = as(kerr.UnknownTopicID, errs.TopicNotFound.New("there is no topic with that id"))

// allTopics returns every topic that the caller has a grant on, in the order of their names.
func (c *conn) allTopics(ctx context.Context) (topics []*arusv1.Topic, err error) {
	if auth.CallerOf(ctx).OnSomeTopic(auth.Any) != nil {
		return nil, nil //nolint:nilerr // Kafka's lists leave out what the caller may not see.
	}
	for from := ""; ; {
		page, err := c.server.Broker.ListTopics(ctx, from, false)
		if err != nil {
			return nil, err
		}
		topics, from = append(topics, page.Topics...), page.Next
		if from == "" {
			return topics, nil
		}
	}
}

// topicsByUUID returns every topic that the caller has a grant on.
func (c *conn) topicsByUUID(ctx context.Context) (map[uuid]*arusv1.Topic, error) {
	topics, err := c.allTopics(ctx)
	byUUID := make(map[uuid]*arusv1.Topic, len(topics))
	for _, topic := range topics {
		byUUID[uuidOf(topic.GetId())] = topic
	}
	return byUUID, err
}
