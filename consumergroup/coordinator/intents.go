package coordinator

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/consumergroup/batchcache"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
)

// ownTopic is the settings of a group's dead-letter and retry topics. Only the group trims them.
var ownTopic = &arusv1.TopicConfig{
	Retention:      &arusv1.Retention{Rule: &arusv1.Retention_Forever{Forever: true}},
	SegmentBytes:   new(int64(64 << 20)),
	MaxRecordBytes: new(int32(batch.MaxRecordBytes)),
}

// A writerKey names a group's retry topic if redrive is set, and otherwise its dead-letter topic.
type writerKey struct {
	group   string
	redrive bool
}

// A writer is the goroutine that performs a group's current batch for its retry topic or its dead-letter topic.
type writer struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// An intentRunner performs the groups' intents during one leadership: it writes dead letters and
// redriven records, and deletes the topics of deleted groups.
type intentRunner struct {
	lead   *leadership
	node   *cluster.Node
	logs   logReader
	cache  *batchcache.Cache
	logger *slog.Logger
	tasks  *sync.WaitGroup

	mu       *sync.Mutex // the Coordinator's; it guards the fields below
	writers  map[writerKey]*writer
	finished chan struct{} // closed when the next intent is finished
}

func newIntentRunner(c *Coordinator, lead *leadership) *intentRunner {
	return &intentRunner{
		lead: lead, node: c.node, logs: c.logs, cache: c.cache, logger: c.logger, tasks: &c.tasks,
		mu: &c.mu, writers: map[writerKey]*writer{}, finished: make(chan struct{}),
	}
}

// begin starts the goroutine for a Perform. A group has at most three such goroutines: one each for dead letters,
// redrives and its deletion. The lock is held.
func (r *intentRunner) begin(work consumergroup.Perform) {
	if work.Intent.GetDelete() {
		writers := []*writer{r.writers[writerKey{work.Group, false}], r.writers[writerKey{work.Group, true}]}
		r.tasks.Go(func() {
			stopWriters(writers) // A writer that kept running could create its topic again.
			r.perform(r.lead.ctx, work)
		})
		return
	}
	ctx, cancel := context.WithCancel(r.lead.ctx)
	key := writerKey{work.Group, work.Intent.GetRedrive() != nil}
	w := &writer{cancel: cancel, done: make(chan struct{})}
	r.writers[key] = w
	r.tasks.Go(func() {
		defer close(w.done)
		defer cancel()
		r.perform(ctx, work)
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.writers[key] == w {
			delete(r.writers, key)
		}
	})
}

func stopWriters(writers []*writer) {
	for _, w := range writers {
		if w != nil {
			w.cancel()
			<-w.done
		}
	}
}

// perform carries out an intent and reports it finished. It tries until ctx ends or the group is deleted.
func (r *intentRunner) perform(ctx context.Context, work consumergroup.Perform) {
	for wait := 50 * time.Millisecond; ; wait = min(2*wait, 5*time.Second) {
		finish, err := r.attempt(ctx, &work)
		if err == nil {
			err = r.lead.run(finish)
		}
		if err == nil {
			break
		}
		if ctx.Err() != nil || errors.Is(err, errs.GroupNotFound) {
			return
		}
		r.logger.Warn("a group's dead letters are held up; trying again", "group", work.Group, "error", err)
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.finished)
	r.finished = make(chan struct{})
}

