package arus

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/arusmq/arus/internal/batch"
)

// Compression is how a producer compresses its batches. The broker stores them compressed.
type Compression uint8

// The ways to compress. A batch that would not shrink is sent as it is.
const (
	CompressionNone Compression = iota
	CompressionZstd
	CompressionLZ4
)

const (
	defaultProducerBuffer  = 32 << 20
	defaultDeliveryTimeout = 2 * time.Minute
	// maxDeliveryTimeout is how long a broker is sure to remember a producer, and so to detect a duplicate batch.
	maxDeliveryTimeout = 15 * time.Minute

	anyPartition = -1
)

// ProducerConfig sets up a Producer. The zero value is ready.
type ProducerConfig struct {
	// Topic is where records go that name none. NewProducer checks that it exists.
	Topic string
	// Compression is none by default.
	Compression Compression
	// BufferBytes bounds the records that are not confirmed yet; one record may exceed it. The default is 32 MiB.
	BufferBytes int
	// DeliveryTimeout is how long a record is retried: 2 minutes by default, and 15 at most. When a record times out,
	// the records that wait behind it in its partition fail too.
	DeliveryTimeout time.Duration
	// Mandatory fails a record with ErrUnroutable unless it matches a binding of some group. The records sent before
	// and after such a record are still stored, in order.
	Mandatory bool
}

// A Receipt says where a record is stored. With an error, Offset is -1.
// For a scheduled record, it names the record in [Admin.CancelScheduled]. The record gets another offset when it is due.
type Receipt struct {
	Topic     string
	Partition int32
	Offset    int64
}

// A Callback gets the result of sending a record. A nil error means that the record is durable. An error that matches
// ErrOutcomeUnknown means that it may be stored. Any other error means that it is not.
//
// A producer's callbacks run one at a time, in each partition's order. A record
// holds its room in the buffer until its callback returns, so a callback must
// not wait for the producer, as Send, Flush and Close can.
type Callback func(Receipt, error)

// A Producer stores records. It sends at once when a partition is idle, and
// batches what arrives meanwhile. Its retries never store a record twice or out
// of order. It is safe for concurrent use.
type Producer struct {
	client *Client
	cfg    ProducerConfig

	ctx          context.Context // ends when the producer stops
	stop         context.CancelCauseFunc
	stopped      chan struct{} // closed after the last callback
	helpers      sync.WaitGroup
	callbacksDue signal // raised when a batch is added to finished

	mu       sync.Mutex
	closed   error // why Send is refused
	topics   map[string]*topic
	latest   *topic               // the topic of the last record, or nil
	headers  []batch.RecordHeader // scratch space for the record being added
	buffered int
	room     chan struct{} // closed when the buffer shrinks; nil if nobody waits

	// transaction is the one that all the batches belong to. It is nil unless a TransactionalProducer owns this producer.
	transaction *Transaction

	active   map[*partitionQueue]struct{} // the partition queues that have batches
	fallback *route
	direct   map[uint64]*route // by node id
	lastSend uint64

	finished   []*producerBatch // batches whose callbacks are due
	lastBatch  uint64
	batches    int // how many batches are opened and have not finished their callbacks
	flushes    []*flush
	unreported unreported
}

// NewProducer returns a producer once a broker has answered. ctx bounds only that wait.
func (c *Client) NewProducer(ctx context.Context, cfg ProducerConfig) (*Producer, error) {
	switch {
	case cfg.Compression > CompressionLZ4:
		return nil, ErrInvalidRequest.errorf("Compression is %d; use CompressionNone, CompressionZstd or CompressionLZ4", cfg.Compression)
	case cfg.BufferBytes < 0:
		return nil, ErrInvalidRequest.errorf("BufferBytes is %d; use a positive size, or 0 for the default", cfg.BufferBytes)
	case cfg.DeliveryTimeout < 0 || cfg.DeliveryTimeout > maxDeliveryTimeout:
		return nil, ErrInvalidRequest.errorf("DeliveryTimeout is %v; use up to %v, or 0 for the default", cfg.DeliveryTimeout, maxDeliveryTimeout)
	}
	cfg.BufferBytes = cmp.Or(cfg.BufferBytes, defaultProducerBuffer)
	cfg.DeliveryTimeout = cmp.Or(cfg.DeliveryTimeout, defaultDeliveryTimeout)
	p := &Producer{
		client:       c,
		cfg:          cfg,
		stopped:      make(chan struct{}),
		callbacksDue: newSignal(),
		topics:       map[string]*topic{},
		active:       map[*partitionQueue]struct{}{},
		fallback:     newRoute(0),
		direct:       map[uint64]*route{},
	}
	var err error
	if cfg.Topic == "" {
		_, err = c.metadata(ctx, query, "", false)
	} else {
		err = p.lookUp(ctx, query, cfg.Topic)
	}
	if err != nil {
		return nil, err
	}
	p.ctx, p.stop = context.WithCancelCause(c.ctx)
	go p.run()
	go p.runCallbacks()
	return p, nil
}

