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
	"github.com/arusmq/arus/server/internal/auth"
	"github.com/arusmq/arus/server/internal/broker"
	"github.com/arusmq/arus/server/internal/kafka/records"
)

const (
	// maxFetchBytes bounds the records in a response, whatever the client allows. A broker with little memory has a
	// lower bound. One batch may exceed it.
	maxFetchBytes = 16 << 20
	// maxMinBytes and maxFetchWait bound what a long poll may wait for, since it holds what it has read so far.
	maxMinBytes  = 1 << 20
	maxFetchWait = time.Minute
	// leaderTimeout is how long one pass over the partitions may wait for those that have no leader.
	leaderTimeout = 2 * time.Second
	// readBytes is the most that one read of a partition asks for, and tightBytes the same while memory is short.
	readBytes  = 1 << 20
	tightBytes = 32 << 10
	// maxConvertTime bounds the work of one pass. Frames that are filtered or well compressed give few bytes for much work.
	maxConvertTime = time.Second
	// firstZstdFetch is the first version of Fetch whose client knows zstd.
	firstZstdFetch = 10
)

// A fetch is one Fetch request. Every partition is read from the records that a majority has stored, on whichever broker
// the client has reached. With read_committed an aborted batch comes with no records, so no list of aborted transactions is sent.
type fetch struct {
	conn       *conn
	isolation  cluster.Isolation
	version    int16
	partitions []*fetchedPartition
	changed    chan struct{} // signals that some partition may have more

	maxBytes int
	batches  *records.Buffer // of all partitions, in the order read
	// room is the most that batches should come to in this pass, and converting the time that the pass has spent on them.
	room       int
	converting time.Duration
	// complete means that the response should go now, though it may have less than the client's minimum.
	complete bool
}

// A fetchedPartition is one partition's part of a fetch.
type fetchedPartition struct {
	result  *kmsg.FetchResponseTopicPartition
	reader  *broker.PartitionReader // nil if err is set
	encoder records.Encoder
	unread  atomic.Bool // it may have records at next
	epoch   int32       // the leader's, as the client knows it

	// next is the first offset that has not been read, and sent the first that the response's batches do not cover. Those
	// in between have no record for this client, and the last of them is of the term gapTerm.
	next, sent int64
	gapTerm    uint64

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
	maxBytes := min(int(req.MaxBytes), maxFetchBytes, int(c.server.Shares.Replies/8))
	f := &fetch{conn: c, isolation: isolationOf(req.IsolationLevel), version: req.Version, changed: make(chan struct{}, 1), maxBytes: maxBytes, batches: &c.fetched}
	f.open(ctx, req, res)
	for _, p := range f.partitions {
		if p.err == nil {
			defer p.reader.Watch(func() { f.noteChange(p) })()
		}
	}
	wait := min(time.Duration(req.MaxWaitMillis)*time.Millisecond, maxFetchWait)
	f.poll(ctx, min(int(req.MinBytes), maxMinBytes), wait)
	for _, p := range f.partitions {
		f.finish(p)
	}
	return nil
}

var errRepeatedPartition = errs.InvalidRequest.New("the request names the partition twice")

