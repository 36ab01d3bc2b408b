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
	"github.com/arusmq/arus/partitions"
)

const (
	// singleRecordCost is about what a reply adds to the size of each record, in the SingleRecords form.
	singleRecordCost = 32
	// maxReads bounds the reads of one fetch that has found no record yet, because of its filters or of holes.
	maxReads = 64
)

// A Form is how a fetch returns its records.
type Form int

// The forms.
const (
	// PlainBatches are decompressed.
	PlainBatches Form = iota
	// StoredBatches are as they are on disk, for the client to verify and decompress.
	StoredBatches
	// FileSpan is StoredBatches, as a span of a segment file where that is possible.
	FileSpan
	// SingleRecords are not in batches.
	SingleRecords
)

// A Fetch asks for a partition's next records.
type Fetch struct {
	Topic string
	// TopicID, if set, refuses a topic that was deleted and made again.
	TopicID   string
	Partition int32
	Start     *arusv1.Position
	// Filters choose the records. With none, all are returned.
	Filters []*arusv1.Filter
	Form    Form
	// MaxBytes is about the most to return; 0 is 1 MiB. At least one batch is returned if there is one.
	MaxBytes int
	// MaxWait is how long to wait for a record if there is none.
	MaxWait time.Duration
	// Inspect means that the caller only looks at the records, so they do not count as delivered.
	Inspect bool
}

// Fetched is the result of a Fetch. At most one of Batches, Span and Records is set.
type Fetched struct {
	Batches []byte           // a run of frames
	Span    *partitions.Span // The caller must close it.
	// Records keep the memory that was reserved for reading, since the caller has yet to copy them. It should then Hold
	// what the copies take.
	Records []batch.Item
	// Next is where the next fetch starts.
	Next   int64
	Bounds cluster.Bounds
}

// Fetch reads one partition from a position, and changes no group's offsets.
func (h *Hub) Fetch(ctx context.Context, caller Caller, req Fetch) (Fetched, error) {
	f, err := h.beginFetch(ctx, caller, req)
	if err != nil {
		return Fetched{}, err
	}
	deadline := time.Now().Add(req.MaxWait)
	for reads := 1; ; reads++ {
		if f.from >= f.bounds.End && req.MaxWait > 0 {
			if err := f.awaitRecords(ctx, time.Until(deadline)); err != nil {
				return Fetched{}, err
			}
		}
		fetched, err := f.next(ctx)
		allSkipped := (f.filter != nil || f.holes) && fetched.Next != f.from && len(fetched.Records)+len(fetched.Batches) == 0
		if err != nil || !allSkipped || reads == maxReads {
			return fetched, err
		}
		f.from, f.bounds.End = fetched.Next, fetched.Bounds.End
		f.buffers = buffers{} // The fetch holds no memory while it waits for records or for its next reservation.
		f.memory.Hold(0)
	}
}

// A fetch is a Fetch that is under way.
type fetch struct {
	hub      *Hub
	memory   Memory
	req      Fetch
	topicID  string
	filter   filter.Any
	buffers  buffers // The result outlives the call, so these buffers cannot be pooled.
	maxBytes int
	source   *cluster.Partition
	from     int64
	bounds   cluster.Bounds
	holes    bool // the latest read had offsets with no record
}

// beginFetch checks a request, and finds its partition and its first offset.
func (h *Hub) beginFetch(ctx context.Context, caller Caller, req Fetch) (*fetch, error) {
	if req.MaxBytes < 0 || req.MaxWait < 0 {
		return nil, errs.InvalidRequest.New("max_bytes and max_wait cannot be negative")
	}
	topic, err := h.node.Topic(ctx, req.Topic, req.TopicID)
	if err != nil {
		return nil, err
	}
	wanted, err := newFilter(req.Filters)
	if err != nil {
		return nil, err
	}
	allowed, err := caller.Access.Reads(topic.GetName())
	if err != nil {
		return nil, err
	}
	f := &fetch{
		hub: h, memory: caller.Memory, req: req, topicID: topic.GetId(), filter: wanted.Within(allowed),
		maxBytes: min(cmp.Or(req.MaxBytes, deliveryBytes), batch.MaxBytes),
	}
	f.from, f.bounds, err = h.node.Seek(ctx, topic, req.Partition, req.Start)
	if err != nil {
		return nil, err
	}
	f.source, err = h.node.Partition(ctx, topic.GetId(), req.Partition)
	return f, err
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

// next reads once, from the fetch's offset.
func (f *fetch) next(ctx context.Context) (Fetched, error) {
	if f.req.Form == FileSpan && f.filter == nil {
		span := f.source.Locate(f.from, f.maxBytes)
		if span != nil && span.BaseOffset >= f.from {
			return Fetched{Span: span, Next: span.NextOffset, Bounds: cluster.Bounds{Start: f.bounds.Start, End: max(f.bounds.End, span.NextOffset)}}, nil
		}
		if span != nil { // The span's first batch starts before the offset, and cutting it needs a copy in memory.
			_ = span.Close()
		}
	}
	run, bounds, err := f.read(ctx)
	if err = cmp.Or(err, cluster.CheckOffset(f.req.Topic, f.req.Partition, f.from, bounds)); err != nil {
		return Fetched{}, err
	}
	from := cluster.FirstKept(run, f.from, bounds)
	f.holes = batch.HasHoles(run)
	// The replica that was read may be behind the leader, which gave f.bounds.
	fetched := Fetched{Next: from, Bounds: cluster.Bounds{Start: max(bounds.Start, f.bounds.Start), End: max(bounds.End, f.bounds.End)}}
	switch {
	case len(run) == 0:
	case f.req.Form == SingleRecords:
		fetched.Records, fetched.Next, err = f.singleRecords(run, from)
	case f.filter != nil || f.holes:
		var t turn
		fetched.Batches, err = f.buffers.excerptMatching(&t, run, from, f.filter, nil, f.maxBytes, noRecordLimit)
		fetched.Next = t.next
	default:
		fetched.Batches, fetched.Next, err = f.buffers.excerpt(run, from, f.req.Form != PlainBatches)
	}
	if len(fetched.Records) == 0 {
		f.memory.Hold(f.buffers.size())
	}
	return fetched, err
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

func (f *fetch) singleRecords(run []byte, from int64) (records []batch.Item, next int64, err error) {
	size := 0
	next, err = filterRecords(run, from, f.filter, func(item batch.Item) bool {
		size += len(item.Encoded) + singleRecordCost
		fits := size <= f.maxBytes || len(records) == 0
		if fits {
			records = append(records, item)
		}
		return fits
	})
	return records, next, err
}
