package coordinator

import (
	"context"
	"errors"
	"slices"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
)

// A seekTarget is where a seek is to take one partition.
type seekTarget struct {
	consumergroup.Target
	topic  string
	bounds cluster.Bounds
}

// A seekPlanner works out where a seek goes in each partition, and counts the records that it skips or repeats.
type seekPlanner struct {
	node *cluster.Node
	logs logReader
}

// SeekGroup implements the call of that name.
func (c *Coordinator) SeekGroup(ctx context.Context, req *arusv1.SeekGroupRequest) (*arusv1.SeekGroupResponse, error) {
	previewed := len(req.GetMoves()) > 0
	switch {
	case previewed && (req.To != nil || req.GetTopic() != "" || req.Partition != nil):
		return nil, errs.InvalidRequest.New("a seek takes either the moves of a preview, or a position with its topic and partition")
	case !previewed && req.GetTo().GetAt() == nil:
		return nil, errs.InvalidRequest.New("a seek needs a position to go to")
	}
	lead, view, err := c.view(req.GetName())
	if err != nil {
		return nil, err
	}
	findTargets := c.seeks.targetsOfPosition
	if previewed {
		findTargets = c.seeks.targetsOfPreview
	}
	targets, err := findTargets(ctx, view, req)
	if err != nil {
		return nil, err
	}
	moves, err := c.seek(lead, req, targets)
	if err != nil {
		return nil, err
	}

	reply := &arusv1.SeekGroupResponse{DeadLetters: view.DeadLetterCount}
	for i, m := range moves {
		reply.Moves = append(reply.Moves, &arusv1.Move{
			Topic: targets[i].topic, TopicId: m.TopicID, Partition: m.Partition, FromOffset: m.Committed, ToOffset: m.Offset, Forward: m.Forward,
		})
	}
	if req.GetDryRun() || req.GetCount() {
		for i, effect := range c.seeks.countEffects(ctx, moves, targets) {
			reply.Moves[i].Effect = effect
		}
		reply.Redriven = c.seeks.countRedriven(ctx, view)
	}
	return reply, nil
}

// seek moves the group, unless the request is a dry run, and returns a move for each target.
func (c *Coordinator) seek(lead *leadership, req *arusv1.SeekGroupRequest, targets []seekTarget) (moves []consumergroup.Move, err error) {
	seek := consumergroup.Seek{Group: req.GetName(), Exact: IsExact(req.GetTo()), Moves: &moves}
	for _, t := range targets {
		seek.Targets = append(seek.Targets, t.Target)
	}
	if !req.GetDryRun() {
		err = lead.run(seek)
		return moves, err
	}
	err = lead.read(func(m *consumergroup.Machine) (err error) {
		moves, err = m.Preview(seek)
		return err
	})
	return moves, err
}

// targetsOfPosition resolves the request's position in each partition that is to move.
func (s seekPlanner) targetsOfPosition(ctx context.Context, view consumergroup.View, req *arusv1.SeekGroupRequest) ([]seekTarget, error) {
	moving := slices.DeleteFunc(slices.Clone(view.Partitions), func(p consumergroup.PartitionView) bool {
		return names.IsRetryTopic(p.Topic) || req.GetTopic() != "" && req.GetTopic() != p.Topic ||
			req.Partition != nil && req.GetPartition() != p.Partition
	})
	if len(moving) == 0 {
		return nil, errNoSuchPartition(req.GetName())
	}
	targets := make([]seekTarget, len(moving))
	return targets, cluster.ForEach(ctx, len(moving), func(ctx context.Context, i int) error {
		p := moving[i]
		offset, bounds, err := s.node.Seek(ctx, &arusv1.Topic{Name: p.Topic, Id: p.TopicID}, p.Partition, req.GetTo())
		target := consumergroup.Target{TopicID: p.TopicID, Partition: p.Partition, Offset: offset, Forward: isForward(p, offset, bounds)}
		targets[i] = seekTarget{Target: target, topic: p.Topic, bounds: bounds}
		return err
	})
}

// isForward reports whether a seek only skips records, rather than replaying them. A seek to the committed offset or to
// the first record has nothing to skip, so unless that is also the log's end, the seek replays the later records that a
// queue has already settled.
func isForward(p consumergroup.PartitionView, offset int64, bounds cluster.Bounds) bool {
	if p.Unseen > bounds.End { // A repair has truncated the log, so the group must move back.
		return false
	}
	return offset == bounds.End || offset > max(p.CommittedOffset, bounds.Start)
}

// targetsOfPreview checks the moves of a dry run against the group and its topics as they are now.
func (s seekPlanner) targetsOfPreview(ctx context.Context, view consumergroup.View, req *arusv1.SeekGroupRequest) ([]seekTarget, error) {
	type topicPartition struct {
		topic     string
		partition int32
	}
	topicIDs := map[topicPartition]string{}
	for _, p := range view.Partitions {
		topicIDs[topicPartition{p.Topic, p.Partition}] = p.TopicID
	}
	moves := req.GetMoves()
	seen := map[topicPartition]bool{}
	for _, m := range moves {
		at := topicPartition{m.GetTopic(), m.GetPartition()}
		switch {
		case m.GetTopicId() == "" || m.GetToOffset() < 0:
			return nil, errs.InvalidRequest.New("each move needs a topic id and an offset of 0 or more; send the moves of a dry run as they are")
		case seen[at]:
			return nil, errs.InvalidRequest.New("partition %d of topic %q has two moves", at.partition, at.topic)
		case topicIDs[at] == "":
			return nil, errs.TopicNotFound.New("group %q no longer reads partition %d of topic %.249q, so nothing was moved; preview the seek again",
				req.GetName(), at.partition, at.topic)
		case topicIDs[at] != m.GetTopicId():
			return nil, errs.TopicNotFound.New("topic %q was deleted and made again since the preview, so nothing was moved; preview the seek again", at.topic)
		}
		seen[at] = true
	}
	targets := make([]seekTarget, len(moves))
	return targets, cluster.ForEach(ctx, len(moves), func(ctx context.Context, i int) error {
		m := moves[i]
		at := &arusv1.Position{At: &arusv1.Position_Offset{Offset: m.GetToOffset()}}
		_, bounds, err := s.node.Seek(ctx, &arusv1.Topic{Name: m.GetTopic(), Id: m.GetTopicId()}, m.GetPartition(), at)
		if errors.Is(err, errs.OffsetOutOfRange) && m.GetToOffset() < bounds.Start {
			// Retention has passed the previewed offset, so use the new start. Otherwise a seek to the earliest record
			// could never be confirmed while retention keeps removing records.
			err = nil
		}
		target := consumergroup.Target{TopicID: m.GetTopicId(), Partition: m.GetPartition(), Offset: max(m.GetToOffset(), bounds.Start), Forward: m.GetForward()}
		targets[i] = seekTarget{Target: target, topic: m.GetTopic(), bounds: bounds}
		return err
	})
}

func errNoSuchPartition(group string) error {
	return errs.PartitionNotFound.New("group %q reads no such topic or partition; `arus group describe` shows those that it does", group)
}
