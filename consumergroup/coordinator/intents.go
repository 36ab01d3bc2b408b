package coordinator

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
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

// A writerKey names one of a group's own topics: that of its redrives, or that of its dead letters.
type writerKey struct {
	group   string
	redrive bool
}

// A writer is the goroutine that performs a group's current batch for one of those topics.
type writer struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// beginPerform starts the goroutine for a Perform. A group has three at most. The lock is held.
func (c *Coordinator) beginPerform(lead *leadership, work consumergroup.Perform) {
	if work.Intent.GetDelete() {
		writers := []*writer{lead.writers[writerKey{work.Group, false}], lead.writers[writerKey{work.Group, true}]}
		c.tasks.Go(func() {
			stopWriters(writers) // A writer that kept running could create its topic again.
			c.perform(lead.ctx, lead, work)
		})
		return
	}
	ctx, cancel := context.WithCancel(lead.ctx)
	key := writerKey{work.Group, work.Intent.GetRedrive() != nil}
	w := &writer{cancel: cancel, done: make(chan struct{})}
	lead.writers[key] = w
	c.tasks.Go(func() {
		defer close(w.done)
		defer cancel()
		c.perform(ctx, lead, work)
		c.mu.Lock()
		defer c.mu.Unlock()
		if lead.writers[key] == w {
			delete(lead.writers, key)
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
func (c *Coordinator) perform(ctx context.Context, lead *leadership, work consumergroup.Perform) {
	for wait := 50 * time.Millisecond; ; wait = min(2*wait, 5*time.Second) {
		finish, err := c.attempt(ctx, lead, &work)
		if err == nil {
			err = lead.run(finish)
		}
		if err == nil {
			break
		}
		if ctx.Err() != nil || errors.Is(err, errs.GroupNotFound) {
			return
		}
		c.logger.Warn("a group's dead letters are held up; trying again", "group", work.Group, "error", err)
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	close(lead.finished)
	lead.finished = make(chan struct{})
}

// awaitIntents returns once the redrives and the deletion that a group has open now are finished.
func (c *Coordinator) awaitIntents(ctx context.Context, lead *leadership, group string) error {
	var target uint64
	for {
		var oldest, newest uint64
		var finished <-chan struct{}
		err := lead.read(func(m *consumergroup.Machine) error {
			oldest, newest = m.AdminIntents(group)
			finished = lead.finished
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
		case <-lead.ctx.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// attempt performs an intent once. It updates work with the choices that a later attempt must repeat.
func (c *Coordinator) attempt(ctx context.Context, lead *leadership, work *consumergroup.Perform) (consumergroup.Finish, error) {
	finish := consumergroup.Finish{Group: work.Group, Intent: work.Intent.GetId()}
	if work.Intent.GetDelete() {
		return finish, c.deleteOwnTopics(ctx, work.Group)
	}
	var records batch.Builder
	var name string
	var err error
	if redrive := work.Intent.GetRedrive(); redrive != nil {
		name = names.RetryTopic(work.Group)
		err = c.addRedriven(ctx, &records, work.Group, redrive)
	} else {
		name = names.DeadLetterTopic(work.Group)
		err = c.addDeadLetters(ctx, lead, &records, work)
	}
	if err != nil {
		return finish, err
	}
	// This is not cancelled with ctx: a creation that was abandoned could take effect after the group's deletion.
	topic, err := c.node.EnsureTopic(lead.ctx, name, ownTopic)
	if err != nil {
		return finish, err
	}
	// If the records are gone, an empty batch is still written. An earlier attempt may have used this sequence, so
	// every attempt must use it.
	frame := records.Frame(batch.Header{ProducerID: work.ProducerID, Sequence: work.Sequence})
	at, err := c.appendTo(ctx, topic.GetId(), frame)
	if errors.Is(err, errs.SequenceGap) || errors.Is(err, errs.UnknownProducer) || errors.Is(err, errs.SequenceTooOld) {
		return finish, cmp.Or(c.renumber(lead, work), err)
	}
	if err == nil && at.Count < max(1, len(work.DeadLetters)) {
		c.logger.Warn("records were removed before they could be copied", "group", work.Group, "to", name)
	}
	finish.TopicID, finish.Offset, finish.Count = topic.GetId(), at.BaseOffset, at.Count
	return finish, err
}

// renumber gives work a new producer id, durably, for its next attempt.
func (c *Coordinator) renumber(lead *leadership, work *consumergroup.Perform) error {
	if err := c.node.Require(feature.Release2, "writing to a group's topic after a repair"); err != nil {
		return err
	}
	id := newProducerID()
	if err := lead.run(consumergroup.Renumber{Group: work.Group, Intent: work.Intent.GetId(), ProducerID: id}); err != nil {
		return err
	}
	work.ProducerID, work.Sequence = id, 0
	return nil
}

func (c *Coordinator) addRedriven(ctx context.Context, to *batch.Builder, group string, redrive *stored.Redrive) error {
	for item, err := range c.logs.deadLetters(ctx, group, redrive.GetRanges()) {
		if err != nil {
			return err
		}
		to.AddEncoded(item.Encoded)
	}
	return nil
}

// appendTo stores a frame in one of a group's own topics, by the ordinary path.
func (c *Coordinator) appendTo(ctx context.Context, topicID string, frame batch.Frame) (cluster.Stored, error) {
	p, err := c.node.Partition(ctx, topicID, 0)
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

func (c *Coordinator) deleteOwnTopics(ctx context.Context, group string) error {
	for _, topic := range []string{names.DeadLetterTopic(group), names.RetryTopic(group)} {
		if err := c.node.DeleteTopic(ctx, topic, ""); err != nil && !errors.Is(err, errs.TopicNotFound) {
			return err
		}
	}
	return nil
}
