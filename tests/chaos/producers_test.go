package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/tests/chaos/history"
)

// A transactionalClient is one opening of a producer's name, through some client. It has one transaction at a time.
type transactionalClient interface {
	// send adds records to a transaction, which it begins if that is new. It waits until they are stored, and sets their offsets.
	send(ctx context.Context, t *transaction, records []*history.Event) error
	commit(ctx context.Context, t *transaction) outcome
	abort(ctx context.Context) outcome
	close()
}

// An outcome is what a client learns of a transaction: DidCommit, DidAbort or InDoubt.
type outcome struct {
	op  history.Op
	err error
}

// A namedProducer runs transactions under one name, which it opens again and again.
type namedProducer struct {
	*transactional
	name string
	// connect opens the name. It returns the ids of the last committed transaction, from each part of the answer that has one.
	connect  func(context.Context) (_ transactionalClient, lastCommitted []uint64, _ error)
	openings uint64
}

// A holder is a client that has opened a name.
type holder struct {
	transactionalClient
	producer *namedProducer
	epoch    uint64
}

func (p *namedProducer) open() (*holder, error) {
	ctx, cancel := context.WithTimeout(p.ctx, callTimeout)
	defer cancel()
	client, lastCommitted, err := p.connect(ctx)
	if err != nil {
		return nil, err
	}
	p.openings++
	p.Add(history.Event{Op: history.Opened, Who: p.name, Epoch: p.openings})
	for _, id := range lastCommitted {
		p.Add(history.Event{Op: history.LastCommitted, Who: p.name, Epoch: p.openings, ID: id})
	}
	return &holder{client, p, p.openings}, nil
}

// produce runs transactions until sending ends, and then until one more has committed. So it leaves none open or in doubt.
func (p *namedProducer) produce(sending context.Context) {
	var h *holder
	for ; sending.Err() == nil; p.pause(sending) {
		if h == nil {
			h, _ = p.open() // It tries again.
		} else {
			h = h.transact()
		}
	}
	p.await(p.name+" commits", func() error {
		last, err := p.open()
		if err != nil {
			return err
		}
		defer last.close()
		t := last.begin()
		if err := t.send(t.anyRecords()); err != nil {
			return err
		}
		outcome := t.commit()
		return errors.Join(outcome.err, unless(outcome.op == history.DidCommit, "it is %s", outcome.op))
	})
	if h != nil {
		h.close()
	}
}

// transact runs one transaction, and returns the holder for the next. That is nil if the name must be opened again.
func (h *holder) transact() *holder {
	t := h.begin()
	err := t.send(t.anyRecords())
	time.Sleep(rand.N(30 * time.Millisecond)) // Readers get time to see what they should not.
	var result outcome
	switch choice := rand.N(16); {
	case err != nil || choice < 3:
		result = t.abort()
	case choice == 3:
		return t.commitWhileFenced()
	case choice == 4:
		return t.goOnAfterFence()
	default:
		result = t.commit()
	}
	// After an error the holder may be fenced, by an opening that a link held back.
	if result.op == history.InDoubt || errors.Join(err, result.err) != nil && rand.N(2) == 0 {
		h.close()
		return nil
	}
	return h
}

// commitWhileFenced races a commit with the next opening of the name, and returns the new holder or nil.
func (t *transaction) commitWhileFenced() *holder {
	defer t.holder.close()
	var commit sync.WaitGroup
	defer commit.Wait()
	commit.Go(func() {
		time.Sleep(rand.N(5 * time.Millisecond))
		t.commit()
	})
	next, _ := t.holder.producer.open()
	return next
}

// goOnAfterFence opens the name again, and has the old holder go on as if nothing had happened. It returns the new holder or nil.
func (t *transaction) goOnAfterFence() *holder {
	defer t.holder.close()
	next, err := t.holder.producer.open()
	if err != nil {
		return nil
	}
	if rand.N(2) == 0 {
		_ = t.send(t.anyRecords()) // Whether or not this is stored, the commit must fail.
	}
	t.commit()
	if another := t.holder.begin(); another.send(another.anyRecords()) == nil {
		another.commit()
	}
	return next
}

// A transaction writes down what its holder does and learns.
type transaction struct {
	holder *holder
	id     uint64
}

func (h *holder) begin() *transaction { return &transaction{h, h.producer.serial.Add(1)} }

// checkpoint returns the checkpoint that the transaction commits, which is its id.
func (t *transaction) checkpoint() []byte { return strconv.AppendUint(nil, t.id, 10) }

// idIn returns the transaction of a checkpoint, or 0 if there is none.
func idIn(checkpoint []byte) uint64 {
	id, _ := strconv.ParseUint(string(checkpoint), 10, 64) // The checker compares the result with the log.
	return id
}

