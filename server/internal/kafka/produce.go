package kafka

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/auth"
	"github.com/arusmq/arus/server/internal/broker"
	"github.com/arusmq/arus/server/internal/kafka/records"
)

const (
	// maxProduceEntries bounds the topics and partitions that one Produce request names, together.
	maxProduceEntries = 1 << 16
	// entryCost is about the memory of the result for each of them.
	entryCost = 512
	// maxNameBytes is more than any topic's name has. A request with a longer one is not answered.
	maxNameBytes = 1 << 10
	// firstZstdProduce is the first version of Produce that may have zstd.
	firstZstdProduce = 7
)

var produceCodes = errorCodes{
	errs.BatchMalformed: kerr.InvalidRecord,
	errs.BatchTooLarge:  kerr.MessageTooLarge, // Java's producer splits such a batch, and sends it again.
	errs.RecordTooLarge: kerr.MessageTooLarge,
	errs.SequenceGap:    kerr.OutOfOrderSequenceNumber,
	errs.StaleEpoch:     kerr.InvalidProducerEpoch,
}

// A producer is a connection's state for producing.
type producer struct {
	stream *broker.Producer // nil until it is needed
	guard  sequenceGuard
}

// A production is one Produce request whose batches are being stored.
type production struct {
	conn    *conn
	version int16
	acks    int16
	// refusal fails every batch, if it is set.
	refusal error
	topics  []*producedTopic
	entries int
	pending sync.WaitGroup
}

type producedTopic struct {
	name       string
	partitions []*producedPartition
}

type producedPartition struct {
	index      int32
	appendTime bool // its records have the time of their append
	outcome    broker.Outcome
}

// readProduce reads a Produce request one batch at a time, and starts to store each. It does not wait for them.
//
// kmsg does not decode this request, since that would need all of it in memory at once.
func (c *conn) readProduce(r *frameReader, version int16, res *response) error {
	p := &production{conn: c, version: version}
	transactional := version >= 3 && r.string(math.MaxInt16) != ""
	p.acks = r.int16()
	r.int32() // The timeout is not used: a write ends when its partition commits it or loses its leader.
	switch {
	case transactional:
		p.refusal = errNoTransactions
	case p.acks < -1 || p.acks > 1:
		p.refusal = as(kerr.InvalidRequiredAcks, errs.InvalidRequest.New("acks is -1, 0 or 1, not %d", p.acks))
	}
	for topics := r.length(); topics > 0 && p.countEntry(r); topics-- {
		topic := &producedTopic{name: r.string(maxNameBytes)}
		p.topics = append(p.topics, topic)
		for partitions := r.length(); partitions > 0 && p.countEntry(r); partitions-- {
			p.readBatch(r, topic)
			r.skipTags()
		}
		r.skipTags()
	}
	r.skipTags()
	r.skip(r.left)
	res.cost, res.finish = int64(p.entries)*entryCost, p.finish
	if r.err != nil { // The client gets no response, and so counts the outcome as unknown.
		res.finish = func() (kmsg.Response, error) {
			p.pending.Wait()
			return nil, nil
		}
	}
	c.enqueue(res)
	return r.err
}

// countEntry counts a topic or a partition, and reports whether reading may go on.
func (p *production) countEntry(r *frameReader) bool {
	p.entries++
	if r.err == nil && p.entries > maxProduceEntries {
		r.err = errs.LimitExceeded.New("a Produce request names at most %d topics and partitions", maxProduceEntries)
	}
	return r.err == nil
}

// readBatch reads one partition's records, and starts to store them.
func (p *production) readBatch(r *frameReader, topic *producedTopic) {
	c := p.conn
	c.allowReading(frameTimeout)
	result := &producedPartition{index: r.int32()}
	topic.partitions = append(topic.partitions, result)
	size := max(r.length(), 0)
	refusal := p.refusal
	if refusal == nil && size > batch.MaxFrameSize {
		refusal = errs.BatchTooLarge.New("the batch has %d bytes, and no topic takes more than %d", size, batch.MaxRecordBytes)
	}
	if refusal == nil && c.producer.stream == nil {
		c.producer.stream, refusal = c.server.Broker.OpenProducer(c.identity.ctx)
	}
	if refusal == nil && c.server.Broker.Serving().Err() != nil {
		refusal = broker.ErrDraining
	}
	if refusal != nil {
		c.server.Meter.BatchFailed(refusal)
		result.outcome.Err = refusal
		r.err = p.skipBatch(r, topic.name, result.index, size)
		return
	}
	sent := r.payload(size, c.server.Requests)
	defer sent.free()
	if r.err == nil {
		r.err = p.store(topic.name, result, &sent)
	}
}

// skipBatch passes a batch that is refused unread. Its producer's later batches must still wait for it.
func (p *production) skipBatch(r *frameReader, topic string, partition int32, size int) error {
	start := r.payload(min(size, records.HeaderSize), p.conn.server.Requests)
	defer start.free()
	r.skip(size - len(start.bytes))
	if r.err != nil {
		return r.err
	}
	_, _, err := p.conn.producer.begin(topic, partition, start.bytes)
	return err
}

