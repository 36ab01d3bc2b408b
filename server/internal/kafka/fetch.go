package kafka

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/broker"
	"github.com/arusmq/arus/server/internal/kafka/records"
)

const (
	// maxFetchBytes bounds the records in a response, whatever the client allows. One batch may exceed it.
	maxFetchBytes = 8 << 20
	// maxMinBytes and maxFetchWait bound what a long poll may wait for, since it holds what it has read so far.
	maxMinBytes  = 1 << 20
	maxFetchWait = time.Minute
	// leaderTimeout is how long one pass over the partitions may wait for those that have no leader.
	leaderTimeout = 2 * time.Second
	// readBytes is the most that one read of a partition asks for, and tightBytes the same while memory is short.
	readBytes  = 1 << 20
	tightBytes = 32 << 10
	// firstZstdFetch is the first version of Fetch whose client knows zstd.
	firstZstdFetch = 10
)

// A fetch is one Fetch request. Every partition is read from the records that are committed, on whichever broker the
// client has reached, so the isolation level and the leader epochs in the request change nothing.
type fetch struct {
	conn       *conn
	partitions []*fetchedPartition
	changed    chan struct{} // signals that some partition may have more

	maxBytes int
	batches  *records.Buffer // of all partitions, in the order read
	reserved bool            // the connection has memory for reading
	// complete means that the response should go now, though it may have less than the client's minimum.
	complete bool
}

// A fetchedPartition is one partition's part of a fetch.
type fetchedPartition struct {
	result  *kmsg.FetchResponseTopicPartition
	reader  *broker.PartitionReader // nil if err is set
	encoder records.Encoder
	unread  atomic.Bool // it may have records at next

	next     int64
	maxBytes int
	bounds   cluster.Bounds
	err      error

	spans       [][2]int // where its batches start and end in the fetch's buffer
	size, count int      // of those batches, and of their records
}

func (c *conn) fetch(ctx context.Context, req *kmsg.FetchRequest, res *kmsg.FetchResponse) error {
	// The session id in every response is 0, which tells the client to name all its partitions each time.
	if req.SessionID != 0 && req.SessionEpoch > 0 {
		res.ErrorCode = kerr.FetchSessionIDNotFound.Code
		return nil
	}
	f := &fetch{conn: c, changed: make(chan struct{}, 1), maxBytes: min(int(req.MaxBytes), maxFetchBytes), batches: new(records.Buffer)}
	c.afterResponse = append(c.afterResponse, f.batches.Free)
	f.open(ctx, req, res)
	for _, p := range f.partitions {
		if p.err == nil {
			defer p.reader.Watch(func() { f.noteChange(p) })()
		}
	}
	wait := min(time.Duration(req.MaxWaitMillis)*time.Millisecond, maxFetchWait)
	if err := f.poll(ctx, min(int(req.MinBytes), maxMinBytes), wait); err != nil {
		return err
	}
	for _, p := range f.partitions {
		f.finish(p)
	}
	return nil
}

// open gives the response an entry for each partition, and opens those that the caller may read.
func (f *fetch) open(ctx context.Context, req *kmsg.FetchRequest, res *kmsg.FetchResponse) {
	server := f.conn.server
	var outage error
	res.Topics = make([]kmsg.FetchResponseTopic, len(req.Topics))
	for i, topic := range req.Topics {
		results := make([]kmsg.FetchResponseTopicPartition, len(topic.Partitions))
		res.Topics[i] = kmsg.FetchResponseTopic{Topic: topic.Topic, Partitions: results}
		// Looking up a topic can wait for the controller, so an error that the next partition would meet too is kept.
		failure := outage
		for j, asked := range topic.Partitions {
			results[j].Default()
			results[j].Partition = asked.Partition
			p := &fetchedPartition{result: &results[j], next: asked.FetchOffset, maxBytes: int(asked.PartitionMaxBytes), err: failure}
			f.partitions = append(f.partitions, p)
			if p.err == nil {
				p.reader, p.err = server.Broker.OpenPartition(ctx, topic.Topic, asked.Partition)
			}
			switch {
			case p.err == nil:
				p.unread.Store(true)
				p.encoder = records.Encoder{
					Cache: server.cache, Partition: records.Partition{TopicID: p.reader.Topic.GetId(), Index: asked.Partition},
					Filter: p.reader.Allowed, NoZstd: req.Version < firstZstdFetch,
				}
				continue
			case errors.Is(p.err, errs.Unavailable):
				outage, failure = p.err, p.err
			case !errors.Is(p.err, errs.PartitionNotFound):
				failure = p.err
			}
			f.complete = true
		}
	}
}

func (f *fetch) noteChange(p *fetchedPartition) {
	p.unread.Store(true)
	select {
	case f.changed <- struct{}{}:
	default:
	}
}

