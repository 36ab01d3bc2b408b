package deliver

import (
	"cmp"
	"context"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/cluster"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/wire"
	"github.com/arusmq/arus/partitions"
)

const (
	maxFetchWait = time.Minute
	// textRecordCost is about what a TextRecord adds to its record's bytes.
	textRecordCost = 32
)

// Fetch implements the call of that name. If the caller can send batches straight
// from a file, a raw reply's may come as a span instead, to be sent after it and closed.
func (h *Hub) Fetch(ctx context.Context, req *arusv1.FetchRequest, spanOK bool) (*arusv1.FetchResponse, *partitions.Span, error) {
	wait := req.GetMaxWait().AsDuration()
	switch {
	case req.GetRaw() && req.GetText():
		return nil, nil, errs.InvalidRequest.New("a fetch is either raw or text, not both")
	case req.GetMaxBytes() < 0 || wait < 0:
		return nil, nil, errs.InvalidRequest.New("max_bytes and max_wait cannot be negative")
	}
	topic, err := h.node.Topic(ctx, req.GetTopic(), req.GetTopicId())
	if err != nil {
		return nil, nil, err
	}
	f := &fetch{req: req, spanOK: spanOK, maxBytes: min(cmp.Or(int(req.GetMaxBytes()), deliveryBytes), batch.MaxBytes)}
	if f.from, f.bounds, err = h.node.Seek(ctx, topic, req.GetPartition(), req.GetStart()); err != nil {
		return nil, nil, err
	}
	if f.source, err = h.node.Partition(ctx, topic.GetId(), req.GetPartition()); err != nil {
		return nil, nil, err
	}
	if f.from == f.bounds.End && wait > 0 {
		if err := f.awaitRecords(ctx, min(wait, maxFetchWait), h.draining); err != nil {
			return nil, nil, err
		}
	}
	return f.reply(ctx)
}

type fetch struct {
	req      *arusv1.FetchRequest
	spanOK   bool
	maxBytes int
	source   *cluster.Partition
	from     int64
	bounds   cluster.Bounds
}

func (f *fetch) awaitRecords(ctx context.Context, wait time.Duration, draining <-chan struct{}) (err error) {
	changed := make(chan struct{}, 1)
	defer f.source.Watch(func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	})()
	timeout := time.NewTimer(wait)
	defer timeout.Stop()
	for {
		if f.bounds, err = f.source.Bounds(ctx); err != nil || f.bounds.End > f.from {
			return err
		}
		select {
		case <-changed:
		case <-timeout.C:
			return nil
		case <-draining:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (f *fetch) reply(ctx context.Context) (*arusv1.FetchResponse, *partitions.Span, error) {
	reply := &arusv1.FetchResponse{StartOffset: f.bounds.Start, EndOffset: f.bounds.End}
	if f.spanOK && f.req.GetRaw() {
		span := f.source.Locate(f.from, f.maxBytes)
		if span != nil && span.BaseOffset >= f.from {
			reply.NextOffset, reply.EndOffset = span.NextOffset, max(reply.EndOffset, span.NextOffset)
			return reply, span, nil
		}
		if span != nil { // Its first batch has to be cut, which takes a copy.
			_ = span.Close()
		}
	}
	b := new(buffers) // The reply outlives this call, so they cannot be pooled.
	run, bounds, err := b.read(ctx, f.source, f.from, f.maxBytes)
	if err = cmp.Or(err, cluster.CheckOffset(f.req.GetTopic(), f.req.GetPartition(), f.from, bounds)); err != nil {
		return nil, nil, err
	}
	reply.StartOffset, reply.EndOffset, reply.NextOffset = bounds.Start, bounds.End, firstKept(run, f.from, bounds)
	if len(run) == 0 {
		return reply, nil, nil
	}
	if f.req.GetText() {
		return reply, nil, f.addText(reply, run)
	}
	frames, next, err := b.excerpt(run, reply.NextOffset, f.req.GetRaw())
	wire.SetBatches(reply, frames)
	reply.NextOffset = next
	return reply, nil, err
}

func (f *fetch) addText(reply *arusv1.FetchResponse, run []byte) error {
	size := 0
	for item, err := range batch.Items(run, f.from) {
		if err != nil {
			return errs.StorageFailed.New("offset %d cannot be read: %v", reply.NextOffset, err)
		}
		if size += len(item.Encoded) + textRecordCost; size > f.maxBytes && len(reply.Records) > 0 {
			break
		}
		reply.Records = append(reply.Records, wire.ToText(item.Decode(), item.Offset, item.AppendTime))
		reply.NextOffset = item.Offset + 1
	}
	return nil
}