// Send copies r into the buffer and returns. The record's key decides its
// partition; records with no key go to each partition in turn, a batch at a time.
// A compacted topic takes no record without a key.
//
// Send waits while the buffer is full, and also to look up a topic that is new to the producer. ctx bounds both waits.
// If Send returns an error, the record is not stored and done is not called. Otherwise done is called once. If done is
// nil, Flush or Close reports the record's failure instead.
func (p *Producer) Send(ctx context.Context, r *Record, done Callback) error {
	return p.send(ctx, nil, anyPartition, r, done)
}

// SendTo is Send to a given partition, whatever the key.
func (p *Producer) SendTo(ctx context.Context, partition int32, r *Record, done Callback) error {
	if partition < 0 {
		return errNegativePartition(partition)
	}
	return p.send(ctx, nil, partition, r, done)
}

// SendSync sends r and waits until it is durable. If ctx ends first, the record
// may still be stored. Concurrent calls share batches.
func (p *Producer) SendSync(ctx context.Context, r *Record) (Receipt, error) {
	if err := ctx.Err(); err != nil {
		return Receipt{Offset: -1}, err
	}
	var receipt Receipt
	result := make(chan error, 1)
	err := p.Send(ctx, r, func(r Receipt, err error) {
		receipt = r
		result <- err
	})
	if err != nil {
		return Receipt{Offset: -1}, err
	}
	select {
	case err := <-result:
		return receipt, err
	case <-ctx.Done():
		return Receipt{Offset: -1}, interrupted(ctx)
	}
}

// send buffers a record. tx is the transaction that it belongs to, or nil.
func (p *Producer) send(ctx context.Context, tx *Transaction, partition int32, r *Record, done Callback) error {
	r = withScheduleHeaders(r)
	r = withTTLHeader(r)
	if p.client.tracer != nil {
		return p.sendTraced(ctx, tx, partition, r, done)
	}
	return p.enqueue(ctx, tx, partition, r, recordInfo{done: done})
}

func (p *Producer) enqueue(ctx context.Context, tx *Transaction, partition int32, r *Record, n recordInfo) error {
	for {
		t, err := p.checkAndLock(ctx, partition, r)
		switch {
		case err != nil:
			return err
		case tx != nil && tx.refusal != nil:
			refusal := tx.refusal
			p.mu.Unlock()
			return refusal
		case p.buffered < p.cfg.BufferBytes:
			p.add(t, partition, r, n)
			p.mu.Unlock()
			return nil
		}
		if err := p.unlockAndAwaitRoom(ctx); err != nil {
			return err
		}
	}
}

// checkAndLock checks a record against its topic's settings, and returns that topic with the lock held. On an error the
// lock is not held.
func (p *Producer) checkAndLock(ctx context.Context, partition int32, r *Record) (*topic, error) {
	size, err := measure(r)
	if err != nil {
		return nil, err
	}
	scheduled, err := checkSchedule(r)
	if err != nil {
		return nil, err
	}
	name := cmp.Or(r.Topic, p.cfg.Topic)
	for rechecked := false; ; {
		p.mu.Lock()
		t := p.known(name)
		switch {
		case p.closed != nil:
			p.mu.Unlock()
			return nil, p.closed
		case t == nil:
			p.mu.Unlock()
			if err := p.discover(ctx, name); err != nil {
				return nil, err
			}
		case scheduled && !t.canSchedule:
			p.mu.Unlock()
			if rechecked || !p.recheck(ctx, name) {
				return nil, ErrUpgradeRequired.errorf("scheduling a record needs the feature %q; upgrade every broker of the cluster", scheduleFeature)
			}
			rechecked = true
		case size > t.maxRecordBytes || int(partition) >= len(t.queues) || t.compacted && r.Key == nil || !t.canExpire && hasTTL(r):
			refusal := t.refuse(partition, size, r)
			p.mu.Unlock()
			if rechecked || !p.recheck(ctx, name) {
				return nil, refusal
			}
			rechecked = true
		default:
			return t, nil
		}
	}
}

