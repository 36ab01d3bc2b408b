package arus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// Commit waits until the transaction's records are stored, and then commits it. It retries until ctx ends.
//
//   - If it returns nil, the transaction is committed.
//   - If the error matches ErrTransactionAborted, it is not, and never will be. Begin another to try again.
//   - Any other error matches ErrOutcomeUnknown. To learn the outcome, call Commit again, or Abort. After a restart,
//     the producer's checkpoint tells.
func (tx *Transaction) Commit(ctx context.Context) error {
	return tx.commit(ctx, &arusv1.CommitTransactionRequest{})
}

// commit is Commit with a request that may have a group's offsets or acks.
func (tx *Transaction) commit(ctx context.Context, req *arusv1.CommitTransactionRequest) error {
	turnCtx, endTurn, err := tx.owner.takeTurn(ctx)
	if err != nil {
		return interrupted(ctx)
	}
	defer endTurn()
	if tx.state == txOpen {
		if err := tx.seal(turnCtx); err != nil {
			tx.discard(err)
			_ = tx.abort(turnCtx) // If the broker cannot be told now, Begin or Close tells it.
		}
	}
	if tx.state == txOpen || tx.state == txInDoubt {
		return tx.requestCommit(turnCtx, req)
	}
	return tx.result
}

// seal makes the transaction take no more records, and waits for those that it has. An error means that it must not commit.
func (tx *Transaction) seal(ctx context.Context) error {
	p := tx.owner.producer
	p.mu.Lock()
	if tx.refusal == nil {
		tx.refuseSends(ErrTransactionEnded.errorf("the transaction takes nothing more after Commit; begin another"))
	}
	failure := tx.failure
	p.mu.Unlock()
	if failure != nil {
		return failure
	}
	err := tx.Flush(ctx)
	return cmp.Or(context.Cause(p.ctx), err, ctx.Err())
}

// requestCommit asks the broker to commit, and returns the outcome.
func (tx *Transaction) requestCommit(ctx context.Context, req *arusv1.CommitTransactionRequest) error {
	p := tx.owner
	req.Transaction, req.Checkpoint = tx.id, tx.checkpoint
	earlierDoubt := false
	_, err := repeat(ctx, p.producer.client, req,
		func(s *server, ctx context.Context, req *arusv1.CommitTransactionRequest) (*arusv1.CommitTransactionResponse, error) {
			earlierDoubt, tx.state = tx.state == txInDoubt, txInDoubt
			return s.CommitTransaction(ctx, req)
		})
	switch {
	case err == nil:
		tx.noteCommitted()
	case errors.Is(err, ErrTransactionAborted):
		tx.discard(err)
		tx.state = txAborted
		p.advance()
	case p.noteFenced(err):
		tx.noteFenced(err, earlierDoubt)
	case tx.state == txOpen: // No request was sent.
		tx.discard(err)
		_ = tx.abort(ctx)
	case ctx.Err() != nil:
		return tx.unknown(cmp.Or(context.Cause(p.producer.ctx), ctx.Err()))
	default: // The broker has refused the request, but an earlier one may have committed.
		if !earlierDoubt {
			tx.discard(err)
		}
		if unsettled := tx.abortFor(ctx, err); tx.state == txInDoubt {
			return unsettled
		}
	}
	return tx.result
}

// Abort discards the transaction. It is safe to defer: if the transaction has committed, Abort changes nothing and
// returns ErrTransactionCommitted. So it also settles a commit whose outcome was unknown, unless its own error matches
// ErrOutcomeUnknown. After any other error the transaction is aborted, but readers may wait for its timeout.
func (tx *Transaction) Abort(ctx context.Context) error {
	turnCtx, endTurn, err := tx.owner.takeTurn(ctx)
	if err != nil {
		return interrupted(ctx)
	}
	defer endTurn()
	return tx.abort(turnCtx)
}

// abort is Abort for a caller that has the owner's turn.
func (tx *Transaction) abort(ctx context.Context) error {
	return tx.abortFor(ctx, errors.New("its producer asked for that"))
}

