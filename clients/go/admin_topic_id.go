package arus

import (
	"context"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// UpdateTopicWithID is UpdateTopic for the topic that has this name and this id. If the topic was deleted and another
// was created under its name, the error matches ErrTopicNotFound. If the brokers are too old to check an id, nothing is
// changed and the error matches ErrUpgradeRequired.
func (a *Admin) UpdateTopicWithID(ctx context.Context, name, id string, config *arusv1.TopicConfig) (*arusv1.Topic, error) {
	if err := a.requireIDCheck(ctx, id); err != nil {
		return nil, err
	}
	if err := a.requireSettings(ctx, config); err != nil {
		return nil, err
	}
	res, err := call(ctx, a.client, mutation, &arusv1.UpdateTopicRequest{Name: name, TopicId: id, Config: config}, (*server).UpdateTopic)
	return res.GetTopic(), err
}

// DeleteTopicWithID is DeleteTopic for the topic that has this name and this id. It fails as UpdateTopicWithID does.
func (a *Admin) DeleteTopicWithID(ctx context.Context, name, id string) error {
	if err := a.requireIDCheck(ctx, id); err != nil {
		return err
	}
	_, err := call(ctx, a.client, mutation, &arusv1.DeleteTopicRequest{Name: name, TopicId: id}, (*server).DeleteTopic)
	return err
}

func (a *Admin) requireIDCheck(ctx context.Context, id string) error {
	if id == "" {
		return ErrInvalidRequest.errorf("the topic's id is empty; DescribeTopic returns it")
	}
	return a.require(ctx, "topic-id-checks", "checking a topic's id")
}