func errNegativePartition(partition int32) *Error {
	return ErrPartitionNotFound.errorf("there is no partition %d; partitions count from 0", partition)
}

// measure returns r's size. It returns an error if r is invalid, since a broker would refuse the whole batch that held
// r.
func measure(r *Record) (int, error) {
	if len(r.Headers) > batch.MaxHeaders {
		return 0, ErrInvalidRequest.errorf("the record has %d headers; use at most %d", len(r.Headers), batch.MaxHeaders)
	}
	if len(r.Route) > batch.MaxRouteBytes || !utf8.ValidString(r.Route) {
		return 0, ErrInvalidRequest.errorf("the record's route %.32q is not valid; use at most %d bytes of UTF-8", r.Route, batch.MaxRouteBytes)
	}
	size := len(r.Key) + len(r.Value) + len(r.Route)
	for _, h := range r.Headers {
		if !utf8.ValidString(h.Name) {
			return 0, ErrInvalidRequest.errorf("the header name %.32q is not UTF-8; put bytes in its value", h.Name)
		}
		if err := checkTTLHeader(h); err != nil {
			return 0, err
		}
		size += len(h.Name) + len(h.Value)
	}
	return size, nil
}

func (p *Producer) unlockAndAwaitRoom(ctx context.Context) error {
	if p.room == nil {
		p.room = make(chan struct{})
	}
	room := p.room
	p.mu.Unlock()
	select {
	case <-room:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the producer's buffer of %d bytes is full: %w", p.cfg.BufferBytes, ctx.Err())
	}
}

func (p *Producer) wakeSenders() {
	if p.room != nil {
		close(p.room)
		p.room = nil
	}
}

// A flush waits for the batches numbered up to last.
type flush struct {
	last      uint64
	remaining int
	done      chan struct{}
}

// Flush waits until every record sent so far is stored or has failed, and its
// callback has returned. It reports the records with no callback that have
// failed since the last Flush.
func (p *Producer) Flush(ctx context.Context) error {
	p.mu.Lock()
	f := &flush{last: p.lastBatch, remaining: p.batches, done: make(chan struct{})}
	if f.remaining == 0 {
		defer p.mu.Unlock()
		return p.unreported.take()
	}
	p.flushes = append(p.flushes, f)
	for q := range p.active {
		q.seal()
		p.schedule(q)
	}
	p.mu.Unlock()

	select {
	case <-f.done:
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.flushes = slices.DeleteFunc(p.flushes, func(other *flush) bool { return other == f })
	if f.remaining > 0 {
		return interrupted(ctx)
	}
	return p.unreported.take()
}

// Close refuses new records, flushes and stops the producer. If ctx ends first,
// the records that are left fail with ErrClosed, and Close returns an error
// that matches ctx's. Every callback has run when it returns.
//
// Close also tells the brokers to free the state that they keep for the producer. It waits a quarter of a second at
// most for their answer.
func (p *Producer) Close(ctx context.Context) error {
	closed := ErrClosed.errorf("the producer is closed")
	p.refuseSends(closed)
	err := p.Flush(ctx)
	p.stop(closed)
	<-p.stopped
	p.closeIDs(ctx)

	p.mu.Lock()
	defer p.mu.Unlock()
	if failed := p.unreported.take(); failed != nil {
		return fmt.Errorf("%w (%w)", failed, cmp.Or(ctx.Err(), context.Cause(p.ctx)))
	}
	return err
}

func (p *Producer) refuseSends(why error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed == nil {
		p.closed = why
	}
	p.wakeSenders()
}
