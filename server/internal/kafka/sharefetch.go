package kafka

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/consumergroup/delivery"
	"github.com/arusmq/arus/internal/ctxtime"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/kafka/records"
)

const (
	// refusalWait bounds the wait of a ShareFetch that has an error to report. It still waits, since clients fetch again at once.
	refusalWait = 200 * time.Millisecond
	// maxUnnamedRefusals bounds a response's errors for partitions that its request does not name, and so is not charged for.
	maxUnnamedRefusals = 100
)

func (c *conn) shareFetch(ctx context.Context, req *kmsg.ShareFetchRequest, res *kmsg.ShareFetchResponse) error {
	acks := acksOf(req)
	wait := min(time.Duration(req.MaxWaitMillis)*time.Millisecond, maxFetchWait)
	s, err := c.sessionToFetch(ctx, req, acks)
	if err != nil {
		res.ErrorCode, res.ErrorMessage = c.shareSessionRefusal(err)
		if req.ShareSessionEpoch == openEpoch {
			_ = ctxtime.Sleep(ctx, min(wait, refusalWait)) // The response goes either way.
		}
		return nil
	}
	f := &shareFetch{conn: c, results: map[sharePartition]*shareResult{}, maxBytes: min(int(req.MaxBytes), maxFetchBytes, int(c.server.Shares.Replies/8))}
	finder := c.newTopicFinder(ctx)
	s.refresh(ctx, finder)
	if f.addResults(s, req) {
		wait = min(wait, refusalWait)
	}
	awaitAcks := s.settle(ctx, finder, acks)
	if !acks.closing && req.MaxRecords > 0 && s.count > 0 {
		f.reserve = func(bytes int64) bool { return c.reserve(ctx, c.server.Broker.Serving().Done(), bytes) }
		s.Pull(ctx, int(req.MaxRecords), wait, f)
	}
	// Encoding the response copies the batches, and may first join them.
	c.claim.Hold(int64(cap(c.fetched.Bytes) + 2*len(c.fetched.Bytes)))
	for p, refusal := range awaitAcks() {
		result := f.result(p)
		result.AcknowledgeErrorCode, result.AcknowledgeErrorMessage = c.refusal(ackCodes, refusal)
	}
	res.AcquisitionLockTimeoutMillis, res.Topics = s.lockMillis(), f.finish()
	if acks.closing {
		c.closeShareSession(ctx)
	}
	return nil
}

func acksOf(req *kmsg.ShareFetchRequest) *shareAcks {
	acks := &shareAcks{renewing: req.IsRenewAck, closing: req.ShareSessionEpoch == closeEpoch}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			for _, b := range p.AcknowledgementBatches {
				acks.add(sharePartition{t.TopicID, p.Partition}, ackBatch(b))
			}
		}
	}
	return acks
}

// sessionToFetch returns the session that a request opens or goes on with, with the partitions that it now fetches.
func (c *conn) sessionToFetch(ctx context.Context, req *kmsg.ShareFetchRequest, acks *shareAcks) (s *shareSession, err error) {
	h := shareHeader{req.GroupID, req.MemberID, req.ShareSessionEpoch}
	if err := h.check(ctx); err != nil {
		return nil, err
	}
	switch {
	case h.epoch != openEpoch:
		s, err = c.continueShareSession(ctx, h)
	case len(acks.partitions) > 0:
		err = errs.InvalidRequest.New("a request that opens a share session has no records to acknowledge")
	default:
		s, err = c.openShareSession(ctx, h)
	}
	if err != nil {
		return nil, err
	}
	if req.IsRenewAck && (req.MaxRecords != 0 || req.MaxBytes != 0 || req.MinBytes != 0 || req.MaxWaitMillis != 0) {
		return nil, errs.InvalidRequest.New("a request that renews locks must not ask for records, or wait")
	}
	if err := s.update(req); err != nil {
		c.closeShareSession(ctx)
		return nil, err
	}
	return s, nil
}

// A shareFetch gathers the response to one ShareFetch. It is a delivery.Receiver, and converts records into the connection's
// buffer for them.
type shareFetch struct {
	conn     *conn
	maxBytes int
	reserve  func(bytes int64) bool
	results  map[sharePartition]*shareResult
	// lastTopic is the id of the topic that the last records were from, and lastUUID its uuid.
	lastTopic string
	lastUUID  uuid
}

// A shareResult is one partition's part of the response.
type shareResult struct {
	kmsg.ShareFetchResponseTopicPartition
	batches []acquiredBatch // in the order that they were granted
}

// An acquiredBatch is a batch in the connection's buffer. The client has acquired all of its records.
type acquiredBatch struct {
	kmsg.ShareFetchResponseTopicPartitionAcquiredRecord
	start, end int
}

func (f *shareFetch) result(p sharePartition) *shareResult {
	if f.results[p] == nil {
		result := new(shareResult)
		result.Partition, result.Records = p.index, []byte{}
		result.CurrentLeader.LeaderID, result.CurrentLeader.LeaderEpoch = -1, -1
		f.results[p] = result
	}
	return f.results[p]
}

