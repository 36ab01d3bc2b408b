package coordinate

import (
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
	"github.com/arusmq/arus/internal/names"
)

const groupsPerPage = 200

func (c *Coordinator) view(group string) (r *reign, view consumergroup.View, err error) {
	if r, err = c.current(); err == nil {
		err = c.read(r, func(m *consumergroup.Machine) (err error) {
			view, err = m.View(group)
			return err
		})
	}
	return r, view, err
}

// change resolves bindings, runs the command made with them, and returns the group as it then is.
func (c *Coordinator) change(
	ctx context.Context, group string, bind []*arusv1.Binding, command func([]consumergroup.Binding) consumergroup.Command,
) (*arusv1.Group, error) {
	r, err := c.current()
	if err != nil {
		return nil, err
	}
	bindings, err := c.resolve(ctx, r, group, bind)
	if err != nil {
		return nil, err
	}
	if err := c.run(r, command(bindings)); err != nil {
		return nil, err
	}
	_, view, err := c.view(group)
	if errs.Retryable(err) {
		return nil, errs.OutcomeUnknown.New("the change was made, but the group could not be read back: %v", err)
	}
	return view.Group, err
}

// CreateGroup implements the call of that name.
func (c *Coordinator) CreateGroup(ctx context.Context, req *arusv1.CreateGroupRequest) (*arusv1.CreateGroupResponse, error) {
	group, err := c.change(ctx, req.GetName(), req.GetBindings(), func(bindings []consumergroup.Binding) consumergroup.Command {
		return consumergroup.Create{
			Group: req.GetName(), Mode: req.GetMode(), Config: req.GetConfig(), Bindings: bindings, ProducerID: newProducerID(),
		}
	})
	return &arusv1.CreateGroupResponse{Group: group}, err
}

// UpdateGroup implements the call of that name.
func (c *Coordinator) UpdateGroup(ctx context.Context, req *arusv1.UpdateGroupRequest) (*arusv1.UpdateGroupResponse, error) {
	group, err := c.change(ctx, req.GetName(), req.GetBind(), func(bindings []consumergroup.Binding) consumergroup.Command {
		update := consumergroup.Update{Group: req.GetName(), Config: req.GetConfig(), Bind: bindings}
		for _, b := range req.GetUnbind() {
			update.Unbind = append(update.Unbind, b.GetTopic())
		}
		return update
	})
	return &arusv1.UpdateGroupResponse{Group: group}, err
}

// DeleteGroup implements the call of that name.
func (c *Coordinator) DeleteGroup(ctx context.Context, req *arusv1.DeleteGroupRequest) (*arusv1.DeleteGroupResponse, error) {
	r, err := c.current()
	if err != nil {
		return nil, err
	}
	if err := c.run(r, consumergroup.Delete{Group: req.GetName()}); err != nil {
		return nil, err
	}
	return new(arusv1.DeleteGroupResponse), c.awaitIntents(ctx, r, req.GetName())
}

// SeekGroup implements the call of that name.
func (c *Coordinator) SeekGroup(ctx context.Context, req *arusv1.SeekGroupRequest) (*arusv1.SeekGroupResponse, error) {
	if req.GetTo().GetAt() == nil {
		return nil, errs.InvalidRequest.New("a seek needs a position to go to")
	}
	r, view, err := c.view(req.GetName())
	if err != nil {
		return nil, err
	}
	seek, reply := consumergroup.Seek{Group: req.GetName()}, new(arusv1.SeekGroupResponse)
	moving := slices.DeleteFunc(view.Partitions, func(p consumergroup.PartitionView) bool {
		return names.IsRetryTopic(p.Topic) || req.GetTopic() != "" && req.GetTopic() != p.Topic ||
			req.Partition != nil && req.GetPartition() != p.Partition
	})
	seek.Targets, reply.Moves = make([]consumergroup.Target, len(moving)), make([]*arusv1.Move, len(moving))
	err = cluster.ForEach(ctx, len(moving), func(ctx context.Context, i int) error {
		p := moving[i]
		offset, _, err := c.node.Seek(ctx, &arusv1.Topic{Name: p.Topic, Id: p.TopicID}, p.Partition, req.GetTo())
		seek.Targets[i] = consumergroup.Target{TopicID: p.TopicID, Partition: p.Partition, Offset: offset}
		reply.Moves[i] = &arusv1.Move{Topic: p.Topic, Partition: p.Partition, FromOffset: p.CommittedOffset, ToOffset: offset}
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(seek.Targets) == 0 {
		return nil, errs.PartitionNotFound.New("group %q reads no such topic or partition; `arus group describe` shows those that it does", req.GetName())
	}
	if req.GetDryRun() {
		return reply, nil
	}
	return reply, c.run(r, seek)
}

// DescribeGroup implements the call of that name.
func (c *Coordinator) DescribeGroup(ctx context.Context, req *arusv1.DescribeGroupRequest) (*arusv1.DescribeGroupResponse, error) {
	_, view, err := c.view(req.GetName())
	if err != nil {
		return nil, err
	}
	summary := &arusv1.GroupSummary{Group: view.Group, Members: int32(len(view.Members)), DeadLetters: view.DeadLetterCount}
	reply := &arusv1.DescribeGroupResponse{Summary: summary, Members: view.Members}
	err = cluster.ForEach(ctx, len(view.Partitions), func(ctx context.Context, i int) error {
		view.Partitions[i].Error = errs.ToProto(c.measureLag(ctx, view.Partitions[i]))
		return context.Cause(ctx)
	})
	if err != nil {
		return nil, err
	}
	var oldest time.Duration
	for _, p := range view.Partitions {
		summary.Lag, oldest = summary.Lag+p.Lag, max(oldest, p.LagTime.AsDuration())
		reply.Partitions = append(reply.Partitions, p.GroupPartitionStatus)
	}
	summary.LagTime = durationpb.New(oldest)
	return reply, nil
}

// measureLag fills in what only the partition's log knows.
func (c *Coordinator) measureLag(ctx context.Context, status consumergroup.PartitionView) error {
	p, err := c.node.Partition(ctx, status.TopicID, status.Partition)
	if err != nil {
		return err
	}
	bounds, err := p.Bounds(ctx)
	if err != nil {
		return err
	}
	status.EndOffset, status.LagTime = bounds.End, durationpb.New(0)
	if status.Lag = max(0, bounds.End-max(status.CommittedOffset, bounds.Start)); status.Lag == 0 {
		return nil
	}
	appended, err := p.TimeAt(ctx, status.CommittedOffset)
	if !appended.IsZero() {
		status.LagTime = durationpb.New(max(0, time.Since(appended).Truncate(time.Millisecond)))
	}
	return err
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
