package coordinator

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

const (
	shownKeyBytes = 256
	maxBlockers   = 1_000 // the most blockers in one reply, to keep the reply small
)

// DescribeGroup implements the call of that name.
func (c *Coordinator) DescribeGroup(ctx context.Context, req *arusv1.DescribeGroupRequest) (*arusv1.DescribeGroupResponse, error) {
	_, view, err := c.view(req.GetName())
	if err != nil {
		return nil, err
	}
	keepBlockers(view, maxBlockers)
	backlog, err := c.lag.findUnread(ctx, view)
	if err != nil {
		return nil, err
	}
	if _, err := c.lag.measureLag(ctx, backlog, countedBytes); err != nil {
		return nil, err
	}
	setMemberLags(view)
	reply := &arusv1.DescribeGroupResponse{Summary: summarize(view), Members: view.Members}
	for _, p := range view.Partitions {
		p.TopicId = p.TopicID
		reply.Partitions = append(reply.Partitions, p.GroupPartitionStatus)
	}
	return reply, nil
}

// setMemberLags gives each member the lag of the partitions that it owns or, in a queue, the count of the records that it holds.
func setMemberLags(view consumergroup.View) {
	members := map[string]*arusv1.MemberStatus{}
	for _, m := range view.Members {
		m.Lag = new(int64(m.InFlight))
		members[m.Id] = m
	}
	for _, p := range view.Partitions {
		switch owner := members[p.Owner]; {
		case owner == nil:
		case p.Error != nil:
			owner.UnreadablePartitions++
		default:
			*owner.Lag += p.Lag
			owner.LagAtMost = owner.LagAtMost || p.LagAtMost
		}
	}
}

// keepBlockers keeps the blockers of up to most partitions in a view, and removes the rest. A blocker is a queue's
// record that has failed, or that holds up later records of its key.
func keepBlockers(view consumergroup.View, most int) {
	kept := 0
	for _, p := range view.Partitions {
		switch {
		case p.Blocker == nil:
		case kept < most:
			kept++
		default:
			p.Blocker = nil
		}
	}
}

func summarize(view consumergroup.View) *arusv1.GroupSummary {
	s := &arusv1.GroupSummary{Group: view.Group, Members: int32(len(view.Members)), DeadLetters: view.DeadLetterCount}
	if view.Group.GetMode() == arusv1.GroupMode_GROUP_MODE_QUEUE {
		s.Backlog = new(arusv1.Backlog)
	}
	var oldest time.Duration
	for _, p := range view.Partitions {
		s.Lag, s.LagAtMost, oldest = s.Lag+p.Lag, s.LagAtMost || p.LagAtMost, max(oldest, p.LagTime.AsDuration())
		if p.Error != nil {
			s.UnreadablePartitions++
		}
		if p.WaitsAtCut() {
			s.PartitionsWaitingAtCut++
		}
		if b := p.Backlog; b != nil {
			s.Backlog.Ready += b.Ready
			s.Backlog.InFlight += b.InFlight
			s.Backlog.Waiting += b.Waiting
			s.Backlog.Blocked += b.Blocked
		}
	}
	s.LagTime = durationpb.New(oldest)
	return s
}
