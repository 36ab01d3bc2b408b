package coordinate

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/cluster"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/server/internal/deadletter"
)

// ownTopic is the settings of a group's dead-letter and retry topics. Only the group trims them.
var ownTopic = &arusv1.TopicConfig{
	Retention:      &arusv1.Retention{Rule: &arusv1.Retention_Forever{Forever: true}},
	SegmentBytes:   new(int64(64 << 20)),
	MaxRecordBytes: new(int32(batch.MaxRecordBytes)),
}

// perform carries out an intent and reports it finished, trying until the reign ends.
func (c *Coordinator) perform(r *reign, work consumergroup.Perform) {
	for wait := 50 * time.Millisecond; ; wait = min(2*wait, 5*time.Second) {
		finish, err := c.attempt(r.ctx, work)
		if err == nil {
			err = c.run(r, finish)
		}
		if err == nil {
			break
		}
		if r.ctx.Err() == nil {
			c.logger.Warn("a group's dead letters are held up; trying again", "group", work.Group, "error", err)
		}
		select {
		case <-time.After(wait):
		case <-r.ctx.Done():
			return
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	close(r.finished)
	r.finished = make(chan struct{})
}

// awaitIntents returns once the intents that a group has now are finished.
func (c *Coordinator) awaitIntents(ctx context.Context, r *reign, group string) error {
	var target uint64
	for {
		var oldest, newest uint64
		var finished <-chan struct{}
		err := c.read(r, func(m *consumergroup.Machine) error {
			oldest, newest = m.Intents(group)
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
		case <-r.ctx.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (c *Coordinator) attempt(ctx context.Context, work consumergroup.Perform) (consumergroup.Finish, error) {
	finish := consumergroup.Finish{Group: work.Group, Intent: work.Intent.GetId()}
	if work.Intent.GetDelete() {
		return finish, c.deleteOwnTopics(ctx, work.Group)
	}
	var records batch.Builder
	var topic string
	var err error
	if letter := work.Intent.GetDeadLetter(); letter != nil {
		topic, err = names.DeadLetterTopic(work.Group), c.addDeadLetter(ctx, &records, letter)
	} else {
		topic, err = names.RetryTopic(work.Group), c.addRedriven(ctx, &records, work.Group, work.Intent.GetRedrive())
	}
	if err != nil {
		return finish, err
	}
	// If the records are gone, a batch of none is written all the same. An
	// earlier attempt may have used this sequence, so it must be used now.
	frame := records.Frame(batch.Header{ProducerID: work.ProducerID, Sequence: work.Sequence})
	topicID, at, err := c.appendTo(ctx, topic, frame)
	if err == nil && at.Count == 0 {
		c.logger.Warn("records were removed before they could be copied", "group", work.Group, "to", topic)
	}
	finish.TopicID, finish.Offset, finish.Count = topicID, at.BaseOffset, at.Count
	return finish, err
}

// addDeadLetter adds the record that a group gave up on, if it still exists.
func (c *Coordinator) addDeadLetter(ctx context.Context, to *batch.Builder, d *stored.DeadLetter) error {
	if c.node.Catalog.ByID(d.GetTopicId()) == nil { // It is deleted, or the catalog here is behind.
		if err := c.node.Sync(ctx); err != nil {
			return err
		}
	}
	topic := c.node.Catalog.ByID(d.GetTopicId())
	if topic == nil {
		return nil
	}
	only := []*stored.Range{{Start: d.GetOffset(), End: d.GetOffset() + 1}}
	for item, err := range c.records(ctx, topic.GetId(), d.GetPartition(), only) {
		if err != nil {
			return err
		}
		letter := deadletter.Letter{Record: item.Decode(), Topic: topic.GetName(), Partition: d.GetPartition(), Offset: item.Offset}
		if names.IsRetryTopic(topic.GetName()) { // It keeps its first source, and its headers do not pile up.
			if letter, err = deadletter.Unwrap(letter.Record); err != nil {
				return err
			}
		}
		letter.Attempts, letter.Error = d.GetAttempts(), d.GetError()
		to.Add(new(letter.Wrap()))
	}
	return nil
}

func (c *Coordinator) addRedriven(ctx context.Context, to *batch.Builder, group string, redrive *stored.Redrive) error {
	for item, err := range c.deadLetters(ctx, group, redrive.GetRanges()) {
		if err != nil {
			return err
		}
		to.AddEncoded(item.Encoded)
	}
	return nil
}

// appendTo stores a frame in one of a group's own topics, by the ordinary path.
func (c *Coordinator) appendTo(ctx context.Context, name string, frame batch.Frame) (topicID string, at cluster.Stored, err error) {
	topic, err := c.node.EnsureTopic(ctx, name, ownTopic)
	if err != nil {
		return "", at, err
	}
	p, err := c.node.Partition(ctx, topic.GetId(), 0)
	if err != nil {
		return "", at, err
	}
	result := make(chan error, 1)
	p.Append(cluster.Write{Frame: frame, Urgency: partitions.Essential}, func(s cluster.Stored, err error) {
		at = s
		result <- err
	})
	err = <-result
	return topic.GetId(), at, err
}

func (c *Coordinator) deleteOwnTopics(ctx context.Context, group string) error {
	for _, topic := range []string{names.DeadLetterTopic(group), names.RetryTopic(group)} {
		if err := c.node.DeleteTopic(ctx, topic); err != nil && !errors.Is(err, errs.TopicNotFound) {
			return err
		}
	}
	return nil
}

// trim drops what the groups no longer need. What fails stays due.
func (c *Coordinator) trim(ctx context.Context, r *reign) {
	c.mu.Lock()
	due := slices.Collect(maps.Values(r.trims))
	c.mu.Unlock()
	_ = cluster.ForEach(ctx, len(due), func(ctx context.Context, i int) error {
		t := due[i]
		p, err := c.node.Partition(ctx, t.TopicID, t.Partition)
		if err == nil {
			err = p.Trim(ctx, t.Offset)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if log := stored.Log(t.TopicID, t.Partition); r.trims[log] == t && (err == nil || errors.Is(err, errs.TopicNotFound)) {
			delete(r.trims, log)
		}
		return nil
	})
}