// awaitIntents waits for the group's redrives, and its deletion, that were open when it was called.
func (r *intentRunner) awaitIntents(ctx context.Context, group string) error {
	var target uint64
	for {
		var oldest, newest uint64
		var finished <-chan struct{}
		err := r.lead.read(func(m *consumergroup.Machine) error {
			oldest, newest = m.AdminIntents(group)
			finished = r.finished
			return nil
		})
		if target == 0 {
			target = newest
		}
		if err != nil {
			return errs.OutcomeUnknown.New("the work was begun, and the next coordinator will finish it: %v", err)
		}
		if oldest == 0 || oldest > target {
			return nil
		}
		select {
		case <-finished:
		case <-r.lead.ctx.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// attempt performs an intent once. It updates work with the choices that a later attempt must repeat.
func (r *intentRunner) attempt(ctx context.Context, work *consumergroup.Perform) (consumergroup.Finish, error) {
	finish := consumergroup.Finish{Group: work.Group, Intent: work.Intent.GetId()}
	if work.Intent.GetDelete() {
		return finish, r.deleteOwnTopics(ctx, work.Group)
	}
	var records batch.Builder
	var name string
	var err error
	if redrive := work.Intent.GetRedrive(); redrive != nil {
		name = names.RetryTopic(work.Group)
		err = r.addRedriven(ctx, &records, work.Group, redrive)
	} else {
		name = names.DeadLetterTopic(work.Group)
		err = r.addDeadLetters(ctx, &records, work)
	}
	if err != nil {
		return finish, err
	}
	// This uses the leadership's context, not ctx. If deleting the group cancelled the call, the topic could still be
	// created after the deletion had finished.
	topic, err := r.node.EnsureTopic(r.lead.ctx, name, ownTopic)
	if err != nil {
		return finish, err
	}
	// If the records are gone, an empty batch is still written. An earlier attempt may have used this sequence, so
	// every attempt must use it.
	frame := records.Frame(batch.Header{ProducerID: work.ProducerID, Sequence: work.Sequence})
	at, err := r.appendTo(ctx, topic.GetId(), frame)
	if errors.Is(err, errs.SequenceGap) || errors.Is(err, errs.UnknownProducer) || errors.Is(err, errs.SequenceTooOld) {
		return finish, cmp.Or(r.renumber(work), err)
	}
	if err == nil && at.Count < max(1, len(work.DeadLetters)) {
		r.logger.Warn("records were removed before they could be copied", "group", work.Group, "to", name)
	}
	if err == nil && work.Intent.GetRedrive() == nil {
		r.lead.coordinator.reportFailedRequests(work.Group, frame)
	}
	finish.TopicID, finish.Offset, finish.Count = topic.GetId(), at.BaseOffset, at.Count
	return finish, err
}

// renumber gives work a new producer id, durably, for its next attempt.
func (r *intentRunner) renumber(work *consumergroup.Perform) error {
	if err := r.node.Require(feature.Release2, "writing to a group's topic after a repair"); err != nil {
		return err
	}
	id := newProducerID()
	if err := r.lead.run(consumergroup.Renumber{Group: work.Group, Intent: work.Intent.GetId(), ProducerID: id}); err != nil {
		return err
	}
	work.ProducerID, work.Sequence = id, 0
	return nil
}

func (r *intentRunner) addRedriven(ctx context.Context, to *batch.Builder, group string, redrive *stored.Redrive) error {
	for item, err := range r.logs.deadLetters(ctx, group, redrive.GetRanges()) {
		if err != nil {
			return err
		}
		to.AddEncoded(item.Encoded)
	}
	return nil
}

// appendTo stores a frame in a group's dead-letter or retry topic, by the same path as a producer's batch, and waits
// for the result.
func (r *intentRunner) appendTo(ctx context.Context, topicID string, frame batch.Frame) (cluster.Stored, error) {
	p, err := r.node.Partition(ctx, topicID, 0)
	if err != nil {
		return cluster.Stored{}, err
	}
	var at cluster.Stored
	result := make(chan error, 1)
	p.Append(cluster.Write{Frame: frame, Urgency: partitions.DeadLetter}, func(s cluster.Stored, err error) {
		at = s
		result <- err
	})
	select {
	case err := <-result:
		return at, err
	case <-ctx.Done():
		return cluster.Stored{}, context.Cause(ctx)
	}
}

func (r *intentRunner) deleteOwnTopics(ctx context.Context, group string) error {
	for _, topic := range []string{names.DeadLetterTopic(group), names.RetryTopic(group)} {
		if err := r.node.DeleteTopic(ctx, topic, ""); err != nil && !errors.Is(err, errs.TopicNotFound) {
			return err
		}
	}
	return nil
}

// awaitIntent returns once a group has finished an intent.
func (r *intentRunner) awaitIntent(ctx context.Context, group string, id uint64) error {
	for {
		var open bool
		var finished <-chan struct{}
		err := r.lead.read(func(m *consumergroup.Machine) (err error) {
			finished = r.finished
			open, err = m.IntentOpen(group, id)
			return err
		})
		if err != nil || !open {
			return err
		}
		select {
		case <-finished:
		case <-r.lead.ctx.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// awaitOpen waits for the intents of all groups that were open when it was called.
func (r *intentRunner) awaitOpen(ctx context.Context) error {
	var newest map[string][]uint64
	err := r.lead.read(func(m *consumergroup.Machine) error {
		newest = m.NewestIntents()
		return nil
	})
	if err != nil {
		return err
	}
	for group, ids := range newest {
		for _, id := range ids {
			if err := r.awaitIntent(ctx, group, id); err != nil && !errors.Is(err, errs.GroupNotFound) {
				return err
			}
		}
	}
	return nil
}
