package arus

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"
)

const (
	// defaultOutputTimeout is short because a consumer opens a transaction only for handlers that have returned.
	defaultOutputTimeout = 10 * time.Second

	// The overhead, in bytes, that is charged for an Output, for each of its records and for each of their headers.
	outputCost       = 160
	outputRecordCost = 224
	outputHeaderCost = 48
)

// An ExactlyOnceHandler is a [Handler] that sends records to out. If it returns nil, they are committed in one
// transaction with r's offset or ack. Otherwise they are dropped, and r is retried or dead-lettered as usual.
//
// The handler can run more than once for a record, as after a crash, but readers get the output of only one run.
// Anything else that it does, such as writing to a database, is still at least once.
type ExactlyOnceHandler func(ctx context.Context, r *Record, out *Output) error

// NewExactlyOnceConsumer is NewConsumer for a handler whose sends commit together with its record. Many records share a
// transaction: those that finish while one commits form the next. Outputs keep the order of their inputs' partition, or
// in a queue group that of their key.
//
// output sets up the producer of those transactions. Its BufferBytes also bounds the outputs that wait for one. It needs
// no Name. With a name that only this member uses, readers do not wait for the Timeout after a crash and a restart.
func (c *Client) NewExactlyOnceConsumer(ctx context.Context, cfg ConsumerConfig, output TransactionalProducerConfig, handler ExactlyOnceHandler,
) (*Consumer, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	if handler == nil {
		return nil, errNoHandler()
	}
	output.Timeout = cmp.Or(output.Timeout, defaultOutputTimeout)
	producer, err := c.NewTransactionalProducer(ctx, output)
	if err != nil {
		return nil, err
	}
	consumer, err := c.join(ctx, cfg, producer, func(ctx context.Context, r *Record, out *Output) (err error) {
		defer func() {
			if failed := out.close(); err == nil {
				err = failed
			}
		}()
		return handler(ctx, r, out)
	})
	if err != nil {
		_ = producer.Close(ctx) // It has begun no transaction.
	}
	return consumer, err
}

// An Output collects what an exactly-once handler sends for one record. It is safe for concurrent use, until the handler
// returns.
type Output struct {
	producer *Producer
	id       recordID
	input    Receipt // where the handled record is stored
	attempt  int

	// mu guards these until the handler has returned. They do not change afterwards.
	mu      sync.Mutex
	closed  bool
	failure error // why the first send that failed did
	records []outputRecord
	first   [1]outputRecord // backs records, to save an allocation
	cost    int

	// Guarded by the consumer's lock.
	epoch    *epoch // nil in a queue group
	done     bool   // it is committed or dropped
	refusals int    // how many commits that had it were aborted
}

type outputRecord struct {
	Record
	to   int32      // a partition, or anyPartition
	span trace.Span // the sender's, if tracing is on
}

// Send copies r, to be stored once the handler has returned nil. The record's key decides its partition. Send waits only
// to look up a topic that is new to the consumer.
//
// If r can never be stored, as when it is too large or its topic does not exist, the handled record fails, even if the
// handler returns nil. Send returns that error if it can tell already. One handler's records may total up to the
// producer's BufferBytes.
func (o *Output) Send(ctx context.Context, r *Record) error { return o.send(ctx, anyPartition, r) }

// SendTo is Send to a given partition, whatever the key.
func (o *Output) SendTo(ctx context.Context, partition int32, r *Record) error {
	if partition < 0 {
		return o.fail(errNegativePartition(partition))
	}
	return o.send(ctx, partition, r)
}

func (o *Output) send(ctx context.Context, partition int32, r *Record) error {
	r = withScheduleHeaders(r)
	r = withTTLHeader(r)
	if err := o.producer.checkRecord(ctx, partition, r); err != nil {
		return o.fail(err)
	}
	record := outputRecord{to: partition}
	cost := outputRecordCost + copyRecord(&record.Record, r)
	if o.producer.client.tracer != nil {
		record.span = trace.SpanFromContext(ctx)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	switch limit := o.producer.cfg.BufferBytes; {
	case o.closed:
		return ErrTransactionEnded.errorf("the handler has returned, so its Output takes no more records")
	case len(o.records) == 0:
		o.records, o.cost = o.first[:0], outputCost
	case o.cost+cost > limit:
		err := ErrLimitExceeded.errorf("the handler has sent more than %d bytes for one record; send less or raise BufferBytes", limit)
		o.failure = cmp.Or[error](o.failure, err)
		return err
	}
	o.records = append(o.records, record)
	o.cost += cost
	return nil
}

// fail makes the handled record fail with err, and returns err.
func (o *Output) fail(err error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.failure = cmp.Or(o.failure, err)
	return err
}

// close makes the output take no more records, and returns the error of its first send that failed.
func (o *Output) close() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	return o.failure
}

// hasRecords reports whether a handler that has returned sent anything. o may be nil.
func (o *Output) hasRecords() bool { return o != nil && len(o.records) > 0 }

// copyRecord copies the fields that a send uses, so that they share no memory with from. It returns the bytes that the copy uses.
func copyRecord(to, from *Record) int {
	size, _ := measure(from) // The caller has checked the record.
	buf := make([]byte, 0, size-len(from.Route))
	keep := func(b []byte) []byte {
		if b == nil {
			return nil
		}
		buf = append(buf, b...)
		return buf[len(buf)-len(b):]
	}
	to.Topic, to.Route, to.ProducerTime = from.Topic, strings.Clone(from.Route), from.ProducerTime
	to.Key, to.Value, to.Headers = keep(from.Key), keep(from.Value), slices.Clone(from.Headers)
	for i, h := range to.Headers {
		to.Headers[i].Name, to.Headers[i].Value = strings.Clone(h.Name), keep(h.Value)
	}
	return size + len(to.Headers)*outputHeaderCost
}

// checkRecord fails if a record can never be stored, as far as its topic's settings tell. It waits out any other failure,
// because that is not the record's fault.
func (p *Producer) checkRecord(ctx context.Context, partition int32, r *Record) error {
	for pause := (backoff{}); ; {
		_, err := p.checkAndLock(ctx, partition, r)
		if err == nil {
			p.mu.Unlock()
			return nil
		}
		if isUnstorable(err) || p.ctx.Err() != nil || !pause.wait(ctx) {
			return err
		}
	}
}

// isUnstorable reports whether a send failed because of its own record or topic, so that sending it again would not help.
func isUnstorable(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && slices.Contains([]Reason{
		ErrRecordTooLarge, ErrTopicNotFound, ErrPartitionNotFound, ErrForbidden, ErrUnroutable, ErrInvalidRequest, ErrInvalidName, errBatchMalformed,
	}, e.Reason)
}
