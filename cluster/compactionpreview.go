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
	preview, deadline := new(arusv1.CompactionPreview), time.Now().Add(limit)
	for i := range topic.GetConfig().GetPartitions() {
		p, err := c.partitions.Partition(ctx, topic.GetId(), i)
		if err != nil {
			return nil, err
		}
		whole, err := c.previewPartition(ctx, p, preview, deadline)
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

// previewPartition adds a partition's records to a preview, and reports whether it read all of them before the deadline.
func (c *cleaningService) previewPartition(ctx context.Context, p *Partition, preview *arusv1.CompactionPreview, deadline time.Time) (bool, error) {
	bounds, err := p.Bounds(ctx)
	if err != nil {
		return false, err
	}
	keys := cleaner.NewKeyMap(bounds.End-bounds.Start, c.replicas.KeyMapBytes/2)
	defer func() { preview.Replaced += keys.Replacements() }()
	var run []byte
	for from := bounds.Start; from < bounds.End; {
		if time.Now().After(deadline) {
			return false, nil
		}
		var now Bounds
		run, now, err = p.Read(ctx, run[:0], from, previewReadBytes)
		if err != nil {
			return false, err
		}
		for item, err := range batch.Items(run, from) {
			if err != nil {
				return false, errs.StorageFailed.New("offset %d cannot be read: %v", from, err)
			}
			if item.Offset < bounds.End {
				countRecord(preview, keys, item)
			}
		}
		from = max(FirstKept(run, from, now), batch.End(run))
	}
	return true, nil
}

func countRecord(preview *arusv1.CompactionPreview, keys *cleaner.KeyMap, item batch.Item) {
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
	if !keys.Put(fields.Key, item.Offset) {
		preview.AtLeast = true
	}
}
