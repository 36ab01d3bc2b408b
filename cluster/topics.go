package cluster

import (
	"context"
	"errors"

	"github.com/arusmq/arus/cluster/internal/catalog"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
)

// A topicService looks topics up in the catalog, and has the controller create, change and delete them.
type topicService struct {
	catalogSync *catalogSync
	catalog     *catalog.Catalog
	surveyor    *surveyor
	features    *featureGate
}

// Topic returns the topic of this name. If id is not empty, it fails unless the topic has that id. Before it reports
// that there is no such topic, it syncs with the controller, unless the id is known to be deleted.
func (t *topicService) Topic(ctx context.Context, name, id string) (*arusv1.Topic, error) {
	if err := t.catalogSync.Freshen(ctx); err != nil {
		return nil, err
	}
	topic, err := t.catalog.Topic(name, id)
	if !errors.Is(err, errs.TopicNotFound) || t.catalog.Deleted(id) {
		return topic, err
	}
	if err := t.catalogSync.Sync(ctx); err != nil {
		return nil, err
	}
	return t.catalog.Topic(name, id)
}

// CreateTopic creates a topic, and returns once the topic accepts records. If a broker cannot open one of the replicas,
// the call fails but the topic is not deleted, because its other partitions might have accepted records already.
func (t *topicService) CreateTopic(ctx context.Context, name string, config *arusv1.TopicConfig) (*arusv1.Topic, error) {
	topic, err := t.createTopic(ctx, name, config)
	if err != nil {
		return nil, err
	}
	return topic, t.checkOpened(ctx, topic, 0)
}

// checkOpened fails if a broker could not open a replica of a topic's new partitions, which are numbered from first
// upward.
func (t *topicService) checkOpened(ctx context.Context, topic *arusv1.Topic, first int32) error {
	count := topic.GetConfig().GetPartitions()
	if first >= count {
		return nil
	}
	s := t.surveyor.survey(ctx, topic.GetId())
	for i := first; i < count; i++ {
		for _, r := range s.replicas[stored.Log(topic.GetId(), i)] {
			if cause := errs.FromProto(r.GetError()); errors.Is(cause, errs.StorageFailed) {
				return errs.StorageFailed.New("the partitions of topic %q were created, but broker %d cannot open its replica of %v; "+
					"remove the cause, and the broker tries again, or delete the topic", topic.GetName(), stored.NodeOf(r.GetId()), cause)
			}
		}
	}
	return nil
}

func (t *topicService) createTopic(ctx context.Context, name string, config *arusv1.TopicConfig) (*arusv1.Topic, error) {
	decided, err := t.catalogSync.decideAndPropagate(ctx, &peerpb.Decision{Kind: &peerpb.Decision_CreateTopic{CreateTopic: &arusv1.Topic{Name: name, Config: config}}})
	return decided.GetTopic(), err
}

// EnsureTopic returns the topic of this name, making it with config if there is none.
func (t *topicService) EnsureTopic(ctx context.Context, name string, config *arusv1.TopicConfig) (*arusv1.Topic, error) {
	topic, err := t.Topic(ctx, name, "")
	if errors.Is(err, errs.TopicNotFound) {
		topic, err = t.createTopic(ctx, name, config)
	}
	switch {
	case errors.Is(err, errs.TopicExists): // Another call got there first.
		return t.Topic(ctx, name, "")
	// The topic may or may not exist, but the caller's own operation has not begun, so it is safe to retry.
	case errors.Is(err, errs.OutcomeUnknown):
		return nil, errs.Unavailable.New("topic %q is being made; try again: %v", name, err)
	}
	return topic, err
}

// UpdateTopic applies the settings that are set in config, and returns once they are in force. Replicas then move in
// the background. If id is not empty, it fails unless the topic has that id.
func (t *topicService) UpdateTopic(ctx context.Context, name, id string, config *arusv1.TopicConfig) (*arusv1.Topic, error) {
	if err := t.requireIDCheck(id); err != nil {
		return nil, err
	}
	had := t.catalog.Folded(name).GetConfig().GetPartitions()
	update := &peerpb.Decision_UpdateTopic{UpdateTopic: &arusv1.Topic{Name: name, Config: config}}
	decided, err := t.catalogSync.decideAndPropagate(ctx, &peerpb.Decision{Kind: update, TopicId: id})
	if err != nil {
		return nil, err
	}
	return decided.GetTopic(), t.checkOpened(ctx, decided.GetTopic(), had)
}

// DeleteTopic removes a topic, and returns once its files are gone from the brokers that are up. If id is not empty, it
// fails unless the topic has that id.
func (t *topicService) DeleteTopic(ctx context.Context, name, id string) error {
	if err := t.requireIDCheck(id); err != nil {
		return err
	}
	_, err := t.catalogSync.decideAndPropagate(ctx, &peerpb.Decision{Kind: &peerpb.Decision_DeleteTopic{DeleteTopic: name}, TopicId: id})
	return err
}

// requireIDCheck fails if id is set while the controller might still run release 1, which would ignore the id.
func (t *topicService) requireIDCheck(id string) error {
	if id == "" {
		return nil
	}
	return t.features.Require(feature.Release2, "checking a topic's id")
}
