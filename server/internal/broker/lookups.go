package broker

import (
	"context"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/server/internal/auth"
)

// TopicOffsets looks up offsets in one topic's partitions, for one caller. Each answer comes from the partition's leader,
// and takes in every record that was acknowledged before the call. It is safe for concurrent use.
type TopicOffsets struct {
	node   *cluster.Node
	caller *auth.Caller
	topic  *arusv1.Topic
}

// OpenOffsets returns the offsets of a topic that the caller has any grant on. They need no closing. The cluster must be
// at feature level 2.
func (b *Broker) OpenOffsets(ctx context.Context, topic string) (*TopicOffsets, error) {
	caller := auth.CallerOf(ctx)
	if err := caller.OnTopic(auth.Any, topic); err != nil {
		return nil, err
	}
	found, err := b.node.Topic(ctx, topic, "")
	if err != nil {
		return nil, err
	}
	return &TopicOffsets{node: b.node, caller: caller, topic: found}, nil
}

func (o *TopicOffsets) partition(ctx context.Context, index int32) (*cluster.Partition, error) {
	if err := cluster.CheckPartition(o.topic, index); err != nil {
		return nil, err
	}
	return o.node.Partition(ctx, o.topic.GetId(), index)
}

// Earliest returns a partition's oldest offset.
func (o *TopicOffsets) Earliest(ctx context.Context, index int32) (cluster.Found, error) {
	p, err := o.partition(ctx, index)
	if err != nil {
		return cluster.Found{}, err
	}
	return p.Earliest(ctx)
}

// Latest returns the offset that a read of a partition stops at.
func (o *TopicOffsets) Latest(ctx context.Context, index int32, isolation cluster.Isolation) (cluster.Found, error) {
	p, err := o.partition(ctx, index)
	if err != nil {
		return cluster.Found{}, err
	}
	return p.Latest(ctx, isolation)
}

// EndOfTerm returns the offset after a partition's last record of a Raft term, or -1 for a term that it has not reached.
func (o *TopicOffsets) EndOfTerm(ctx context.Context, index int32, term uint64) (cluster.Found, error) {
	p, err := o.partition(ctx, index)
	if err != nil {
		return cluster.Found{}, err
	}
	return p.EndOfTerm(ctx, term)
}

// FirstAtTime returns a partition's first record whose time is at or after timeMs, or the offset -1. A record's time is
// its producer's, or else that of its append. A caller with a forced filter finds only the records that it may read.
func (o *TopicOffsets) FirstAtTime(ctx context.Context, index int32, timeMs int64) (cluster.Found, error) {
	p, err := o.partitionToSearch(ctx, index)
	if err != nil {
		return cluster.Found{}, err
	}
	return p.FirstAtTime(ctx, timeMs, o.caller.ForcedFilters(o.topic.GetName()))
}

// MaxTime is FirstAtTime for the highest time that any record has.
func (o *TopicOffsets) MaxTime(ctx context.Context, index int32) (cluster.Found, error) {
	p, err := o.partitionToSearch(ctx, index)
	if err != nil {
		return cluster.Found{}, err
	}
	return p.MaxTime(ctx, o.caller.ForcedFilters(o.topic.GetName()))
}

// partitionToSearch refuses a caller who may only produce, because a search reads other producers' records.
func (o *TopicOffsets) partitionToSearch(ctx context.Context, index int32) (*cluster.Partition, error) {
	if err := o.caller.OnTopic(auth.Consume|auth.Admin|auth.Monitor, o.topic.GetName()); err != nil {
		return nil, err
	}
	return o.partition(ctx, index)
}
