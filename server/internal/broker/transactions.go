package broker

import (
	"cmp"
	"context"
	"errors"
	"slices"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/server/internal/auth"
)

// mayUseProducer checks that the caller may act on a producer's name, and that the cluster has transactions.
func (b *Broker) mayUseProducer(ctx context.Context, actions auth.Actions, name string) error {
	if err := auth.CallerOf(ctx).OnProducer(actions, name); err != nil {
		return err
	}
	if !names.IsGeneratedProducer(name) {
		if err := names.CheckProducer(name); err != nil {
			return err
		}
	}
	return b.node.Require(feature.Release2, "a transaction")
}

// OpenProducer implements the call of that name.
func (b *Broker) OpenProducer(ctx context.Context, req *arusv1.OpenProducerRequest) (*arusv1.OpenProducerResponse, error) {
	name := req.GetName()
	if name == "" {
		name = names.GenerateProducer(auth.CallerOf(ctx).Name)
	}
	if err := b.mayUseProducer(ctx, auth.Produce, name); err != nil {
		return nil, err
	}
	return b.transactions.Open(ctx, &arusv1.OpenProducerRequest{Name: name, Timeout: req.GetTimeout()})
}

// CommitTransaction implements the call of that name.
func (b *Broker) CommitTransaction(ctx context.Context, req *arusv1.CommitTransactionRequest) (*arusv1.CommitTransactionResponse, error) {
	t := req.GetTransaction()
	if err := b.mayUseProducer(ctx, auth.Produce, t.GetProducer()); err != nil {
		return nil, err
	}
	refusal, err := b.prepareGroup(ctx, req)
	if err != nil {
		return nil, err
	}
	// After a refusal the transaction may still turn out to be committed, by an earlier attempt.
	outcome, err := b.transactions.End(ctx, &peerpb.EndRequest{Transaction: t, Commit: refusal == nil, Checkpoint: req.Checkpoint})
	switch {
	case err != nil:
		return nil, err
	case outcome.GetCommitted():
		return new(arusv1.CommitTransactionResponse), nil
	case outcome.GetAbortCause() != "":
		return nil, errAborted(t, outcome.GetAbortCause())
	case refusal != nil && !errors.Is(refusal, errs.TransactionEnded):
		return nil, errAborted(t, refusal.Error())
	}
	return nil, errAborted(t, "an earlier call aborted it")
}

// prepareGroup adds a request's commits or acks to its transaction. A refusal means that the transaction must be aborted.
func (b *Broker) prepareGroup(ctx context.Context, req *arusv1.CommitTransactionRequest) (refusal, err error) {
	if len(req.GetCommits())+len(req.GetAcks()) == 0 {
		return nil, nil
	}
	caller := auth.CallerOf(ctx)
	if err := caller.OnSomeTopic(auth.Consume); err != nil {
		return nil, err
	}
	if req.GetSessionId() == "" {
		return nil, errs.InvalidRequest.New("commits and acks need the session_id of their member")
	}
	err = b.consumers.Prepare(ctx, caller.Name, req)
	if errs.Retryable(err) || ctx.Err() != nil {
		return nil, cmp.Or(err, context.Cause(ctx))
	}
	return err, nil
}

func errAborted(t *arusv1.Transaction, cause string) error {
	return errs.TransactionAborted.New("transaction %d of producer %q is aborted: %s", t.GetNumber(), t.GetProducer(), cause)
}

// AbortTransaction implements the call of that name.
func (b *Broker) AbortTransaction(ctx context.Context, req *arusv1.AbortTransactionRequest) (*arusv1.AbortTransactionResponse, error) {
	if err := b.mayUseProducer(ctx, auth.Produce, req.GetTransaction().GetProducer()); err != nil {
		return nil, err
	}
	outcome, err := b.transactions.End(ctx, &peerpb.EndRequest{Transaction: req.GetTransaction()})
	return &arusv1.AbortTransactionResponse{Committed: outcome.GetCommitted()}, err
}

// DeleteProducer implements the call of that name.
func (b *Broker) DeleteProducer(ctx context.Context, req *arusv1.DeleteProducerRequest) (*arusv1.DeleteProducerResponse, error) {
	if err := b.mayUseProducer(ctx, auth.Produce|auth.Admin, req.GetName()); err != nil {
		return nil, err
	}
	return b.transactions.Delete(ctx, req)
}

// ForceAbortTransaction implements the call of that name.
func (b *Broker) ForceAbortTransaction(ctx context.Context, req *arusv1.ForceAbortTransactionRequest) (*arusv1.ForceAbortTransactionResponse, error) {
	if err := b.mayUseProducer(ctx, auth.Admin, req.GetProducer()); err != nil {
		return nil, err
	}
	res, err := b.transactions.ForceAbort(ctx, req)
	if res.GetAborted() != nil {
		hideOthers(auth.CallerOf(ctx), res.GetAborted())
	}
	return res, err
}

// ListTransactions implements the call of that name.
func (b *Broker) ListTransactions(ctx context.Context, req *arusv1.ListTransactionsRequest) (*arusv1.ListTransactionsResponse, error) {
	caller := auth.CallerOf(ctx)
	if err := caller.OnAnything(); err != nil {
		return nil, err
	}
	if err := b.node.Require(feature.Release2, "a transaction"); err != nil {
		return nil, err
	}
	res, err := b.transactions.List(ctx, req)
	if err != nil {
		return nil, err
	}
	res.Transactions = slices.DeleteFunc(res.Transactions, func(status *arusv1.TransactionStatus) bool {
		return caller.OnProducer(auth.Any, status.GetTransaction().GetProducer()) != nil
	})
	for _, status := range res.Transactions {
		hideOthers(caller, status)
	}
	return res, nil
}

// hideOthers removes the topics and groups that the caller has no grant on, unless it has one on the cluster.
func hideOthers(caller *auth.Caller, status *arusv1.TransactionStatus) {
	if caller.OnCluster(auth.Any) == nil {
		return
	}
	status.Topics = slices.DeleteFunc(status.Topics, func(t *arusv1.TopicPartitions) bool { return caller.OnTopic(auth.Any, t.GetTopic()) != nil })
	status.Groups = slices.DeleteFunc(status.Groups, func(group string) bool { return caller.OnGroup(auth.Any, group) != nil })
}