func (tx *Transaction) abortFor(ctx context.Context, cause error) error {
	if tx.state == txOpen {
		tx.discard(cause)
	}
	if tx.state == txAborting || tx.state == txInDoubt {
		if err := tx.requestAbort(ctx, cause); err != nil {
			return err
		}
	}
	switch tx.state {
	case txCommitted:
		return ErrTransactionCommitted.errorf("the transaction has committed, so it cannot be aborted")
	case txForgotten:
		return tx.result
	default:
		return nil
	}
}

// requestAbort asks the broker to abort. It returns an error if that leaves the transaction's state as it was.
func (tx *Transaction) requestAbort(ctx context.Context, cause error) error {
	p := tx.owner
	graceCtx, cancel := context.WithCancel(p.producer.ctx)
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(abortGrace, cancel) })()

	res, err := repeat(graceCtx, p.producer.client, &arusv1.AbortTransactionRequest{Transaction: tx.id}, (*server).AbortTransaction)
	switch {
	case res.GetCommitted():
		tx.noteCommitted()
	case err == nil:
		tx.discard(cause)
		tx.state = txAborted
		p.advance()
	case p.noteFenced(err):
		tx.noteFenced(err, tx.state == txInDoubt)
	default:
		if graceCtx.Err() != nil {
			err = cmp.Or(context.Cause(p.producer.ctx), ctx.Err())
		}
		if tx.state == txInDoubt {
			return tx.unknown(err)
		}
		return fmt.Errorf("the transaction is aborted, but the broker has not confirmed that: %w", err)
	}
	return nil
}

// discard decides that the transaction never commits, and fails the records that are still on their way. Those that
// reach the broker anyway name this transaction, so they cannot join the next.
func (tx *Transaction) discard(cause error) {
	p := tx.owner.producer
	p.mu.Lock()
	defer p.mu.Unlock()
	tx.doom(cause)
	aborted := tx.abortedBy(tx.failure)
	tx.state, tx.result = txAborting, aborted
	for _, q := range slices.Collect(maps.Keys(p.active)) {
		p.abandon(q, aborted)
		p.repartitionIfReady(q.topic)
	}
}

func (tx *Transaction) noteCommitted() {
	tx.state, tx.result = txCommitted, nil
	p := tx.owner
	p.advance()
	p.producer.mu.Lock()
	defer p.producer.mu.Unlock()
	switch {
	case len(tx.checkpoint) > 0:
		p.checkpoint = tx.checkpoint
	case tx.checkpoint != nil:
		p.checkpoint = nil
	}
}

// noteFenced ends the transaction of a producer that has lost its name. refusal is the broker's error, and inDoubt says
// whether a commit might have reached the broker before that.
func (tx *Transaction) noteFenced(refusal error, inDoubt bool) {
	fenced := tx.owner.fenced
	if inDoubt && errors.Is(refusal, errUnknownProducer) {
		tx.state, tx.result = txForgotten, tx.unknown(fenced)
		return
	}
	tx.discard(fenced)
	tx.state, tx.result = txAborted, tx.abortedBy(fenced)
}

func (tx *Transaction) unknown(cause error) *Error {
	err := ErrOutcomeUnknown.errorf("the transaction may or may not have committed: %v", cause).causedBy(cause)
	err.OutcomeUnknown = true
	return err
}

// checkEnded fails unless the producer can go on to the next transaction. The caller has the owner's turn.
func (tx *Transaction) checkEnded(ctx context.Context) error {
	switch tx.state {
	case txOpen:
		return ErrInvalidRequest.errorf("the producer has a transaction open already; commit or abort that first, or use another producer")
	case txInDoubt:
		return ErrInvalidRequest.errorf("the outcome of the producer's last commit is unknown; call its Commit or Abort to learn it")
	case txAborting:
		return tx.abort(ctx)
	default:
		return nil
	}
}

// repeat makes a call that is safe to repeat, until the broker gives a final answer or ctx ends.
func repeat[Req proto.Message, Res any](ctx context.Context, c *Client, req Req, method func(*server, context.Context, Req) (*Res, error)) (*Res, error) {
	for pause := (backoff{}); ; {
		res, err := call(ctx, c, callKind{}, req, method)
		if !isTransient(err) || !pause.wait(ctx) {
			return res, err
		}
	}
}
