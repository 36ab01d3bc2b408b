package coordinate

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/cluster"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/filter"
	"github.com/arusmq/arus/internal/stored"
)

const (
	groupsPerPage = 200
	// countedBytes is how much of its lag is filtered to describe a group. The rest counts whole.
	countedBytes  = 8 << 20
	shownKeyBytes = 256
	maxBlockers   = 1_000 // that one reply describes, which keeps it small
)

// DescribeGroup implements the call of that name.
func (c *Coordinator) DescribeGroup(ctx context.Context, req *arusv1.DescribeGroupRequest) (*arusv1.DescribeGroupResponse, error) {
	_, view, err := c.view(req.GetName())
	if err != nil {
		return nil, err
	}
	blockers := 0
	for _, p := range view.Partitions {
		if p.Blocker != nil {
			if blockers++; blockers > maxBlockers {
				p.Blocker = nil
			}
		}
	}
	err = cluster.ForEach(ctx, len(view.Partitions), func(ctx context.Context, i int) error {
		p := view.Partitions[i]
		p.Error = errs.ToProto(c.measure(ctx, p, countedBytes/len(view.Partitions)))
		return context.Cause(ctx)
	})
	if err != nil {
		return nil, err
	}
	reply := &arusv1.DescribeGroupResponse{Summary: summarize(view), Members: view.Members}
	for _, p := range view.Partitions {
		reply.Partitions = append(reply.Partitions, p.GroupPartitionStatus)
	}
	return reply, nil
}

func summarize(view consumergroup.View) *arusv1.GroupSummary {
	s := &arusv1.GroupSummary{Group: view.Group, Members: int32(len(view.Members)), DeadLetters: view.DeadLetterCount}
	if view.Group.GetMode() == arusv1.GroupMode_GROUP_MODE_QUEUE {
		s.Backlog = new(arusv1.Backlog)
	}
	var oldest time.Duration
	for _, p := range view.Partitions {
		s.Lag, s.LagAtMost, oldest = s.Lag+p.Lag, s.LagAtMost || p.LagAtMost, max(oldest, p.LagTime.AsDuration())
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

// measure fills in what only the partition's log knows.
func (c *Coordinator) measure(ctx context.Context, status consumergroup.PartitionView, budget int) error {
	p, err := c.node.Partition(ctx, status.TopicID, status.Partition)
	if err != nil {
		return err
	}
	bounds, err := p.Bounds(ctx)
	if err != nil {
		return err
	}
	status.EndOffset, status.LagTime = bounds.End, durationpb.New(0)
	unseen, oldest, err := c.countChosen(ctx, status, &stored.Range{Start: max(status.Unseen, bounds.Start), End: bounds.End}, budget)
	if status.Lag > 0 {
		oldest = status.CommittedOffset
	}
	if status.Lag += unseen; status.Backlog != nil {
		status.Backlog.Ready += unseen
	}
	if err != nil || status.Lag == 0 {
		return err
	}
	appended, err := p.TimeAt(ctx, oldest)
	if !appended.IsZero() {
		status.LagTime = durationpb.New(max(0, time.Since(appended).Truncate(time.Millisecond)))
	}
	return errors.Join(err, c.nameBlocker(ctx, status))
}

// countChosen returns how many records of a range the group's bindings choose, and the offset of the first.
func (c *Coordinator) countChosen(ctx context.Context, status consumergroup.PartitionView, r *stored.Range, budget int) (count, first int64, err error) {
	chooser, err := filter.NewAny(status.Filters)
	if chooser == nil || r.Start >= r.End {
		return max(0, r.End-r.Start), r.Start, err
	}
	first = r.End
	for item, err := range c.records(ctx, status.TopicID, status.Partition, []*stored.Range{r}) {
		if err != nil {
			return 0, 0, err
		}
		if budget <= 0 {
			status.LagAtMost = true
			return count + r.End - item.Offset, min(first, item.Offset), nil
		}
		if budget -= 1 + len(item.Encoded); chooser.Chooses(item.Encoded) {
			count, first = count+1, min(first, item.Offset)
		}
	}
	return count, first, nil
}

// nameBlocker adds the key, of which the group has only a hash.
func (c *Coordinator) nameBlocker(ctx context.Context, status consumergroup.PartitionView) error {
	b := status.Blocker
	if b == nil {
		return nil
	}
	for item, err := range c.records(ctx, status.TopicID, status.Partition, []*stored.Range{{Start: b.Offset, End: b.Offset + 1}}) {
		if err != nil {
			return err
		}
		key := item.Key()
		b.Key = bytes.Clone(key[:min(len(key), shownKeyBytes)])
	}
	return nil
}

// ListGroups implements the call of that name.
func (c *Coordinator) ListGroups(ctx context.Context, req *arusv1.ListGroupsRequest) (*arusv1.ListGroupsResponse, error) {
	r, err := c.current()
	if err != nil {
		return nil, err
	}
	var all []string
	if err := c.read(r, func(m *consumergroup.Machine) error { all = m.Names(); return nil }); err != nil {
		return nil, err
	}
	first, _ := slices.BinarySearch(all, req.GetPageToken())
	page, size := new(arusv1.ListGroupsResponse), 0
	for _, name := range all[first:] {
		if len(page.Groups) == groupsPerPage || size > pageBytes {
			page.NextPageToken = name
			break
		}
		described, err := c.DescribeGroup(ctx, &arusv1.DescribeGroupRequest{Name: name})
		if errors.Is(err, errs.GroupNotFound) {
			continue
		}
		if err != nil {
			return nil, err
		}
		page.Groups, size = append(page.Groups, described.GetSummary()), size+proto.Size(described.GetSummary())
	}
	return page, nil
}
