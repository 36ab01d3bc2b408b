package arus

import (
	"context"
	"errors"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// maxCheckpointBytes is the size of the largest checkpoint that a broker stores.
const maxCheckpointBytes = 4 << 10

// A Transaction is records, in any topics, and perhaps a checkpoint, which take effect together or not at all. End it
// with Commit or Abort, and soon: the readers of its partitions wait for it. It is safe for concurrent use.
//
// If a send fails, the transaction can no longer commit. Its later sends and its Commit then return an error that
// matches both ErrTransactionAborted and that failure's reason.
type Transaction struct {
	owner *TransactionalProducer
	id    *arusv1.Transaction

	// Guarded by the producer's lock.
	refusal    *Error // why it takes no more records
	failure    error  // the first reason why it must not commit
	checkpoint []byte // nil unless it was set

	// Guarded by the owner's turn.
	state  transactionState
	result error // what Commit returns, once the state is neither txOpen nor txInDoubt
}

type transactionState uint8

const (
	txOpen      transactionState = iota
	txInDoubt                    // a commit might have reached the broker
	txAborting                   // it will never commit, and the broker has yet to confirm the abort
	txAborted                    // the broker has ended it
	txCommitted                  // the broker has confirmed the commit
	txForgotten                  // it was in doubt, and the broker no longer knows its outcome
)

// Send adds a record to the transaction, as [Producer.Send] does. done may be nil. It learns where the record is stored,
// but only Commit tells whether readers will get it.
func (tx *Transaction) Send(ctx context.Context, r *Record, done Callback) error {
	return tx.send(ctx, anyPartition, r, done)
}

// SendTo is Send to a given partition, whatever the key.
func (tx *Transaction) SendTo(ctx context.Context, partition int32, r *Record, done Callback) error {
	if partition < 0 {
		return tx.fail(errNegativePartition(partition))
	}
	return tx.send(ctx, partition, r, done)
}

func (tx *Transaction) send(ctx context.Context, partition int32, r *Record, done Callback) error {
	if err := tx.owner.producer.send(ctx, tx, partition, r, done); err != nil {
		return tx.fail(err)
	}
	return nil
}

// SetCheckpoint makes a copy of checkpoint the producer's checkpoint, if the transaction commits. It has at most 4 KiB,
// and an empty one deletes the last. The producer must have a Name. An error counts as a failed send.
func (tx *Transaction) SetCheckpoint(checkpoint []byte) error {
	switch {
	case tx.owner.cfg.Name == "":
		return tx.fail(ErrInvalidRequest.errorf("a checkpoint needs a producer with a Name, by which to open it again"))
	case len(checkpoint) > maxCheckpointBytes:
		return tx.fail(ErrInvalidRequest.errorf("the checkpoint has %d bytes; use at most %d", len(checkpoint), maxCheckpointBytes))
	}
	p := tx.owner.producer
	p.mu.Lock()
	defer p.mu.Unlock()
	if tx.refusal != nil {
		return tx.refusal
	}
	tx.checkpoint = append([]byte{}, checkpoint...)
	return nil
}

// Flush waits until every record sent so far is stored, and its callback has returned. It fails if the transaction can
// no longer commit. Commit does the same first, so few programs need it.
func (tx *Transaction) Flush(ctx context.Context) error {
	p := tx.owner.producer
	err := p.Flush(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case tx.failure != nil:
		return tx.abortedBy(tx.failure)
	case err != nil && ctx.Err() != nil:
		return ctx.Err()
	}
	return nil // Any other error is about an earlier transaction's records.
}

// fail keeps the transaction from committing because a call failed with err, and returns err. If the transaction took no
// more records anyway, the call was never part of it, and changes nothing.
func (tx *Transaction) fail(err error) error {
	p := tx.owner.producer
	p.mu.Lock()
	defer p.mu.Unlock()
	if tx.refusal == nil {
		tx.doom(err)
	}
	return err
}

// noteFinished keeps the transaction from committing unless all of a batch is stored. The producer's lock is held.
func (tx *Transaction) noteFinished(b *producerBatch) {
	switch {
	case !b.stored:
		tx.doom(b.err)
	case b.pruned != nil:
		tx.doom(b.pruned.why)
	}
}

// doom makes sure that the transaction never commits. The producer's lock is held.
func (tx *Transaction) doom(cause error) {
	if tx.failure == nil {
		tx.failure = cause
		tx.refuseSends(tx.abortedBy(cause))
	}
}

// refuseSends makes the transaction take no more records. The producer's lock is held.
func (tx *Transaction) refuseSends(why *Error) {
	tx.refusal = why
	tx.owner.producer.wakeSenders()
}

// abortedBy returns the error of a transaction that cause has aborted. It never matches ErrOutcomeUnknown, because it
// does not matter whether a record of an aborted transaction is stored.
func (tx *Transaction) abortedBy(cause error) *Error {
	if e, ok := errors.AsType[*Error](cause); ok {
		if e.Reason == ErrTransactionAborted {
			return e
		}
		if errors.Is(e, ErrOutcomeUnknown) {
			cause = e.withoutDoubt()
		}
	}
	return ErrTransactionAborted.errorf("the transaction is aborted: %v", cause).causedBy(cause)
}
