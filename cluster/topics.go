package cluster

import (
	"cmp"
	"context"
	"errors"

	"github.com/arusmq/arus/cluster/internal/catalog"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/kafkaconfig"
	"github.com/arusmq/arus/internal/names"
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

// A TopicChange is a topic to create, or a change to one.
type TopicChange struct {
	Name string
	// ID, if it is not empty, is the id that the topic to change must have.
	ID string
	// Config has the settings to set. KafkaConfigs is applied after it.
	Config       *arusv1.TopicConfig
	KafkaConfigs kafkaconfig.Change
	// DryRun only checks the change, and returns the topic as it would be.
	DryRun bool
}

// CreateTopic creates a topic, and returns once the topic accepts records. If a broker cannot open one of the replicas,
// the call fails but the topic is not deleted, because its other partitions might have accepted records already.
func (t *topicService) CreateTopic(ctx context.Context, change TopicChange) (*arusv1.Topic, error) {
	topic, err := t.createTopic(ctx, change)
	if err != nil || change.DryRun {
		return topic, err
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

func (t *topicService) createTopic(ctx context.Context, change TopicChange) (*arusv1.Topic, error) {
	create := &peerpb.Decision_CreateTopic{CreateTopic: &arusv1.Topic{Name: change.Name, Config: change.Config}}
	return t.decide(ctx, &peerpb.Decision{Kind: create}, change)
}

// decide adds the rest of a change to a decision that has only its kind, and sends it to the controller.
func (t *topicService) decide(ctx context.Context, d *peerpb.Decision, change TopicChange) (*arusv1.Topic, error) {
	if err := cmp.Or(names.CheckTopic(change.Name), t.requireIDCheck(change.ID)); err != nil {
		return nil, err
	}
	d.TopicId, d.DryRun, d.ReplaceKafkaConfigs = change.ID, change.DryRun, change.KafkaConfigs.Replace
	for _, e := range change.KafkaConfigs.Edits {
		d.KafkaEdits = append(d.KafkaEdits, &peerpb.ConfigEdit{Op: int32(e.Op), Name: []byte(e.Name), Value: []byte(e.Value)})
	}
	if d.DryRun || d.ReplaceKafkaConfigs || len(d.KafkaEdits) > 0 { // A controller of release 1 would ignore these.
		if err := t.features.Require(feature.Release2, "changing a topic through Kafka's protocol"); err != nil {
			return nil, err
		}
	}
	if c := change.Config; c.GetCompact() || c.GetTombstoneRetention() != nil {
		if err := t.features.Require(feature.Release2, "compacting a topic"); err != nil {
			return nil, err
		}
	}
	send := t.catalogSync.decideAndPropagate
	if d.DryRun {
		send = t.catalogSync.nodes.decide
	}
	decided, err := send(ctx, d)
	return decided.GetTopic(), err
}

// EnsureTopic returns the topic of this name, making it with config if there is none.
func (t *topicService) EnsureTopic(ctx context.Context, name string, config *arusv1.TopicConfig) (*arusv1.Topic, error) {
	topic, err := t.Topic(ctx, name, "")
	if errors.Is(err, errs.TopicNotFound) {
		topic, err = t.createTopic(ctx, TopicChange{Name: name, Config: config})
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

// UpdateTopic changes a topic, and returns once the change is in force. Replicas then move in the background.
func (t *topicService) UpdateTopic(ctx context.Context, change TopicChange) (*arusv1.Topic, error) {
	old := t.catalog.Folded(change.Name)
	had := old.GetConfig().GetPartitions()
	d := &peerpb.Decision{Kind: &peerpb.Decision_UpdateTopic{UpdateTopic: &arusv1.Topic{Name: change.Name, Config: change.Config}}}
	if _, growth := t.catalog.Growth(old.GetId()); growth != nil && change.Config.GetPartitions() > had {
		d.Starts = t.startOffsets(ctx, old)
	}
	topic, err := t.decide(ctx, d, change)
	if err != nil || change.DryRun {
		return topic, err
	}
	if topic.GetConfig().GetPartitions() > had {
		t.awaitOpenCut(ctx, topic.GetId())
	}
	return topic, t.checkOpened(ctx, topic, had)
}

// startOffsets returns the oldest offset of each of a topic's partitions, or 0 for one that has no leader.
func (t *topicService) startOffsets(ctx context.Context, topic *arusv1.Topic) *peerpb.StartOffsets {
	starts := &peerpb.StartOffsets{TopicId: topic.GetId()}
	for _, p := range t.surveyor.DescribePartitions(ctx, topic) {
		starts.Offsets = append(starts.Offsets, p.GetStartOffset())
	}
	return starts
}

// awaitOpenCut waits until a topic that has grown takes batches of its new count. The wait is bounded and cannot fail,
// because the growth is committed and a controller will finish it.
func (t *topicService) awaitOpenCut(ctx context.Context, topicID string) {
	ctx, cancel := context.WithTimeout(ctx, 2*LeaseTime)
	defer cancel()
	for {
		changed := t.catalog.Changed()
		_, growth := t.catalog.Growth(topicID)
		if cut := growth.Latest(); cut == nil || cut.GetOpen() {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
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
