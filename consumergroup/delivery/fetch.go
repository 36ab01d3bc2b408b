package delivery

import (
	"cmp"
	"context"
	"time"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/filter"
	"github.com/arusmq/arus/internal/wire"
	"github.com/arusmq/arus/partitions"
)

const (
	// textRecordCost is about what a TextRecord adds to its record's bytes.
	textRecordCost = 32
	// maxReads bounds the reads of one fetch whose filters have matched nothing yet.
	maxReads = 64
)

// Fetch implements the call of that name. If the caller can send batches straight
// from a file, a raw reply's may come as a span instead, to be sent after it and closed.
func (h *Hub) Fetch(ctx context.Context, caller Caller, req *arusv1.FetchRequest, spanOK bool) (*arusv1.FetchResponse, *partitions.Span, error) {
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
	f := &fetch{
		hub: h, memory: caller.Memory, req: req, topicID: topic.GetId(), spanOK: spanOK,
		maxBytes: min(cmp.Or(int(req.GetMaxBytes()), deliveryBytes), batch.MaxBytes),
	}
	wanted, err := newFilter(req.GetFilters())
	allowed, refusal := caller.Access.Reads(topic.GetName())
	f.filter, err = wanted.Within(allowed), cmp.Or(err, refusal)
	if err != nil {
		return nil, nil, err
	}
	f.from, f.bounds, err = h.node.Seek(ctx, topic, req.GetPartition(), req.GetStart())
	if err != nil {
		return nil, nil, err
	}
	f.source, err = h.node.Partition(ctx, topic.GetId(), req.GetPartition())
	if err != nil {
		return nil, nil, err
	}
	deadline := time.Now().Add(wait)
	for reads := 1; ; reads++ {
		if f.from == f.bounds.End && wait > 0 {
			if err := f.awaitRecords(ctx, time.Until(deadline)); err != nil {
				return nil, nil, err
			}
		}
		reply, span, err := f.reply(ctx)
		if err != nil || f.filter == nil || reads == maxReads || reply.NextOffset == f.from || len(reply.Records)+len(wire.Batches(reply)) > 0 {
			return reply, span, err
		}
		f.from, f.bounds.End = reply.NextOffset, reply.EndOffset
		f.buffers = buffers{} // The fetch holds no memory while it waits for records or for its next reservation.
		f.memory.Hold(0)
	}
}

type fetch struct {
	hub      *Hub
	memory   Memory
	req      *arusv1.FetchRequest
	topicID  string
	spanOK   bool
	filter   filter.Any
	buffers  buffers // The reply outlives the call, so they cannot be pooled.
	maxBytes int
	source   *cluster.Partition
	from     int64
	bounds   cluster.Bounds
}

func (f *fetch) awaitRecords(ctx context.Context, wait time.Duration) (err error) {
	changed, stop := f.source.Changes()
	defer stop()
	timeout := time.NewTimer(wait)
	defer timeout.Stop()
	for {
		f.bounds, err = f.source.Bounds(ctx)
		if err != nil || f.bounds.End > f.from {
			return err
		}
		select {
		case <-changed:
		case <-timeout.C:
			return nil
		case <-f.hub.draining:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (f *fetch) reply(ctx context.Context) (*arusv1.FetchResponse, *partitions.Span, error) {
	reply := &arusv1.FetchResponse{StartOffset: f.bounds.Start, EndOffset: f.bounds.End}
	if f.spanOK && f.req.GetRaw() && f.filter == nil {
		span := f.source.Locate(f.from, f.maxBytes)
		if span != nil && span.BaseOffset >= f.from {
			reply.NextOffset, reply.EndOffset = span.NextOffset, max(reply.EndOffset, span.NextOffset)
			return reply, span, nil
		}
		if span != nil { // Its first batch has to be cut, which takes a copy.
			_ = span.Close()
		}
	}
	run, bounds, err := f.read(ctx)
	if err = cmp.Or(err, cluster.CheckOffset(f.req.GetTopic(), f.req.GetPartition(), f.from, bounds)); err != nil {
		return nil, nil, err
	}
	from := cluster.FirstKept(run, f.from, bounds)
	// The replica that was read may be behind the leader, which gave f.bounds.
	reply.StartOffset = max(bounds.Start, f.bounds.Start)
	reply.EndOffset = max(bounds.End, f.bounds.End)
	reply.NextOffset = from
	var frames []byte
	switch {
	case len(run) == 0:
	case f.req.GetText():
		reply.Records, reply.NextOffset, err = f.text(run, from)
	case f.filter != nil:
		var t turn
		frames, err = f.buffers.excerptMatching(&t, run, from, f.filter, f.maxBytes, noRecordLimit)
		reply.NextOffset = t.next
	default:
		frames, reply.NextOffset, err = f.buffers.excerpt(run, from, f.req.GetRaw())
	}
	wire.SetBatches(reply, frames)
	f.memory.Hold(f.buffers.size() + eventCost*int64(len(reply.Records)))
	return reply, nil, err
}

// read waits for memory, and reads the batches that the reply is made from.
func (f *fetch) read(ctx context.Context) (run []byte, bounds cluster.Bounds, err error) {
	readBytes := f.maxBytes
	if f.filter != nil {
		readBytes = max(readBytes, deliveryBytes)
	}
	if err := f.hub.awaitMemory(ctx, f.memory, f.hub.readCost(f.topicID, readBytes)); err != nil {
		return nil, bounds, err
	}
	if f.memory.Tight() {
		readBytes = min(readBytes, tightBytes)
	}
	return f.buffers.read(ctx, f.source, f.from, readBytes)
}

func (f *fetch) text(run []byte, from int64) (records []*arusv1.TextRecord, next int64, err error) {
	size := 0
	next, err = filterRecords(run, from, f.filter, func(item batch.Item) bool {
		size += len(item.Encoded) + textRecordCost
		fits := size <= f.maxBytes || len(records) == 0
		if fits {
			records = append(records, textOf(item))
		}
		return fits
	})
	return records, next, err
}
