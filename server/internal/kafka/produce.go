package kafka

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/ctxtime"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/kafkaconfig"
	"github.com/arusmq/arus/server/internal/auth"
	"github.com/arusmq/arus/server/internal/broker"
	"github.com/arusmq/arus/server/internal/kafka/records"
	"github.com/arusmq/arus/transactions"
)

const (
	// maxProduceEntries bounds the topics and partitions that one Produce request names, together. A small broker takes fewer.
	maxProduceEntries = 1 << 16
	// maxNameBytes is more than any topic's name has. A request with a longer one is not answered.
	maxNameBytes = 1 << 10
	// overloadPause is how long a connection is not read after a batch that the broker had no memory for. Otherwise a client
	// that retries at once would keep the broker busy discarding its batches.
	overloadPause = 500 * time.Millisecond
	// firstZstdProduce is the first version of Produce that may have zstd.
	firstZstdProduce = 7
)

var produceCodes = errorCodes{
	errs.BatchMalformed: kerr.InvalidRecord,
	errs.BatchTooLarge:  kerr.MessageTooLarge, // Java's producer splits such a batch, and sends it again.
	errs.RecordTooLarge: kerr.MessageTooLarge,
	errs.SequenceGap:    kerr.OutOfOrderSequenceNumber,
	errs.StaleEpoch:     kerr.InvalidProducerEpoch,

	errs.ProducerFenced:   kerr.InvalidProducerEpoch,
	errs.UnknownProducer:  kerr.InvalidProducerIDMapping,
	errs.TransactionEnded: kerr.InvalidTxnState,
}

var (
	errNoTransactionalID = as(kerr.TransactionalIDAuthorizationFailed,
		errs.InvalidRequest.New("the batch is part of a transaction, and its request has no transactional id"))
	errOutsideTransaction = as(kerr.InvalidTxnState,
		errs.InvalidRequest.New("the batch has a transactional producer's id, and is not part of a transaction"))
)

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
	// producerName is empty unless the request has a transactional id.
	producerName string
	// refusal fails every batch, if it is set.
	refusal error
	topics  []*producedTopic
	// overloaded means that the broker had no memory for some batch.
	overloaded bool
	// response has the cost of the results so far.
	response *response
	pending  sync.WaitGroup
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
	p := &production{conn: c, version: version, response: res}
	defer res.charge.release()
	if version >= 3 {
		p.producerName = producerName(r.string(math.MaxInt16))
		res.cost += int64(len(p.producerName))
	}
	p.acks = r.int16()
	r.int32() // The timeout is not used: a write ends when its partition commits it or loses its leader.
	if p.acks < -1 || p.acks > 1 {
		p.refusal = as(kerr.InvalidRequiredAcks, errs.InvalidRequest.New("acks is -1, 0 or 1, not %d", p.acks))
	}
	for topics := r.length(); topics > 0 && p.countEntry(r); topics-- {
		topic := &producedTopic{name: r.string(maxNameBytes)}
		p.topics = append(p.topics, topic)
		res.cost += int64(len(topic.name))
		for partitions := r.length(); partitions > 0 && p.countEntry(r); partitions-- {
			p.readBatch(r, topic)
			c.allowReading(frameTimeout) // The client is not to blame for any wait to store the batch.
			r.skipTags()
		}
		r.skipTags()
	}
	r.skipTags()
	r.skip(r.left)
	res.finish = p.finish
	if r.err != nil { // The client gets no response, and so counts the outcome as unknown.
		res.finish = func() (kmsg.Response, error) {
			p.pending.Wait()
			return nil, nil
		}
	}
	c.enqueue(res)
	if p.overloaded && r.err == nil {
		ctxtime.Sleep(c.ctx, overloadPause)
	}
	return r.err
}

// countEntry counts a topic or a partition, and reports whether reading may go on.
func (p *production) countEntry(r *frameReader) bool {
	c, res := p.conn, p.response
	res.cost += entryCost
	switch {
	case r.err != nil || res.cost <= unchargedCost:
	case res.cost > min(maxProduceEntries*entryCost, c.server.Requests.Limit/2): // Its batches need room too.
		r.err = errs.LimitExceeded.New("a Produce request names too many topics and partitions; send fewer at a time")
	default:
		r.err = c.raise(&res.charge, res.cost, int(res.cost))
	}
	return r.err == nil
}

// readBatch reads one partition's records, and starts to store them.
func (p *production) readBatch(r *frameReader, topic *producedTopic) {
	c := p.conn
	result := &producedPartition{index: r.int32()}
	topic.partitions = append(topic.partitions, result)
	size := max(r.length(), 0)
	refusal := p.refusal
	if refusal == nil && size > batch.MaxFrameSize {
		refusal = errs.BatchTooLarge.New("the batch has %d bytes, and no topic takes more than %d", size, batch.MaxRecordBytes)
	}
	if refusal == nil && c.producer.stream == nil {
		c.producer.stream, refusal = c.server.Broker.NewProducer(c.identity.ctx)
	}
	if refusal == nil && c.server.Broker.Serving().Err() != nil {
		refusal = broker.ErrDraining
	}
	wanted := size
	if refusal != nil {
		wanted = min(size, records.HeaderSize)
	}
	sent, overload := c.readPayload(r, wanted, unchargedBytes)
	defer sent.free()
	p.overloaded = p.overloaded || overload != nil
	refusal = cmp.Or(refusal, p.checkTransactional(sent.Bytes))
	// A batch may arrive long after its request began. The caller's context ends only a moment after its credentials do,
	// so they are checked here.
	switch refusal = cmp.Or(refusal, overload, c.identity.caller.Check()); {
	case r.err != nil:
	case refusal != nil:
		c.server.Meter.BatchFailed(refusal)
		result.outcome.Err = refusal
		// Its producer's later batches must still wait for it.
		_, end := c.producer.guard.begin(topic.name, result.index, records.ProducerOf(sent.Bytes))
		end(refusal)
		unread := size - len(sent.Bytes)
		sent.free()
		r.skip(unread)
	default:
		p.store(topic.name, result, sent)
	}
}

