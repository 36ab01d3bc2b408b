package cluster

import (
	"context"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/replication/cleaner"
)

const previewReadBytes = 1 << 20

// PreviewCompaction counts a topic's records by what compaction would do with them. It reads for about limit at most. A broker
// makes one preview at a time, since each needs a map of keys.
func (c *cleaningService) PreviewCompaction(ctx context.Context, topic *arusv1.Topic, limit time.Duration) (*arusv1.CompactionPreview, error) {
	select {
	case c.previewing <- struct{}{}:
		defer func() { <-c.previewing }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	deadline := time.Now().Add(limit)
	sources := make([]previewSource, topic.GetConfig().GetPartitions())
	err := ForEach(ctx, len(sources), func(ctx context.Context, i int) error {
		p, err := c.partitions.Partition(ctx, topic.GetId(), int32(i))
		if err != nil {
			return err
		}
		bounds, err := p.Bounds(ctx)
		sources[i] = previewSource{index: int64(i), partition: p, bounds: bounds}
		return err
	})
	if err != nil {
		return nil, err
	}
	var offsets int64
	for _, source := range sources {
		offsets += source.bounds.End - source.bounds.Start
	}
	preview, keys := new(arusv1.CompactionPreview), cleaner.NewKeyMap(offsets, c.replicas.KeyMapBytes/2)
	for _, source := range sources {
		whole, err := source.addTo(ctx, preview, keys, deadline)
		if err != nil {
			return nil, err
		}
		if !whole {
			preview.AtLeast = true
			break
		}
	}
	return preview, nil
}

// A previewSource is one partition of a topic that is being previewed.
type previewSource struct {
	index     int64
	partition *Partition
	bounds    Bounds
}

// addTo adds the partition's records to a preview, and reports whether it read all of them before the deadline.
func (s previewSource) addTo(ctx context.Context, preview *arusv1.CompactionPreview, keys *cleaner.KeyMap, deadline time.Time) (bool, error) {
	var run []byte
	for from := s.bounds.Start; from < s.bounds.End; {
		if time.Now().After(deadline) {
			return false, nil
		}
		var now Bounds
		var err error
		run, now, err = s.partition.Read(ctx, run[:0], from, previewReadBytes)
		if err != nil {
			return false, err
		}
		for item, err := range batch.Items(run, from) {
			if err != nil {
				return false, errs.StorageFailed.New("offset %d cannot be read: %v", from, err)
			}
			if item.Offset < s.bounds.End {
				countRecord(preview, keys, s.index, item)
			}
		}
		from = max(FirstKept(run, from, now), batch.End(run))
	}
	return true, nil
}

// countRecord adds a record to a preview. Partitions are read one after another. In the place of an offset, keys has twice the
// index of the last partition that had each key, plus 1 if the key has been counted as split.
func countRecord(preview *arusv1.CompactionPreview, keys *cleaner.KeyMap, partition int64, item batch.Item) {
	var fields batch.View
	fields.Parse(item.Encoded, nil)
	preview.Records++
	if fields.Key == nil {
		preview.Keyless++
		return
	}
	if fields.Value == nil {
		preview.Tombstones++
	}
	var split int64
	switch seen := keys.Latest(fields.Key); {
	case seen < 0:
	case seen/2 == partition:
		preview.Replaced++
		return
	default:
		split = 1
		if seen%2 == 0 {
			preview.SplitKeys++
		}
	}
	if !keys.Put(fields.Key, 2*partition+split) {
		preview.AtLeast = true
	}
}