// open gives the response an entry for each partition, and opens those that the caller may read.
func (f *fetch) open(ctx context.Context, req *kmsg.FetchRequest, res *kmsg.FetchResponse) {
	server := f.conn.server
	var outage error
	opened := map[records.Partition]bool{}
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
			p.epoch, p.sent = asked.CurrentLeaderEpoch, asked.FetchOffset
			f.partitions = append(f.partitions, p)
			if p.err == nil {
				p.reader, p.err = server.Broker.OpenPartition(ctx, topic.Topic, asked.Partition, f.isolation)
			}
			var id records.Partition
			if p.err == nil {
				id = records.Partition{TopicID: p.reader.Topic.GetId(), Index: asked.Partition}
			}
			switch {
			case opened[id]: // Each would be one more watcher, which slows the partition's other readers.
				p.reader, p.err = nil, errRepeatedPartition
			case p.err == nil:
				opened[id] = true
				p.unread.Store(true)
				p.encoder = records.Encoder{
					Cache: server.cache, Partition: id, Filter: p.reader.Allowed, NoZstd: req.Version < firstZstdFetch, From: asked.FetchOffset,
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
func (f *fetch) poll(ctx context.Context, minBytes int, wait time.Duration) {
	timeout := time.NewTimer(wait)
	defer timeout.Stop()
	for f.readWithinMemory(ctx) {
		if f.complete || len(f.batches.Bytes) >= minBytes || len(f.partitions) == 0 || !f.awaitChange(ctx, timeout.C) {
			return
		}
	}
}

// awaitChange reports true once some partition may have more, and false if the response should go now.
func (f *fetch) awaitChange(ctx context.Context, timeout <-chan time.Time) bool {
	c := f.conn
	f.batches.Shrink()
	held := int64(cap(f.batches.Bytes))
	c.claim.Hold(held)
	// Nothing can take memory back from a poll that waits, so only so much may be kept that way.
	if kept := held + c.charged; kept > 0 {
		if !c.server.polling.TryAcquire(kept) {
			return false
		}
		defer c.server.polling.Release(kept)
	}
	select {
	case <-f.changed:
		return auth.CallerOf(ctx).Check() == nil // The context ends a moment after the credentials do.
	case <-timeout:
	case <-ctx.Done():
	case <-c.server.Broker.Serving().Done():
	}
	return false
}

// readPartitions reads once from each partition that may have more, in the client's order. Clients rotate that order, so
// that a full response starves no partition. It passes over those that skip reports true for.
func (f *fetch) readPartitions(ctx context.Context, skip func(*fetchedPartition) bool) {
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	frames := records.NewBuffer(readBytes + readBytes/4) // A read may give somewhat more than it is asked for.
	defer frames.Free()
	f.converting = 0
	for _, p := range f.partitions {
		if p.err != nil || !p.unread.Swap(false) || skip(p) {
			continue
		}
		p.err = f.read(ctx, p, frames, skip)
		f.complete = f.complete || p.err != nil
	}
}

// read adds a partition's next batches to the fetch, as far as they fit. The first batch of a response always does, so
// that a client gets past one that is over its limits. It reads on past offsets with no record, unless skip reports true.
func (f *fetch) read(ctx context.Context, p *fetchedPartition, frames *records.Buffer, skip func(*fetchedPartition) bool) (err error) {
	for {
		room := min(p.maxBytes-p.size, f.maxBytes-len(f.batches.Bytes))
		if room <= 0 && len(f.batches.Bytes) > 0 || f.converting > maxConvertTime {
			f.complete = true
			return nil
		}
		frames.Bytes, p.bounds, err = p.reader.Read(ctx, frames.Bytes[:0], p.next, min(max(room, 1), readBytes))
		if err != nil {
			return err
		}
		if len(frames.Bytes) == 0 {
			p.skipLostEnd(f.isolation)
			return nil
		}
		before, sizeBefore := p.next, p.size
		if all, err := f.addAll(p, frames.Bytes); !all {
			f.complete = true
			return err
		}
		if p.next >= p.bounds.Limit(f.isolation) || p.next == before {
			return nil
		}
		if p.size == sizeBefore {
			if skip(p) {
				return nil
			}
			continue
		}
		// Another read would most likely give only a batch that does not fit.
		if room <= readBytes {
			f.complete = true
			return nil
		}
	}
}

// addAll converts a run of frames, and reports whether all of them are in the response.
func (f *fetch) addAll(p *fetchedPartition, run []byte) (all bool, err error) {
	began, earlier := time.Now(), f.converting
	for frame := range batch.Frames(run) {
		if fits, err := f.add(p, frame); err != nil || !fits {
			return false, err
		}
		f.converting = earlier + time.Since(began)
		if f.converting > maxConvertTime && (len(f.batches.Bytes) > 0 || p.next > p.sent) {
			return false, nil
		}
	}
	return true, nil
}

// add converts a frame, and reports whether it fits the response.
func (f *fetch) add(p *fetchedPartition, frame batch.Frame) (fits bool, err error) {
	h := frame.Header()
	if h.Count == 0 { // One of Raft's own entries.
		return true, nil
	}
	if err := checkLeaderEpoch(p.epoch, h.Term); err != nil {
		return false, err
	}
	start := len(f.batches.Bytes)
	if start > 0 && (p.size+h.PayloadSize/2 > p.maxBytes || start+h.PayloadSize/2 > f.maxBytes) { // Converting cannot halve it.
		return false, nil
	}
	if likely := records.HeaderSize + h.PayloadSize + h.PayloadSize/4; start+likely > cap(f.batches.Bytes) {
		f.batches.Grow(max(start, f.room) + max(likely, readBytes)) // The last batch may be converted and not fit.
	}
	encoded, count, err := p.encode(f.batches.Bytes, frame)
	if err == nil && count == 0 && !h.Marker {
		f.batches.Bytes = encoded[:start]
		p.next, p.gapTerm = h.NextOffset(), h.Term
		return true, nil
	}
	size := len(encoded) - start
	if err != nil || start > 0 && (p.size+size > p.maxBytes || len(encoded) > f.maxBytes) {
		f.batches.Bytes = encoded[:start]
		return false, err
	}
	f.batches.Bytes = encoded
	p.addSpan(start, len(encoded))
	p.count, p.next, p.sent = p.count+count, h.NextOffset(), h.NextOffset()
	return true, nil
}

// addSpan notes that some bytes of the fetch's buffer are the partition's next batch.
func (p *fetchedPartition) addSpan(start, end int) {
	if last := len(p.spans) - 1; last >= 0 && p.spans[last][1] == start {
		p.spans[last][1] = end
	} else {
		p.spans = append(p.spans, [2]int{start, end})
	}
	p.size += end - start
}

// finish fills in a partition's entry in the response. What was read before an error is sent without it. The
// next fetch meets the error again.
func (f *fetch) finish(p *fetchedPartition) {
	result := p.result
	result.RecordBatches = []byte{} // Some clients take null for an error.
	if p.err != nil && p.size == 0 && p.next == p.sent {
		result.ErrorCode, result.HighWatermark = f.conn.code(nil, p.err), -1
		return
	}
	if p.size == 0 && p.bounds == (cluster.Bounds{}) { // It may not have been read.
		p.bounds = p.reader.KnownBounds(p.next)
	}
	result.LogStartOffset = p.bounds.Start
	result.HighWatermark = max(p.bounds.LogEnd(), p.next)
	result.LastStableOffset = result.HighWatermark
	if p.bounds.HeldBack > 0 {
		result.LastStableOffset = p.bounds.End
	}
	for i, span := range p.spans {
		if batches := f.batches.Bytes[span[0]:span[1]]; i == 0 {
			result.RecordBatches = slices.Clip(batches)
		} else {
			result.RecordBatches = append(result.RecordBatches, batches...)
		}
	}
	f.finishGap(p)
	if p.size > 0 {
		p.reader.Delivered(p.count, p.size)
	}
}
