package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/arusmq/arus/cluster/internal/catalog"
	"github.com/arusmq/arus/cluster/internal/replicamanager"
	"github.com/arusmq/arus/cluster/internal/route"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/replica"
)

// These are aliases of the types in the internal route package.
type (
	// A Partition appends to and reads from one partition, wherever its replicas are.
	Partition = route.Partition
	// Write is a validated batch on its way to a partition.
	Write = route.Write
	// Stored is where a batch's records are.
	Stored = route.Stored
	// Bounds are a partition's start and end offsets: the range that can be read.
	Bounds = route.Bounds
	// Found is an offset that a lookup gave.
	Found = route.Found
	// An Isolation says which records of transactions a read gives.
	Isolation = replica.Isolation
)

// The isolations.
const (
	ReadCommitted   = replica.ReadCommitted
	ReadUncommitted = replica.ReadUncommitted
)

// A partitionService finds partitions by topic id and index, and offsets in them.
type partitionService struct {
	router      *route.Router
	catalog     *catalog.Catalog
	catalogSync *catalogSync
	replicas    *replicamanager.Manager
}

// Partition returns a partition of the topic with this id.
func (s *partitionService) Partition(ctx context.Context, topicID string, index int32) (*Partition, error) {
	log := stored.Log(topicID, index)
	if p := s.router.Partition(log); p != nil {
		return p, nil
	}
	// The topic may be newer than the local catalog.
	if !s.catalog.Deleted(topicID) {
		if err := s.catalogSync.Sync(ctx); err != nil {
			return nil, err
		}
	}
	if p := s.router.Partition(log); p != nil {
		return p, nil
	}
	if topic := s.catalog.ByID(topicID); topic != nil {
		return nil, noPartition(topic, index)
	}
	return nil, errs.TopicNotFound.New("the topic was deleted")
}

// Leader returns the node id of the broker that likely leads a partition, or 0. It makes no network call.
func (s *partitionService) Leader(topicID string, index int32) uint64 {
	return s.router.Leader(stored.Log(topicID, index))
}

// EndHere returns the stable offset of this broker's replica of a partition, if it has one. It does not
// unquiesce the partition.
func (s *partitionService) EndHere(topicID string, index int32) (int64, bool) {
	r, err := s.replicas.Replica(stored.Log(topicID, index))
	if err != nil {
		return 0, false
	}
	return r.Committed().End, true
}

// ForEach calls do for each i from 0 to count-1. The calls run concurrently, since each may wait for a leader on
// another broker. It returns the first error, which cancels the other calls' context.
func ForEach(ctx context.Context, count int, do func(ctx context.Context, i int) error) error {
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(64)
	for i := range count {
		calls.Go(func() error { return do(ctx, i) })
	}
	return calls.Wait()
}

// CheckPartition fails unless topic has this partition.
func CheckPartition(topic *arusv1.Topic, index int32) error {
	if index < 0 || index >= topic.GetConfig().GetPartitions() {
		return noPartition(topic, index)
	}
	return nil
}

func noPartition(topic *arusv1.Topic, index int32) error {
	return errs.PartitionNotFound.New("topic %q has partitions 0 to %d, not %d",
		topic.GetName(), topic.GetConfig().GetPartitions()-1, index)
}

// resolve returns the offset that a position stands for now, and the partition's bounds. A plain offset is returned
// unchecked; see CheckOffset.
func resolve(ctx context.Context, p *Partition, at *arusv1.Position) (int64, Bounds, error) {
	if t := at.GetTime(); t != nil {
		if err := t.CheckValid(); err != nil {
			return 0, Bounds{}, errs.InvalidRequest.New("the position's time is not valid: %v", err)
		}
		offset, err := p.OffsetAt(ctx, t.AsTime())
		if err != nil {
			return 0, Bounds{}, err
		}
		bounds, err := p.Bounds(ctx)
		return max(offset, bounds.Start), bounds, err
	}
	bounds, err := p.Bounds(ctx)
	if offset, ok := at.GetAt().(*arusv1.Position_Offset); ok {
		return offset.Offset, bounds, err
	}
	switch at.GetEdge() {
	case arusv1.Edge_EDGE_UNSPECIFIED, arusv1.Edge_EDGE_EARLIEST:
		return bounds.Start, bounds, err
	case arusv1.Edge_EDGE_LATEST:
		return bounds.End, bounds, err
	}
	return 0, bounds, errs.InvalidRequest.New("the position's edge %d is unknown; use earliest or latest", at.GetEdge())
}

// CheckOffset fails unless offset is within the bounds b. The end offset counts as within them, and so do
// the offsets that an open transaction holds back.
func CheckOffset(topic string, index int32, offset int64, b Bounds) error {
	if offset < b.Start || offset > b.LogEnd() {
		return errs.OffsetOutOfRange.New("offset %d is not in partition %d of topic %q, which runs from %d to its end at %d",
			offset, index, topic, b.Start, b.LogEnd())
	}
	return nil
}

// FirstKept returns the first offset at or after from that still has a record, or else the end. run and bounds are the
// results of a Read at from.
func FirstKept(run []byte, from int64, bounds Bounds) int64 {
	switch {
	case from < bounds.Start:
		return bounds.Start
	case len(run) == 0:
		return max(from, bounds.End)
	}
	return max(from, batch.Frame(run).Header().BaseOffset)
}

// Seek returns the offset of a position in a partition. It also returns the partition's bounds, and fails if the offset
// is outside them.
func (s *partitionService) Seek(ctx context.Context, topic *arusv1.Topic, index int32, at *arusv1.Position) (int64, Bounds, error) {
	p, err := s.Partition(ctx, topic.GetId(), index)
	if err != nil {
		return 0, Bounds{}, err
	}
	offset, bounds, err := resolve(ctx, p, at)
	if err != nil {
		return 0, bounds, err
	}
	return offset, bounds, CheckOffset(topic.GetName(), index, offset, bounds)
}

// Ends returns the offset after each partition's last record, by log. Partitions with no leader are left out.
func (s *partitionService) Ends(ctx context.Context) (map[string]int64, error) {
	if err := s.catalogSync.Sync(ctx); err != nil {
		return nil, err
	}
	logs := slices.DeleteFunc(slices.Collect(maps.Keys(s.catalog.View().Placements)), stored.IsKVStore)
	ends := map[string]int64{}
	var mu sync.Mutex
	return ends, ForEach(ctx, len(logs), func(ctx context.Context, i int) error {
		if p := s.router.Partition(logs[i]); p != nil {
			if bounds, err := p.Bounds(ctx); err == nil {
				mu.Lock()
				defer mu.Unlock()
				ends[logs[i]] = bounds.LogEnd()
			}
		}
		return ctx.Err()
	})
}