func (t *transaction) note(op history.Op, text string) {
	t.holder.producer.Add(history.Event{Op: op, Who: t.holder.producer.name, ID: t.id, Text: text})
}

func (t *transaction) noteOutcome(o outcome) outcome {
	var text string
	if o.err != nil {
		text = o.err.Error()
	}
	t.note(o.op, text)
	return o
}

// newRecord writes down a record that is about to be sent.
func (t *transaction) newRecord(topic string, partition int32) *history.Event {
	p := t.holder.producer
	e := history.Event{
		Op: history.Adding, Who: p.name, ID: t.id, Epoch: t.holder.epoch,
		Topic: topic, Partition: partition, Value: fmt.Sprint(p.name, "-", t.id, "-", p.serial.Add(1)),
	}
	p.Add(e)
	return &e
}

func (t *transaction) anyRecords() (records []*history.Event) {
	for range 2 + rand.N(4) {
		topic := []string{history.Inputs, history.Ledger}[rand.N(2)]
		records = append(records, t.newRecord(topic, rand.Int32N(transactionalPartitions)))
	}
	return records
}

func (t *transaction) inEveryPartition(topics ...string) (records []*history.Event) {
	for _, topic := range topics {
		for partition := range int32(transactionalPartitions) {
			records = append(records, t.newRecord(topic, partition))
		}
	}
	return records
}

func (t *transaction) send(records []*history.Event) error {
	ctx, cancel := context.WithTimeout(t.holder.producer.ctx, callTimeout)
	defer cancel()
	if err := t.holder.send(ctx, t, records); err != nil {
		return err
	}
	for _, e := range records {
		e.Op = history.Added
		t.holder.producer.Add(*e)
	}
	return nil
}

func (t *transaction) commit() outcome {
	ctx, cancel := context.WithTimeout(t.holder.producer.ctx, callTimeout)
	defer cancel()
	t.note(history.Committing, "")
	return t.noteOutcome(t.holder.commit(ctx, t))
}

func (t *transaction) abort() outcome {
	ctx, cancel := context.WithTimeout(t.holder.producer.ctx, callTimeout)
	defer cancel()
	return t.noteOutcome(t.holder.abort(ctx))
}

// A goClient is a transactional producer of the Go client.
type goClient struct {
	producer *arus.TransactionalProducer
	current  *arus.Transaction // nil if Begin has failed
	id       uint64            // of current
}

func (w *transactional) goProducer(name string, client *arus.Client) *namedProducer {
	return &namedProducer{transactional: w, name: name, connect: func(ctx context.Context) (transactionalClient, []uint64, error) {
		producer, err := client.NewTransactionalProducer(ctx, arus.TransactionalProducerConfig{Name: name, Timeout: transactionTimeout})
		if err != nil {
			return nil, nil, err
		}
		return &goClient{producer: producer}, []uint64{idIn(producer.Checkpoint())}, nil
	}}
}

func (c *goClient) send(ctx context.Context, t *transaction, records []*history.Event) (err error) {
	if c.id != t.id {
		c.id = t.id
		if c.current, err = c.producer.Begin(ctx); err != nil {
			return err
		}
	}
	for _, e := range records {
		record := &arus.Record{Topic: e.Topic, Value: []byte(e.Value)}
		if err := c.current.SendTo(ctx, e.Partition, record, func(r arus.Receipt, _ error) { e.Offset = r.Offset }); err != nil {
			return err
		}
	}
	return errors.Join(c.current.SetCheckpoint(t.checkpoint()), c.current.Flush(ctx))
}

func (c *goClient) commit(ctx context.Context, _ *transaction) outcome {
	switch err := c.current.Commit(ctx); {
	case err == nil:
		return outcome{history.DidCommit, nil}
	case errors.Is(err, arus.ErrTransactionAborted):
		return outcome{history.DidAbort, err}
	default:
		return outcome{history.InDoubt, err}
	}
}

func (c *goClient) abort(ctx context.Context) outcome {
	if c.current == nil {
		return outcome{history.InDoubt, errors.New("it could not begin")}
	}
	switch err := c.current.Abort(ctx); {
	case errors.Is(err, arus.ErrTransactionCommitted):
		return outcome{history.DidCommit, err}
	case errors.Is(err, arus.ErrOutcomeUnknown):
		return outcome{history.InDoubt, err}
	default:
		return outcome{history.DidAbort, err}
	}
}

// close waits for nothing, so that it is often the next opening which settles a commit that is in doubt.
func (c *goClient) close() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = c.producer.Close(ctx)
}