// addResults gives the response an entry for each partition that the request names, and for the session's others that cannot be
// fetched. It reports whether it has added an error.
func (f *shareFetch) addResults(s *shareSession, req *kmsg.ShareFetchRequest) (refused bool) {
	report := func(p sharePartition, refusal error) {
		result := f.result(p)
		result.ErrorCode, result.ErrorMessage = f.conn.refusal(nil, refusal)
		refused = refused || refusal != nil
	}
	for _, named := range req.Topics {
		for _, p := range named.Partitions {
			var refusal error
			if t := s.topics[named.TopicID]; t != nil { // Otherwise the request forgets the topic too.
				refusal = t.partitionRefusal(p.Partition)
			}
			report(sharePartition{named.TopicID, p.Partition}, refusal)
		}
	}
	most := len(f.results) + maxUnnamedRefusals
	for id, t := range s.topics {
		for index := range t.partitions {
			if p := (sharePartition{id, index}); !t.canFetch(index) && len(f.results) < most && f.results[p] == nil {
				report(p, t.partitionRefusal(index))
			}
		}
	}
	return refused
}

// Reserve implements delivery.Receiver.
func (f *shareFetch) Reserve(workingBytes int64) bool {
	if f.conn.claim.Tight() {
		f.maxBytes = min(f.maxBytes, tightBytes)
	}
	return f.reserve(int64(max(f.maxBytes, 0)) + workingBytes)
}

// Release implements delivery.Receiver.
func (f *shareFetch) Release() { f.conn.claim.Hold(0) }

// Take implements delivery.Receiver. The first batch of a response always fits.
func (f *shareFetch) Take(pulled delivery.Pulled) bool {
	buffer, h := &f.conn.fetched, pulled.Frame.Header()
	start, likely := len(buffer.Bytes), records.HeaderSize+h.PayloadSize+h.PayloadSize/4
	if start+likely > cap(buffer.Bytes) {
		buffer.Grow(max(start+likely, min(2*start, f.maxBytes)))
	}
	encoded, _, err := new(records.Encoder).Append(buffer.Bytes, pulled.Frame)
	if err != nil || start > 0 && len(encoded) > f.maxBytes { // Only a compressed frame can fail, and these are plain.
		buffer.Bytes = encoded[:start]
		return false
	}
	buffer.Bytes = encoded
	records.SetBaseOffset(encoded[start:], pulled.Offset)
	if pulled.Partition.TopicID != f.lastTopic {
		f.lastTopic, f.lastUUID = pulled.Partition.TopicID, uuidOf(pulled.Partition.TopicID)
	}
	acquired := acquiredBatch{start: start, end: len(encoded)}
	acquired.FirstOffset, acquired.LastOffset = pulled.Offset, pulled.Offset+int64(h.Count)-1
	acquired.DeliveryCount = int16(min(pulled.Failures, math.MaxInt16-1) + 1)
	result := f.result(sharePartition{f.lastUUID, pulled.Partition.Index})
	result.batches = append(result.batches, acquired)
	return true
}

// finish returns the response's topics.
func (f *shareFetch) finish() (topics []kmsg.ShareFetchResponseTopic) {
	inOrder := slices.SortedFunc(maps.Keys(f.results), func(a, b sharePartition) int {
		return cmp.Or(bytes.Compare(a.topic[:], b.topic[:]), cmp.Compare(a.index, b.index))
	})
	for _, p := range inOrder {
		if len(topics) == 0 || topics[len(topics)-1].TopicID != p.topic {
			topics = append(topics, kmsg.ShareFetchResponseTopic{TopicID: p.topic})
		}
		topic := &topics[len(topics)-1]
		topic.Partitions = append(topic.Partitions, f.results[p].finish(f.conn.fetched.Bytes))
	}
	return topics
}

// finish puts the partition's batches in the order of their offsets, as clients require.
func (r *shareResult) finish(buffer []byte) kmsg.ShareFetchResponseTopicPartition {
	slices.SortFunc(r.batches, func(a, b acquiredBatch) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	adjacent, size := true, 0
	for i, b := range r.batches {
		adjacent, size = adjacent && (i == 0 || r.batches[i-1].end == b.start), size+b.end-b.start
		n := len(r.AcquiredRecords) - 1
		if n >= 0 && r.AcquiredRecords[n].LastOffset+1 == b.FirstOffset && r.AcquiredRecords[n].DeliveryCount == b.DeliveryCount {
			r.AcquiredRecords[n].LastOffset = b.LastOffset
		} else {
			r.AcquiredRecords = append(r.AcquiredRecords, b.ShareFetchResponseTopicPartitionAcquiredRecord)
		}
	}
	if adjacent && size > 0 {
		r.Records = buffer[r.batches[0].start:][:size]
		return r.ShareFetchResponseTopicPartition
	}
	r.Records = make([]byte, 0, size)
	for _, b := range r.batches {
		r.Records = append(r.Records, buffer[b.start:b.end]...)
	}
	return r.ShareFetchResponseTopicPartition
}
