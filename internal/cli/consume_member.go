package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/cli/shell"
	"github.com/arusmq/arus/internal/names"
)

const (
	// An idle member asks whether it is done soon, and then less and less often.
	firstPoll, slowestPoll = 10 * time.Millisecond, 500 * time.Millisecond
	// outageLimit is how long a partition may be unreadable for a reason that should pass.
	outageLimit = 30 * time.Second
)

// A member is consume in a group. It handles one record at a time.
type member struct {
	*app
	*consumeFlags
	admin *arus.Admin
	out   sink

	stopping context.Context
	stop     context.CancelFunc
	finished int64 // records that the group is done with

	// activity is odd while a record is in hand, and unchanged while the member is idle.
	activity atomic.Int64
	stalls   sync.Map // from arus.TopicPartition to the error that keeps it from being read
}

func (a *app) runMember(ctx context.Context, client *arus.Client, f *consumeFlags) error {
	m := &member{app: a, consumeFlags: f, admin: client.Admin(), out: a.newSink(f)}
	m.stopping, m.stop = context.WithCancel(ctx)
	defer m.stop()
	if err := m.checkGroup(ctx); err != nil {
		return err
	}
	config := arus.ConsumerConfig{
		Group:           f.group.Get(),
		From:            f.from.Get(),
		SessionTimeout:  f.sessionTimeout.Get(),
		ProgressTimeout: f.progressTimeout.Get(),
		Concurrency:     1,
		OnGap:           a.sayGap,
		OnStalled:       m.stalled,
	}
	if f.topic != "" {
		config.Topics = []string{f.topic}
	}
	consumer, err := client.NewConsumer(ctx, config, m.handle)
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

// checkGroup refuses what joining would get silently wrong.
func (m *member) checkGroup(ctx context.Context) error {
	described, err := m.admin.DescribeGroup(ctx, m.group.Get())
	group := described.GetSummary().GetGroup()
	switch {
	case m.topic != "" && errors.Is(err, arus.ErrGroupNotFound):
		return nil
	case err != nil:
		return err
	case m.topic != "":
		return refuseNewStart(group, []string{m.topic}, m.from)
	case len(group.GetBindings()) == 0:
		return fmt.Errorf("group %s reads no topic yet; name one", group.GetName())
	}
	return refuseNewStart(group, topicsOf(group), m.from)
}

// handle delivers a record. The client commits it only if this returns nil.
func (m *member) handle(ctx context.Context, r *arus.Record) error {
	if m.stopping.Err() != nil {
		return arus.Stop(nil)
	}
	m.activity.Add(1)
	defer m.activity.Add(1)

	err := cmp.Or(m.put(ctx, r), m.out.flush())
	_, failed := errors.AsType[*shell.Failure](err)
	switch {
	case err == nil, failed && m.max.Given() != nil && m.wasLastAttempt(ctx, r):
		if m.finished++; m.finished == m.max.Get() {
			m.stop()
		}
	case failed:
	case ctx.Err() != nil: // The partition is lost, but the member goes on.
	case errors.Is(err, context.Canceled):
		return arus.Stop(nil)
	default:
		return arus.Stop(err)
	}
	return err
}

// put ends a command early if the member stops or loses the record's partition.
func (m *member) put(ctx context.Context, r *arus.Record) error {
	if m.exec.Given() == nil {
		return m.out.put(ctx, r)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.stopping, cancel)()
	return m.out.put(ctx, r)
}

// wasLastAttempt reports whether failing r dead-letters it. If the broker
// cannot say, the record does not count toward --max.
func (m *member) wasLastAttempt(ctx context.Context, r *arus.Record) bool {
	described, _ := m.admin.DescribeGroup(ctx, m.group.Get())
	limit := described.GetSummary().GetGroup().GetConfig().GetMaxAttempts()
	return limit > 0 && r.Attempt >= int(limit)
}

func (m *member) stalled(tp arus.TopicPartition, err error) {
	if e, ok := errors.AsType[*arus.Error](err); !ok || !e.Retryable {
		m.stalls.Store(tp, err)
	}
}

// awaitEnd returns when nothing is left to process. Only the group knows that:
// a record may be waiting for a retry, or a partition for a member that died.
func (m *member) awaitEnd(ctx context.Context) error {
	var said string
	seen, idleSince := int64(0), time.Now()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(max(time.Since(idleSince)/2, firstPoll), slowestPoll)):
		}
		if now := m.activity.Load(); now != seen || now%2 == 1 {
			seen, idleSince = now, time.Now()
			continue
		}
		group, err := m.admin.DescribeGroup(ctx, m.group.Get())
		if err != nil {
			return err
		}
		idle := time.Since(idleSince)
		behind, unreadable := m.remaining(group, idle)
		if len(behind) == 0 {
			return unreadable
		}
		if why := reasonToWait(group, behind); why != "" && why != said && idle > slowestPoll/2 {
			m.console.Say("%s", why)
			said = why
		}
	}
}

// remaining returns this run's partitions that have something left, and an
// error if there is one that cannot be read.
func (m *member) remaining(group *arusv1.DescribeGroupResponse, idle time.Duration) (behind []*arusv1.GroupPartitionStatus, unreadable error) {
	for _, p := range group.GetPartitions() {
		if m.topic != "" && p.GetTopic() != m.topic && p.GetTopic() != names.RetryTopic(m.group.Get()) {
			continue
		}
		stall, stalled := m.stalls.Load(arus.TopicPartition{Topic: p.GetTopic(), Partition: p.GetPartition()})
		switch failure := p.GetError(); {
		case failure != nil && (!failure.GetRetryable() || idle > outageLimit):
			unreadable = errors.New(failure.GetMessage())
		case failure == nil && p.GetCommittedOffset() >= p.GetEndOffset(): // Unlike lag, this waits for a gap to be told.
		case stalled:
			unreadable = stall.(error)
		default:
			behind = append(behind, p)
		}
	}
	return behind, unreadable
}

// reasonToWait explains why an idle member is not done, if there is more to it than a moment's delay.
func reasonToWait(group *arusv1.DescribeGroupResponse, behind []*arusv1.GroupPartitionStatus) string {
	for _, p := range behind {
		where := fmt.Sprintf("%s partition %d", p.GetTopic(), p.GetPartition())
		owner := slices.IndexFunc(group.GetMembers(), func(m *arusv1.MemberStatus) bool { return m.GetId() == p.GetOwner() })
		switch {
		case p.GetError() != nil:
			return fmt.Sprintf("Waiting for %s: %s", where, p.GetError().GetMessage())
		case owner >= 0 && !group.GetMembers()[owner].GetConnected():
			return fmt.Sprintf("Waiting for the session timeout of member %s, which is disconnected and holds %s.", p.GetOwner(), where)
		case p.GetFailures() > 0:
			return fmt.Sprintf("Waiting to retry offset %d of %s.", p.GetCommittedOffset(), where)
		}
	}
	if len(group.GetMembers()) > 1 {
		return "Waiting for the group's other members to finish their partitions."
	}
	return ""
}
