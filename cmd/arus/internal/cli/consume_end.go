package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/names"
)

const (
	// An idle member first checks whether it is done after firstPoll, and then less and less often.
	firstPoll, slowestPoll = 10 * time.Millisecond, 500 * time.Millisecond
	// outageLimit is how long a partition may be unreadable because of a transient error.
	outageLimit = 30 * time.Second
)

func (m *member) stalled(tp arus.TopicPartition, err error) {
	if e, ok := errors.AsType[*arus.Error](err); !ok || !e.Retryable {
		m.stalls.Store(tp, err)
	}
}

// awaitEnd returns when nothing is left to process. It polls the group's state, because an idle member cannot tell by
// itself: a record might be waiting for a retry, or be held by a member that died.
func (m *member) awaitEnd(ctx context.Context) error {
	var said string
	seen, began, idleSince := int64(0), time.Now(), time.Now()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(max(time.Since(idleSince)/2, firstPoll), slowestPoll)):
		}
		if now := m.begun.Load(); now != seen || now != m.ended.Load() {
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
			held := stillHeld(m.held, group)
			if len(held) > 0 && time.Since(began) < transactionWait {
				continue
			}
			m.sayHeldBack(held)
			return unreadable
		}
		if why := reasonToWait(group, behind); why != "" && why != said && idle > slowestPoll/2 {
			m.console.Say("%s", why)
			said = why
		}
	}
}

// remaining returns the partitions, among those that this command consumes, that still have records to process. It also
// returns an error if one of them cannot be read. idle is how long the member has had nothing to do.
func (m *member) remaining(group *arusv1.DescribeGroupResponse, idle time.Duration) (behind []*arusv1.GroupPartitionStatus, unreadable error) {
	for _, p := range group.GetPartitions() {
		if m.topic != "" && p.GetTopic() != m.topic && p.GetTopic() != names.RetryTopic(m.group.Get()) {
			continue
		}
		stall, stalled := m.stalls.Load(arus.TopicPartition{Topic: p.GetTopic(), Partition: p.GetPartition()})
		switch failure := p.GetError(); {
		case failure != nil && (!failure.GetRetryable() || idle > outageLimit):
			unreadable = errors.New(failure.GetMessage())
		case failure == nil && p.GetCommittedOffset() >= p.GetEndOffset(): // Done. Lag is not used here, since it can be 0 before a gap has been reported.
		case stalled:
			unreadable = stall.(error)
		default:
			behind = append(behind, p)
		}
	}
	return behind, unreadable
}

// reasonToWait returns a sentence that says why an idle member is not done, or "" if the cause is only a brief delay.
func reasonToWait(group *arusv1.DescribeGroupResponse, behind []*arusv1.GroupPartitionStatus) string {
	waitReason, others := streamWaitReason, "partitions"
	if isQueue(group.GetSummary().GetGroup()) {
		waitReason, others = queueWaitReason, "records"
	}
	for _, p := range behind {
		if p.GetError() != nil {
			return fmt.Sprintf("Waiting for %s: %s", partitionName(p), p.GetError().GetMessage())
		}
		if why := waitReason(p, group.GetMembers()); why != "" {
			return why
		}
	}
	if len(group.GetMembers()) > 1 {
		return "Waiting for the group's other members to finish their " + others + "."
	}
	return ""
}

func streamWaitReason(p *arusv1.GroupPartitionStatus, members []*arusv1.MemberStatus) string {
	switch {
	case slices.ContainsFunc(members, func(m *arusv1.MemberStatus) bool { return m.GetId() == p.GetOwner() && !m.GetConnected() }):
		return fmt.Sprintf("Waiting for the session timeout of member %s, which is disconnected and holds %s.", p.GetOwner(), partitionName(p))
	case p.GetFailures() > 0:
		return fmt.Sprintf("Waiting to retry offset %d of %s.", p.GetCommittedOffset(), partitionName(p))
	}
	return ""
}

func queueWaitReason(p *arusv1.GroupPartitionStatus, members []*arusv1.MemberStatus) string {
	backlog, blocker := p.GetBacklog(), p.GetBlocker()
	for _, m := range members {
		switch {
		case m.GetConnected():
		case m.GetInFlight() > 0 && backlog.GetInFlight() > 0:
			return fmt.Sprintf("Waiting for the session timeout of member %s, which is disconnected and holds %s.", m.GetId(), ui.Count(m.GetInFlight(), "record"))
		case backlog.GetReady() > 0: // After a restart, the broker does not know which records this member holds.
			return fmt.Sprintf("Waiting for the session timeout of member %s, which is disconnected and may hold records.", m.GetId())
		}
	}
	switch {
	case backlog.GetWaiting() == 1 && blocker.GetRetryIn() != nil:
		return fmt.Sprintf("Waiting to retry offset %d of %s.", blocker.GetOffset(), partitionName(p))
	case backlog.GetWaiting() > 0:
		return fmt.Sprintf("Waiting to retry %s of %s.", ui.Count(backlog.GetWaiting(), "record"), partitionName(p))
	}
	return ""
}