// begin tells the guard of a batch, if it is from an idempotent producer. It returns what to call once the batch is stored.
func (p *producer) begin(topic string, partition int32, sent []byte) (knownOnly bool, stored func(), err error) {
	numbering := records.ProducerOf(sent)
	if numbering.ID < 0 {
		return false, func() {}, nil
	}
	key := sequenceKey{topic, partition, numbering.ID}
	knownOnly, err = p.guard.begin(key, numbering)
	return knownOnly, func() { p.guard.stored(key) }, err
}

// store starts to store a batch. Its result is set when that ends. An error closes the connection.
func (p *production) store(topic string, result *producedPartition, sent *payload) error {
	c := p.conn
	knownOnly, noteStored, err := c.producer.begin(topic, result.index, sent.bytes)
	if err != nil {
		return err
	}
	converted := records.NewBuffer(0)
	defer converted.Free()
	var topicID string
	var packed *records.Packed
	convert := func(to *arusv1.Topic) (batch.Frame, error) {
		rules := rulesOf(to.GetConfig())
		decoded, err := p.decode(converted, sent.bytes, rules)
		sent.charge(cap(converted.Bytes)) // The frame may have to wait for room among the broker's pending batches.
		topicID, packed, result.appendTime = to.GetId(), decoded.Packed, rules.AppendTime
		return decoded.Frame, err
	}
	p.pending.Add(1)
	send := broker.Send{Topic: topic, Partition: &result.index, Convert: convert, KnownProducerOnly: knownOnly}
	c.producer.stream.Send(c.identity.ctx, send, func(outcomes []broker.Outcome) {
		defer p.pending.Done()
		result.outcome = outcomes[0]
		if result.outcome.Err != nil {
			return
		}
		noteStored()
		if stored := result.outcome.Stored; packed != nil && !stored.Duplicate {
			c.server.cache.Put(records.Partition{TopicID: topicID, Index: result.index}, stored.BaseOffset, packed)
		}
	})
	return nil
}

func rulesOf(config *arusv1.TopicConfig) records.Rules {
	return records.Rules{MaxRecordBytes: int(config.GetMaxRecordBytes())}
}

// decode checks a batch and converts it. For a compressed one it first waits for memory.
func (p *production) decode(buf *records.Buffer, sent []byte, rules records.Rules) (records.Decoded, error) {
	incoming, err := records.Open(sent)
	if err != nil {
		return records.Decoded{}, err
	}
	if incoming.IsZstd() && p.version < firstZstdProduce {
		return records.Decoded{}, as(kerr.UnsupportedCompressionType, errs.BatchMalformed.New("zstd needs version %d of Produce", firstZstdProduce))
	}
	if size := incoming.InflatedBytes(rules); size > 0 {
		const copies = 2 // in Kafka's form, and in Arus's
		server, ctx := p.conn.server, p.conn.identity.ctx
		cost := min(int64(size)*copies, server.Shares.KafkaInflated)
		if server.inflating.Acquire(ctx, cost) != nil {
			return records.Decoded{}, context.Cause(ctx)
		}
		defer server.inflating.Release(cost)
	}
	return incoming.Decode(buf, rules)
}

// finish waits for every batch, and returns the response. With acks=0 there is none, and the only way to report a failure
// is to close the connection.
func (p *production) finish() (kmsg.Response, error) {
	p.pending.Wait()
	res := &kmsg.ProduceResponse{Version: p.version}
	for _, topic := range p.topics {
		t := kmsg.ProduceResponseTopic{Topic: topic.name}
		for _, result := range topic.partitions {
			if p.acks == 0 && result.outcome.Err != nil {
				return nil, result.outcome.Err
			}
			t.Partitions = append(t.Partitions, p.describe(result))
		}
		res.Topics = append(res.Topics, t)
	}
	if p.acks == 0 {
		return nil, nil
	}
	return res, nil
}

func (p *production) describe(result *producedPartition) kmsg.ProduceResponseTopicPartition {
	part := kmsg.NewProduceResponseTopicPartition()
	part.Partition = result.index
	if err := result.outcome.Err; err != nil {
		part.BaseOffset = -1
		part.ErrorCode, part.ErrorMessage = p.conn.explain(produceCodes, err)
		return part
	}
	stored := result.outcome.Stored
	part.BaseOffset, part.LogStartOffset = stored.BaseOffset, stored.StartOffset
	if result.appendTime {
		part.LogAppendTime = stored.AppendTime
	}
	return part
}

// initProducerID gives an idempotent producer a random id, as Arus's own producers choose theirs. Nothing is stored until
// its first batch.
func (c *conn) initProducerID(ctx context.Context, req *kmsg.InitProducerIDRequest, res *kmsg.InitProducerIDResponse) error {
	err := auth.CallerOf(ctx).OnSomeTopic(auth.Produce)
	if err == nil && req.TransactionalID != nil {
		err = errNoTransactions
	}
	if err != nil {
		codes := errorCodes{errs.Forbidden: kerr.ClusterAuthorizationFailed, errs.Unauthenticated: kerr.ClusterAuthorizationFailed}
		res.ErrorCode, res.ProducerID, res.ProducerEpoch = c.code(codes, err), -1, -1
		return nil
	}
	res.ProducerID = rand.Int64()
	return nil
}
