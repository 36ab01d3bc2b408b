package broker

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	arus "github.com/arusmq/arus/clients/go"
)

// A Transactor is a Broker that has transactions.
type Transactor interface {
	// TransactionalProducer connects a new client under a name.
	TransactionalProducer(ctx context.Context, t Topic, name string) (TransactionalProducer, error)
}

// A TransactionalProducer runs one transaction at a time.
type TransactionalProducer interface {
	Begin(ctx context.Context) error
	// Send calls done, unless that is nil, once the record is stored.
	Send(ctx context.Context, key, value []byte, done func(error)) error
	// Commit first waits for the records.
	Commit(ctx context.Context) error
	Close(ctx context.Context) error
}

func (b *arusBroker) TransactionalProducer(ctx context.Context, t Topic, name string) (TransactionalProducer, error) {
	p, err := b.client.NewTransactionalProducer(ctx, arus.TransactionalProducerConfig{ProducerConfig: arus.ProducerConfig{Topic: t.Name}, Name: name})
	return &arusTransactions{TransactionalProducer: p}, err
}

type arusTransactions struct {
	*arus.TransactionalProducer
	open *arus.Transaction
}

func (p *arusTransactions) Begin(ctx context.Context) (err error) {
	p.open, err = p.TransactionalProducer.Begin(ctx)
	return err
}

func (p *arusTransactions) Send(ctx context.Context, key, value []byte, done func(error)) error {
	var callback arus.Callback
	if done != nil {
		callback = func(_ arus.Receipt, err error) { done(err) }
	}
	return p.open.Send(ctx, &arus.Record{Key: key, Value: value}, callback)
}

func (p *arusTransactions) Commit(ctx context.Context) error { return p.open.Commit(ctx) }

// TransactionalProducer keeps franz-go's linger, which gathers a transaction's records. Its commit does not wait for that.
func (b kafkaBroker) TransactionalProducer(ctx context.Context, t Topic, name string) (TransactionalProducer, error) {
	p, err := b.producer(ctx, t, kgo.TransactionalID(name))
	return kafkaTransactions{p}, err
}

type kafkaTransactions struct{ *kafkaProducer }

func (p kafkaTransactions) Begin(context.Context) error { return p.BeginTransaction() }

func (p kafkaTransactions) Commit(ctx context.Context) error {
	if err := p.Flush(ctx); err != nil {
		return err
	}
	return p.EndTransaction(ctx, kgo.TryCommit)
}

// A Guarantee is what a worker promises of its output if it crashes.
type Guarantee int

// The guarantees.
const (
	AtMostOnce Guarantee = iota
	AtLeastOnce
	ExactlyOnce
)

// A Copier is a Broker whose client can run a worker.
type Copier interface {
	// Copy sends each record of one topic to another, as a stream group, and calls handled for each. The returned stop function
	// waits until all that was handled is stored and committed.
	Copy(ctx context.Context, from, to Topic, guarantee Guarantee, handled func()) (stop func() error, err error)
}

func (b *arusBroker) Copy(ctx context.Context, from, to Topic, guarantee Guarantee, handled func()) (func() error, error) {
	input, output := arus.ConsumerConfig{Group: from.Name, Topics: []string{from.Name}}, arus.ProducerConfig{Topic: to.Name}
	if guarantee == ExactlyOnce {
		c, err := b.client.NewExactlyOnceConsumer(ctx, input, arus.TransactionalProducerConfig{ProducerConfig: output},
			func(ctx context.Context, r *arus.Record, out *arus.Output) error {
				defer handled()
				return out.Send(ctx, &arus.Record{Value: r.Value})
			})
		return func() error { return c.Close(ctx) }, err
	}
	p, err := b.client.NewProducer(ctx, output)
	if err != nil {
		return nil, err
	}
	c, err := b.client.NewConsumer(ctx, input, func(ctx context.Context, r *arus.Record) error {
		defer handled()
		if guarantee == AtMostOnce {
			return p.Send(ctx, &arus.Record{Value: r.Value}, nil)
		}
		_, err := p.SendSync(ctx, &arus.Record{Value: r.Value})
		return err
	})
	return func() error { return cmp.Or(c.Close(ctx), p.Close(ctx)) }, err
}
