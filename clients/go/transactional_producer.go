package arus

import (
	"bytes"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/names"
)

const (
	transactionsFeature = "transactions"
	// generatedNameMaxIdle is how long a producer keeps a generated name that it does not use. The broker forgets such a
	// name after twice as long.
	generatedNameMaxIdle = 30 * time.Minute
	// abortGrace is how long a call keeps trying to tell the broker of an abort after its context has ended. Readers
	// would otherwise wait for the transaction's timeout.
	abortGrace = 500 * time.Millisecond
)

// TransactionalProducerConfig sets up a TransactionalProducer. The zero value is ready.
type TransactionalProducerConfig struct {
	ProducerConfig
	// Name identifies the producer across restarts. Opening a name fences its last holder, and aborts the transaction
	// that it left open. With no name the broker picks one, which cannot have a checkpoint.
	Name string
	// Timeout is how long a transaction may stay open before the broker aborts it: 100 ms to 15 minutes. It is also the
	// longest that a crashed producer holds readers back. The default is 1 minute, or 10 seconds for an exactly-once
	// consumer.
	Timeout time.Duration
}

// A TransactionalProducer stores records in transactions, one transaction at a time. Readers get all of a
// transaction's records or none. It is safe for concurrent use.
type TransactionalProducer struct {
	cfg      TransactionalProducerConfig
	producer *Producer

	// turn is held by the call that is beginning or ending a transaction. It guards the next three fields.
	turn     chan struct{}
	next     *arusv1.Transaction // what the broker takes to be the current transaction
	lastUsed time.Time
	fenced   *Error // why the name is no longer this producer's

	// Guarded by the producer's lock.
	name       string
	checkpoint []byte
}

// NewTransactionalProducer opens a producer's name, and returns once its last holder is fenced. ctx bounds only that wait.
func (c *Client) NewTransactionalProducer(ctx context.Context, cfg TransactionalProducerConfig) (*TransactionalProducer, error) {
	if cfg.Name != "" {
		if err := names.CheckProducer(cfg.Name); err != nil {
			return nil, fromCatalogue(err)
		}
	}
	if err := c.Admin().require(ctx, transactionsFeature, "a transaction"); err != nil {
		return nil, err
	}
	// The name is opened last, so that a wrong setting cannot fence its holder.
	producer, err := c.NewProducer(ctx, cfg.ProducerConfig)
	if err != nil {
		return nil, err
	}
	p := &TransactionalProducer{cfg: cfg, producer: producer, turn: make(chan struct{}, 1)}
	if err := p.open(ctx); err != nil {
		_ = producer.Close(ctx) // It has no records.
		return nil, err
	}
	return p, nil
}

func (p *TransactionalProducer) open(ctx context.Context) error {
	req := &arusv1.OpenProducerRequest{Name: p.cfg.Name}
	if p.cfg.Timeout != 0 {
		req.Timeout = durationpb.New(p.cfg.Timeout)
	}
	res, err := call(ctx, p.producer.client, query, req, (*server).OpenProducer)
	if err != nil {
		return err
	}
	p.next, p.lastUsed, p.fenced = res.GetTransaction(), time.Now(), nil
	p.producer.mu.Lock()
	defer p.producer.mu.Unlock()
	p.name, p.checkpoint = p.next.GetProducer(), res.GetCheckpoint()
	return nil
}

// Name returns the producer's name. One that the broker picked can change between transactions.
func (p *TransactionalProducer) Name() string {
	p.producer.mu.Lock()
	defer p.producer.mu.Unlock()
	return p.name
}

// Checkpoint returns the checkpoint that was last committed under the name, by this producer or an earlier one. It is
// nil if there is none. While a commit's outcome is unknown, it is the checkpoint from before that commit.
func (p *TransactionalProducer) Checkpoint() []byte {
	p.producer.mu.Lock()
	defer p.producer.mu.Unlock()
	return bytes.Clone(p.checkpoint)
}

// Begin starts a transaction. It fails until the last one has been committed or aborted, and with ErrProducerFenced
// once the producer knows that it has lost its name. It waits only if the broker has yet to confirm the last abort.
func (p *TransactionalProducer) Begin(ctx context.Context) (*Transaction, error) {
	ctx, endTurn, err := p.takeTurn(ctx)
	if err != nil {
		return nil, err
	}
	defer endTurn()
	if err := context.Cause(p.producer.ctx); err != nil {
		return nil, err
	}
	if last := p.producer.transaction; last != nil {
		if err := last.checkEnded(ctx); err != nil {
			return nil, err
		}
	}
	if p.cfg.Name == "" && (p.fenced != nil || time.Since(p.lastUsed) > generatedNameMaxIdle) {
		if err := p.open(ctx); err != nil {
			return nil, err
		}
	}
	if p.fenced != nil {
		return nil, p.fenced
	}
	tx := &Transaction{owner: p, id: p.next}
	p.producer.mu.Lock()
	defer p.producer.mu.Unlock()
	p.producer.transaction = tx
	return tx, nil
}

// takeTurn waits until no other call is beginning or ending a transaction. The context that it returns also ends when
// the producer stops.
func (p *TransactionalProducer) takeTurn(ctx context.Context) (_ context.Context, endTurn func(), _ error) {
	select {
	case p.turn <- struct{}{}: // A free turn is taken even if ctx has ended.
	default:
		select {
		case p.turn <- struct{}{}:
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(p.producer.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
		<-p.turn
	}, nil
}

// advance moves on to the next transaction, after the broker has confirmed the end of the current one.
func (p *TransactionalProducer) advance() {
	p.next = proto.CloneOf(p.next)
	p.next.Number++
	p.lastUsed = time.Now()
}

// noteFenced reports whether err says that the producer has lost its name, and remembers that.
func (p *TransactionalProducer) noteFenced(err error) bool {
	switch {
	case errors.Is(err, ErrProducerFenced):
		p.fenced = ErrProducerFenced.errorf("%v", err)
	case errors.Is(err, errUnknownProducer):
		p.fenced = ErrProducerFenced.errorf("the broker no longer knows the producer %q: it was deleted, or unused for too long; open it again",
			p.next.GetProducer())
	default:
		return false
	}
	return true
}

// Close aborts the transaction that is open, if there is one, and stops the producer. If another goroutine is
// committing, Close waits for that until ctx ends. The broker keeps the name and its checkpoint, unless it picked the name.
func (p *TransactionalProducer) Close(ctx context.Context) error {
	err := p.giveUpName(ctx)
	_ = p.producer.Close(ctx) // It could only report records that their transaction has reported.
	return err
}

// giveUpName leaves nothing open at the broker.
func (p *TransactionalProducer) giveUpName(ctx context.Context) error {
	ctx, endTurn, err := p.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer endTurn()
	if p.producer.ctx.Err() != nil {
		return nil
	}
	if last := p.producer.transaction; last != nil {
		if err := last.abort(ctx); err != nil && !errors.Is(err, ErrTransactionCommitted) {
			return err
		}
	}
	if p.cfg.Name == "" && p.fenced == nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortGrace)
		defer cancel()
		// A failure is ignored, since the broker forgets the name in time anyway.
		_, _ = call(ctx, p.producer.client, callKind{}, &arusv1.DeleteProducerRequest{Name: p.next.GetProducer()}, (*server).DeleteProducer)
	}
	return nil
}