// checkTransactional checks that a batch is part of a transaction if its producer is transactional, and that its request then
// names the producer. Any reader sees a producer's id and sequence. Without this check, another writer could use them up, and
// the transaction's own batch would be taken for a repeat.
func (p *production) checkTransactional(sent []byte) error {
	switch transactional := records.IsTransactional(sent); {
	case transactional && p.producerName == "":
		return errNoTransactionalID
	case !transactional && records.ProducerOf(sent).ID >= transactions.KafkaIDBit:
		return errOutsideTransaction
	}
	return nil
}

// store starts to store a batch. Its result is set when that ends.
func (p *production) store(topic string, result *producedPartition, sent *payload) {
	c := p.conn
	numbering := records.ProducerOf(sent.Bytes)
	knownOnly, end := c.producer.guard.begin(topic, result.index, numbering)
	var topicID string
	var packed *records.Packed
	convert := func(to *arusv1.Topic) (batch.Frame, batch.Times, error) {
		rules := rulesOf(to)
		var converted records.Buffer
		decoded, err := p.decode(&converted, sent.Bytes, rules)
		topicID, packed, result.appendTime = to.GetId(), decoded.Packed, rules.AppendTime
		return decoded.Frame, decoded.Times, cmp.Or(err, p.keep(sent, converted))
	}
	p.pending.Add(1)
	send := broker.Send{Topic: topic, Partition: &result.index, Convert: convert, KnownProducerOnly: knownOnly}
	if records.IsTransactional(sent.Bytes) {
		send.KafkaProducer = &broker.KafkaProducer{
			Name: p.producerName, ID: numbering.ID, Epoch: numbering.Epoch, EpochPerTransaction: p.version >= firstKIP890Produce,
		}
	}
	c.producer.stream.Send(c.identity.ctx, send, func(outcomes []broker.Outcome) {
		defer p.pending.Done()
		result.outcome = outcomes[0]
		end(result.outcome.Err)
		if stored := result.outcome.Stored; result.outcome.Err == nil && packed != nil && !stored.Duplicate {
			c.server.cache.Put(records.Partition{TopicID: topicID, Index: result.index}, stored.BaseOffset, packed)
		}
	})
}

// keep puts a converted batch in the place of the one that was sent, and under its charge, since it may have to wait for
// room among the broker's pending batches. A batch that has grown much needs more of the memory, and may be refused.
func (p *production) keep(sent *payload, converted records.Buffer) error {
	before, after := len(sent.Bytes), len(converted.Bytes)
	sent.Free()
	sent.Buffer = converted
	if after <= 2*max(before, unchargedBytes) {
		return nil
	}
	return p.conn.raise(&sent.charge, int64(after), after)
}

func rulesOf(topic *arusv1.Topic) records.Rules {
	rules := records.Rules{MaxRecordBytes: kafkaconfig.RecordLimit(topic), AppendTime: kafkaconfig.UsesAppendTime(topic)}
	if before, after, limited := kafkaconfig.TimestampLimits(topic); limited {
		rules.Times = records.TimesAround(time.Now(), before, after)
	}
	return rules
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
		release, err := p.conn.server.awaitInflating(p.conn.identity.ctx, int64(size)*copies)
		if err != nil {
			return records.Decoded{}, err
		}
		defer release()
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
	if err := p.conn.producer.guard.check(); err != nil {
		return res, lastWords{err}
	}
	return res, nil
}

func (p *production) describe(result *producedPartition) kmsg.ProduceResponseTopicPartition {
	part := kmsg.NewProduceResponseTopicPartition()
	part.Partition = result.index
	if err := result.outcome.Err; err != nil {
		part.BaseOffset = -1
		part.ErrorCode, part.ErrorMessage = p.conn.explain(produceCodes, err)
		if part.ErrorCode == kerr.InvalidTxnState.Code && p.version >= firstAbortableProduce {
			part.ErrorCode = kerr.TransactionAbortable.Code
		}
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
	if req.TransactionalID != nil {
		c.initTransactionalProducer(ctx, req, res)
		return nil
	}
	if err := cmp.Or(auth.CallerOf(ctx).OnSomeTopic(auth.Produce), checkIDAndEpoch(req)); err != nil {
		codes := errorCodes{errs.Forbidden: kerr.ClusterAuthorizationFailed, errs.Unauthenticated: kerr.ClusterAuthorizationFailed}
		res.ErrorCode, res.ProducerID, res.ProducerEpoch = c.code(codes, err), -1, -1
		return nil
	}
	res.ProducerID = rand.Int64N(transactions.KafkaIDBit)
	return nil
}

func checkIDAndEpoch(req *kmsg.InitProducerIDRequest) error {
	if (req.ProducerID == -1) != (req.ProducerEpoch == -1) {
		return errs.InvalidRequest.New("a producer gives both its id and its epoch, or neither")
	}
	return nil
}
