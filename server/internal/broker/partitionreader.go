package broker

import (
	"context"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/filter"
	"github.com/arusmq/arus/server/internal/auth"
)

// A PartitionReader reads one partition's frames as they are stored. It is for a protocol that reads many partitions in
// one request, and converts the frames itself.
type PartitionReader struct {
	Topic *arusv1.Topic
	// Allowed chooses the records that the caller may be given; nil for all. The protocol must leave out the others.
	Allowed filter.Any

	broker    *Broker
	isolation cluster.Isolation
	index     int32
	source    *cluster.Partition
}

// OpenPartition returns a reader of a partition that the caller may consume. It needs no closing.
func (b *Broker) OpenPartition(ctx context.Context, topic string, index int32, isolation cluster.Isolation) (*PartitionReader, error) {
	allowed, err := auth.CallerOf(ctx).Reads(topic)
	if err != nil {
		return nil, err
	}
	if b.serving.Err() != nil {
		return nil, ErrDraining
	}
	found, err := b.node.Topic(ctx, topic, "")
	if err != nil {
		return nil, err
	}
	source, err := b.node.Partition(ctx, found.GetId(), index)
	if err != nil {
		return nil, err
	}
	return &PartitionReader{Topic: found, Allowed: allowed, broker: b, isolation: isolation, index: index, source: source}, nil
}

// Read appends about maxBytes of verified frames to dst, starting with the one that holds from. At the end of the log it
// appends none, and asks no other broker. It fails with OffsetOutOfRange only if the partition's leader confirms that.
//
// If it appends none though from is within the bounds and before their limit, a repair has left no record from there on.
func (r *PartitionReader) Read(ctx context.Context, dst []byte, from int64, maxBytes int) ([]byte, cluster.Bounds, error) {
	run, bounds, err := r.source.ReadAs(ctx, r.isolation, dst, from, maxBytes)
	if err != nil || bounds.Start <= from && from <= bounds.LogEnd() {
		return run, bounds, err
	}
	bounds, err = r.source.Bounds(ctx)
	if err != nil {
		return dst, bounds, err
	}
	if err := cluster.CheckOffset(r.Topic.GetName(), r.index, from, bounds); err != nil {
		return dst, bounds, err
	}
	return r.source.ReadAs(ctx, r.isolation, dst, from, maxBytes)
}

// NextFits reports whether this broker's replica has a frame that holds from, and has at most maxBytes.
func (r *PartitionReader) NextFits(from int64, maxBytes int) bool {
	span := r.source.Locate(from, 1)
	if span == nil {
		return false
	}
	defer span.Close()
	return span.Size <= int64(maxBytes)
}

// KnownBounds returns the partition's bounds as far as this broker knows, with no read. They include the offset at.
func (r *PartitionReader) KnownBounds(at int64) cluster.Bounds {
	known := r.source.KnownBounds()
	known.Start = min(known.Start, at)
	if at > known.LogEnd() {
		known.End, known.HeldBack = at, 0
	}
	return known
}

// Watch calls changed, which must not block, whenever Read may give something new, until stop is called. A broker with no
// replica of the partition learns of new records only while someone watches it.
func (r *PartitionReader) Watch(changed func()) (stop func()) { return r.source.Watch(changed) }

// Delivered counts records that are sent to the caller.
func (r *PartitionReader) Delivered(records, bytes int) {
	r.broker.meter.Delivered(r.Topic.GetName(), records, bytes)
}