// poll reads until it has minBytes, or wait has passed, or a partition has an error to report.
func (f *fetch) poll(ctx context.Context, minBytes int, wait time.Duration) error {
	timeout := time.NewTimer(wait)
	defer timeout.Stop()
	for {
		if err := f.readPartitions(ctx); err != nil {
			return err
		}
		if f.complete || len(f.batches.Bytes) >= minBytes || len(f.partitions) == 0 {
			return nil
		}
		if len(f.batches.Bytes) == 0 { // A pooled buffer may be large, and most polls wait with nothing.
			f.batches.Free()
		}
		f.conn.claim.Hold(int64(cap(f.batches.Bytes)))
		f.reserved = false
		select {
		case <-f.changed:
		case <-timeout.C:
			return nil
		case <-ctx.Done():
			return nil
		case <-f.conn.server.Broker.Serving().Done():
			return nil
		}
	}
}

// readPartitions reads once from each partition that may have more, in the client's order. Clients rotate that order, so
// that a full response starves no partition.
func (f *fetch) readPartitions(ctx context.Context) error {
	if err := f.reserve(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	frames := records.NewBuffer(0)
	defer frames.Free()
	for _, p := range f.partitions {
		if p.err != nil || !p.unread.Swap(false) {
			continue
		}
		p.err = f.read(ctx, p, frames)
		f.complete = f.complete || p.err != nil
	}
	f.conn.claim.Hold(int64(cap(f.batches.Bytes)))
	return nil
}

// reserve waits for the memory that a pass over the partitions may take.
func (f *fetch) reserve(ctx context.Context) error {
	claim := f.conn.claim
	if claim.Tight() {
		f.maxBytes = min(f.maxBytes, tightBytes)
	}
	const copies = 3 // of one read: as stored, decompressed and converted
	for !f.reserved && !claim.Reserve(int64(max(f.maxBytes, 0)+copies*readBytes)) {
		select {
		case <-claim.Granted():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	f.reserved = true
	return nil
}

// read adds a partition's next batches to the fetch, as far as they fit. The first batch of a response always does, so
// that a client gets past one that is over its limits.
func (f *fetch) read(ctx context.Context, p *fetchedPartition, frames *records.Buffer) (err error) {
	for {
		room := min(p.maxBytes-p.size, f.maxBytes-len(f.batches.Bytes))
		if room <= 0 && len(f.batches.Bytes) > 0 {
			f.complete = true
			if p.size == 0 {
				p.bounds = p.reader.KnownBounds(p.next)
			}
			return nil
		}
		frames.Bytes, p.bounds, err = p.reader.Read(ctx, frames.Bytes[:0], p.next, min(max(room, 1), readBytes))
		if err != nil || len(frames.Bytes) == 0 {
			return err
		}
		before := p.next
		for frame := range batch.Frames(frames.Bytes) {
			fits, err := f.add(p, frame)
			if err != nil || !fits {
				f.complete = true
				return err
			}
		}
		if p.next >= p.bounds.End || p.next == before {
			return nil
		}
		// Another read would most likely give only a batch that does not fit.
		if room <= readBytes {
			f.complete = true
			return nil
		}
	}
}

// add converts a frame, and reports whether it fits the response.
func (f *fetch) add(p *fetchedPartition, frame batch.Frame) (fits bool, err error) {
	h := frame.Header()
	if h.Count == 0 { // One of Raft's own entries.
		return true, nil
	}
	start := len(f.batches.Bytes)
	if start > 0 && (p.size+h.PayloadSize/2 > p.maxBytes || start+h.PayloadSize/2 > f.maxBytes) { // Converting cannot halve it.
		return false, nil
	}
	if cap(f.batches.Bytes) == 0 {
		f.batches.Renew()
	}
	encoded, count, err := p.encoder.Append(f.batches.Bytes, frame)
	size := len(encoded) - start
	if err != nil || start > 0 && (p.size+size > p.maxBytes || len(encoded) > f.maxBytes) {
		f.batches.Bytes = encoded[:start]
		return false, err
	}
	f.batches.Bytes = encoded
	if last := len(p.spans) - 1; last >= 0 && p.spans[last][1] == start {
		p.spans[last][1] = len(encoded)
	} else {
		p.spans = append(p.spans, [2]int{start, len(encoded)})
	}
	p.size, p.count, p.next = p.size+size, p.count+count, h.NextOffset()
	return true, nil
}

// finish fills in a partition's entry in the response. Records that were read before an error are sent without it. The
// next fetch meets the error again.
func (f *fetch) finish(p *fetchedPartition) {
	result := p.result
	result.RecordBatches = []byte{} // Some clients take null for an error.
	if p.err != nil && p.size == 0 {
		result.ErrorCode, result.HighWatermark = f.conn.code(nil, p.err), -1
		return
	}
	result.LogStartOffset = p.bounds.Start
	result.HighWatermark = max(p.bounds.End, p.next)
	result.LastStableOffset = result.HighWatermark
	for i, span := range p.spans {
		if batches := f.batches.Bytes[span[0]:span[1]]; i == 0 {
			result.RecordBatches = slices.Clip(batches)
		} else {
			result.RecordBatches = append(result.RecordBatches, batches...)
		}
	}
	if p.size > 0 {
		p.reader.Delivered(p.count, p.size)
	}
}
