package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/shell"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// A member is the consume command when it runs as a member of a group.
type member struct {
	*app
	*consumeFlags
	admin *arus.Admin
	// held is what open transactions held back when the member began.
	held []heldRange

	stopping context.Context
	stop     context.CancelFunc

	// slots enforces --max, and has that many slots. A record takes a slot before it is handled. It keeps the slot if
	// it is committed or dead-lettered, and otherwise releases it. So no more than --max records are ever finished.
	slots    *semaphore.Weighted
	finished atomic.Int64

	begun, ended atomic.Int64 // counts of handler calls; equal and unchanged while the member is idle
	stalls       sync.Map     // from arus.TopicPartition to the error that keeps it from being read
}

func (a *app) runMember(ctx context.Context, client *arus.Client, f *consumeFlags) error {
	m := &member{app: a, consumeFlags: f, admin: client.Admin()}
	m.stopping, m.stop = context.WithCancel(ctx)
	defer m.stop()
	if f.max.Given() != nil {
		m.slots = semaphore.NewWeighted(f.max.Get())
	}
	described, err := m.admin.DescribeGroup(ctx, m.group.Get())
	if err := m.checkGroup(described.GetSummary().GetGroup(), err); err != nil {
		return err
	}
	if err := m.checkNoLoop(described.GetSummary().GetGroup()); err != nil {
		return err
	}
	if !f.follow {
		m.held = heldRanges(ctx, m.admin, m.topicsIn(described.GetSummary().GetGroup())...)
	}
	config := arus.ConsumerConfig{
		Group:           f.group.Get(),
		Mode:            arus.Mode(modes[f.mode.Get()]),
		From:            f.from.Get(),
		SessionTimeout:  f.sessionTimeout.Get(),
		ProgressTimeout: f.progressTimeout.Get(),
		Concurrency:     f.concurrency.Get(),
		Prefetch:        f.prefetch.Get(),
		OnGap:           a.sayGap,
		OnStalled:       m.stalled,
	}
	if f.topic != "" {
		config.Topics = []string{f.topic}
	}
	consumer, err := m.join(ctx, client, config)
	if err != nil {
		return err
	}
	go func() {
		<-consumer.Done()
		m.stop()
	}()

	if f.follow {
		<-m.stopping.Done()
	} else if err = m.awaitEnd(m.stopping); m.stopping.Err() != nil {
		err = nil
	}
	return cmp.Or(consumer.Close(context.WithoutCancel(ctx)), consumer.Err(), err)
}

// join joins the group, with the handler that the flags ask for.
func (m *member) join(ctx context.Context, client *arus.Client, config arus.ConsumerConfig) (*arus.Consumer, error) {
	if m.to.Given() != nil {
		return m.joinForwarding(ctx, client, config)
	}
	if m.reply {
		return m.joinReplying(ctx, client, config)
	}
	out := m.newSink(m.consumeFlags)
	deliver := out.serialized(m.stopping)
	if m.exec.Given() != nil {
		deliver = m.stoppable(out.put)
	}
	return client.NewConsumer(ctx, config, func(ctx context.Context, r *arus.Record) error { return m.handle(ctx, r, deliver) })
}

// checkGroup refuses flags that joining the group would silently ignore or misapply. err is from describing it.
func (m *member) checkGroup(group *arusv1.Group, err error) error {
	isNew := m.topic != "" && errors.Is(err, arus.ErrGroupNotFound)
	prefetches := m.prefetch.Given() != nil
	switch {
	case isNew && prefetches && m.mode.Given() == nil:
		return fmt.Errorf("--prefetch is for queue groups, and there is no group %s yet; add --mode queue to create one", m.group)
	case isNew:
		return nil
	case err != nil:
		return err
	}
	if err := m.checkMissingTopics(group); err != nil {
		return err
	}
	switch {
	case prefetches && !isQueue(group):
		return fmt.Errorf("--prefetch is for queue groups, and %s is a stream group", m.group)
	case m.topic != "":
		return refuseNewStart(group, []string{m.topic}, m.from)
	case len(group.GetBindings()) == 0:
		return fmt.Errorf("group %s reads no topic yet; name one", m.group)
	}
	return refuseNewStart(group, topicsOf(group.GetBindings()), m.from)
}

// topicsIn returns the topics that the member consumes.
func (m *member) topicsIn(group *arusv1.Group) []string {
	if m.topic != "" {
		return []string{m.topic}
	}
	return topicsOf(group.GetBindings())
}

// checkMissingTopics prints which of the topics to consume were deleted. If all of them were, it returns an error,
// unless --follow is set.
func (m *member) checkMissingTopics(group *arusv1.Group) error {
	topics, missing := m.topicsIn(group), missingTopics(group)
	if m.topic != "" {
		missing = slices.DeleteFunc(missing, func(topic string) bool { return topic != m.topic })
	}
	if !m.follow && len(missing) > 0 && len(missing) == len(topics) {
		return fmt.Errorf("topic %s was deleted, and group %s has nothing to read; create it again, or wait for that with --follow", missing[0], m.group)
	}
	for _, topic := range missing {
		m.console.Say("Topic %s was deleted. The group reads it from its start once it is created again.", topic)
	}
	return nil
}

// handle delivers a record. The client commits it only if this returns nil.
func (m *member) handle(ctx context.Context, r *arus.Record, deliver putFunc) error {
	if m.stopping.Err() != nil || m.slots != nil && m.slots.Acquire(m.stopping, 1) != nil {
		return arus.Stop(nil)
	}
	m.begun.Add(1)
	defer m.ended.Add(1)

	err := deliver(ctx, r)
	failed := errors.As(err, new(*shell.Failure)) || errors.As(err, new(outputError))
	if m.slots != nil {
		m.count(err == nil || failed && m.wasLastAttempt(ctx, r))
	}
	switch {
	case err == nil, failed:
		return err
	case ctx.Err() != nil: // The record is no longer this member's, but the member keeps running.
		return err
	case errors.Is(err, context.Canceled):
		return arus.Stop(nil)
	}
	m.stop() // This also ends the --exec commands of other records.
	return arus.Stop(err)
}

// count keeps a finished record's slot under --max, and otherwise releases the slot.
func (m *member) count(finished bool) {
	if !finished {
		m.slots.Release(1)
	} else if m.finished.Add(1) == m.max.Get() {
		m.stop()
	}
}

// stoppable wraps run so that its context also ends when the member stops, and not only when the member loses the
// record.
func (m *member) stoppable(run putFunc) putFunc {
	return func(ctx context.Context, r *arus.Record) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(m.stopping, cancel)()
		return run(ctx, r)
	}
}

// wasLastAttempt reports whether failing r dead-letters it. If the broker
// cannot say, the record does not count toward --max.
func (m *member) wasLastAttempt(ctx context.Context, r *arus.Record) bool {
	described, _ := m.admin.DescribeGroup(ctx, m.group.Get())
	limit := described.GetSummary().GetGroup().GetConfig().GetMaxAttempts()
	return limit > 0 && r.Attempt >= int(limit)
}
