package broker

import (
	"context"
	"errors"
	"slices"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/server/internal/auth"
)

// atomicEndTimeout is how long an atomic publish may take to end its transaction, even if its caller has gone.
const atomicEndTimeout = 10 * time.Second

// Publish stores one batch and waits for it. The error is set only if the batch was not attempted.
func (b *Broker) Publish(ctx context.Context, send Send) ([]Outcome, error) {
	if err := auth.CallerOf(ctx).OnTopic(auth.Produce, send.Topic); err != nil {
		return nil, err
	}
	producer, err := b.NewProducer(ctx)
	if err != nil {
		return nil, err
	}
	result := make(chan []Outcome, 1)
	producer.Send(ctx, send, func(outcomes []Outcome) { result <- outcomes })
	return <-result, nil
}

// PublishAtomically is Publish for a batch of which readers get all records or none. Either every outcome is stored, or the
// call fails, or there is just one outcome, which has the failure.
func (b *Broker) PublishAtomically(ctx context.Context, send Send) ([]Outcome, error) {
	if err := auth.CallerOf(ctx).OnTopic(auth.Produce, send.Topic); err != nil {
		return nil, err
	}
	switch {
	case send.Transaction != nil:
		return nil, errs.InvalidRequest.New("a batch of a transaction is atomic with it; set only one of atomic and transaction")
	case send.Partition != nil: // A batch for one partition is stored whole.
		return b.Publish(ctx, send)
	}
	opened, err := b.OpenProducer(ctx, new(arusv1.OpenProducerRequest))
	if err != nil {
		return nil, notStored(err)
	}
	send.Transaction = opened.GetTransaction()
	outcomes, err := b.Publish(ctx, send)
	failed := slices.IndexFunc(outcomes, func(o Outcome) bool { return o.Err != nil })

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), atomicEndTimeout)
	defer cancel()
	ended, endErr := b.transactions.End(ctx, &peerpb.EndRequest{Transaction: send.Transaction, Commit: err == nil && failed < 0, Delete: true})
	// If an abort fails, the transaction's timeout does it.
	switch {
	case err != nil:
		return nil, err
	case failed >= 0:
		return []Outcome{{Err: notStored(outcomes[failed].Err), Unroutable: outcomes[failed].Unroutable}}, nil
	case endErr != nil && ctx.Err() != nil:
		return nil, errs.OutcomeUnknown.New("the records are all stored or none are, and the broker could not learn which: %v", endErr)
	case endErr != nil:
		return nil, endErr
	case !ended.GetCommitted():
		return nil, errs.Unavailable.New("none of the records is stored, since their transaction was aborted: %s", ended.GetAbortCause())
	}
	return outcomes, nil
}

// notStored returns the error for records whose transaction will not commit, after one of its steps failed with err.
func notStored(err error) error {
	if errors.Is(err, errs.OutcomeUnknown) || errors.Is(err, errs.TransactionEnded) {
		return errs.Unavailable.New("none of the records is stored; try again: %v", err)
	}
	return err
}
