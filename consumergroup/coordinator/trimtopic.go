package coordinator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// TrimTopic implements the call of that name. It commits floors first, and then trims the partitions. So if it stops
// in between, the trim loop of this coordinator or the next finishes the work.
func (c *Coordinator) TrimTopic(ctx context.Context, req *arusv1.TrimTopicRequest) (*arusv1.TrimTopicResponse, error) {
	lead, err := c.current() // A recovery ends the leadership, so offsets that are resolved after this cannot outlive one.
	if err != nil {
		return nil, err
	}
	topic, err := c.node.Topic(ctx, req.GetName(), req.GetTopicId())
	if err != nil {
		return nil, err
	}
	targets, err := trimTargets(topic, req)
	if err != nil {
		return nil, err
	}
	reply := &arusv1.TrimTopicResponse{TopicId: topic.GetId(), MayHaveHoles: topic.GetMayHaveHoles()}
	reply.Trims, err = resolveTrims(ctx, c.node, topic, targets)
	if err != nil {
		return nil, err
	}
	command := consumergroup.TrimTopic{Topic: topic.GetName()}
	for _, t := range reply.Trims {
		if t.ToOffset > t.FromOffset {
			command.Trims = append(command.Trims, consumergroup.Trim{TopicID: topic.GetId(), Partition: t.Partition, Offset: t.ToOffset})
		}
	}
	switch {
	case len(command.Trims) == 0:
	case req.GetDryRun():
		reply.Unprocessed, err = c.countUnprocessed(ctx, lead, command, reply.Trims)
	default:
		err = c.trim(ctx, lead, command)
	}
	return reply, err
}

// A trimTarget is a partition, and the position of the first record that it is to keep.
type trimTarget struct {
	partition int32
	before    *arusv1.Position
}

func trimTargets(topic *arusv1.Topic, req *arusv1.TrimTopicRequest) (targets []trimTarget, err error) {
	previewed := len(req.GetTrims()) > 0
	switch {
	case previewed && (req.Before != nil || req.Partition != nil):
		return nil, errs.InvalidRequest.New("a trim takes either the trims of a preview, or a position with its partition")
	case previewed && req.GetTopicId() == "":
		return nil, errs.InvalidRequest.New("the trims of a preview need its topic id")
	case previewed:
		return previewedTargets(topic, req.GetTrims())
	case req.GetBefore().GetAt() == nil:
		return nil, errs.InvalidRequest.New("a trim needs the position of the first record to keep")
	case req.Partition != nil:
		return []trimTarget{{req.GetPartition(), req.GetBefore()}}, nil
	}
	for i := range topic.GetConfig().GetPartitions() {
		targets = append(targets, trimTarget{i, req.GetBefore()})
	}
	return targets, nil
}

func previewedTargets(topic *arusv1.Topic, trims []*arusv1.PartitionTrim) (targets []trimTarget, err error) {
	seen := map[int32]bool{}
	for _, t := range trims {
		if err := cluster.CheckPartition(topic, t.GetPartition()); err != nil {
			return nil, err
		}
		if seen[t.GetPartition()] {
			return nil, errs.InvalidRequest.New("partition %d has two trims", t.GetPartition())
		}
		seen[t.GetPartition()] = true
		targets = append(targets, trimTarget{t.GetPartition(), &arusv1.Position{At: &arusv1.Position_Offset{Offset: t.GetToOffset()}}})
	}
	return targets, nil
}

// resolveTrims returns the offsets that each target deletes now.
func resolveTrims(ctx context.Context, node *cluster.Node, topic *arusv1.Topic, targets []trimTarget) ([]*arusv1.PartitionTrim, error) {
	trims := make([]*arusv1.PartitionTrim, len(targets))
	return trims, cluster.ForEach(ctx, len(targets), func(ctx context.Context, i int) error {
		t := targets[i]
		offset, bounds, err := node.Seek(ctx, topic, t.partition, t.before)
		if errors.Is(err, errs.OffsetOutOfRange) && offset >= 0 && offset < bounds.Start { // Those records are gone already.
			offset, err = bounds.Start, nil
		}
		if err == nil && offset > bounds.End {
			err = errs.OffsetOutOfRange.New("partition %d of topic %q has a transaction open from offset %d; "+
				"trim only the records before it, or wait for it to end", t.partition, topic.GetName(), bounds.End)
		}
		trims[i] = &arusv1.PartitionTrim{Partition: t.partition, FromOffset: bounds.Start, ToOffset: offset}
		return err
	})
}

func (c *Coordinator) trim(ctx context.Context, lead *leadership, command consumergroup.TrimTopic) error {
	if err := lead.run(command); err != nil {
		return err
	}
	err := cluster.ForEach(ctx, len(command.Trims), func(ctx context.Context, i int) error {
		t := command.Trims[i]
		p, err := c.node.Partition(ctx, t.TopicID, t.Partition)
		if err != nil {
			return err
		}
		return p.Trim(ctx, t.Offset)
	})
	if err != nil && !errors.Is(err, errs.TopicNotFound) {
		return errs.OutcomeUnknown.New("the trim was accepted, and finishes once every partition can be reached: %v", err)
	}
	return err
}

// countUnprocessed returns the groups that have yet to process some of the records that a trim deletes. All of them
// share one budget for filtering.
func (c *Coordinator) countUnprocessed(
	ctx context.Context, lead *leadership, command consumergroup.TrimTopic, trims []*arusv1.PartitionTrim,
) (counts []*arusv1.Unprocessed, err error) {
	var groups []string
	err = lead.read(func(m *consumergroup.Machine) error {
		groups = m.Readers(command.Topic)
		return nil
	})
	if err != nil {
		return nil, err
	}
	starts := map[int32]int64{}
	for _, t := range trims {
		starts[t.Partition] = t.FromOffset
	}
	budget := new(atomic.Int64)
	budget.Store(seekCountedBytes)
	for _, group := range groups {
		lead.mu.Lock() // It is taken for each group, so that commits go on in between.
		moves := lead.machine.Overtaken(group, command.Trims)
		lead.mu.Unlock()
		count := &arusv1.Unprocessed{Group: group}
		var mu sync.Mutex
		err := cluster.ForEach(ctx, len(moves), func(ctx context.Context, i int) error {
			counter := moveCounter{logs: c.logs, move: moves[i], budget: budget}
			effect := counter.count(ctx, cluster.Bounds{Start: starts[moves[i].Partition]})
			mu.Lock()
			defer mu.Unlock()
			count.Records += effect.GetSkipped()
			count.AtMost = count.AtMost || effect.GetSkippedAtMost()
			return ctx.Err()
		})
		if err != nil {
			return nil, err
		}
		if count.Records > 0 {
			counts = append(counts, count)
		}
	}
	slices.SortFunc(counts, func(a, b *arusv1.Unprocessed) int {
		return cmp.Or(cmp.Compare(b.Records, a.Records), cmp.Compare(a.Group, b.Group))
	})
	return counts, nil
}
