package arus

import (
	"context"
	"iter"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// ListTransactions yields the transactions that are under way, in order of their producers' names. req can ask for idle
// producers too, or for one name, and may be nil. An error ends the iteration.
func (a *Admin) ListTransactions(ctx context.Context, req *arusv1.ListTransactionsRequest) iter.Seq2[*arusv1.TransactionStatus, error] {
	return paged(func(token string) ([]*arusv1.TransactionStatus, string, error) {
		if token == "" {
			if err := a.require(ctx, transactionsFeature, "listing transactions"); err != nil {
				return nil, "", err
			}
		}
		page := &arusv1.ListTransactionsRequest{}
		proto.Merge(page, req)
		page.PageToken = token
		res, err := call(ctx, a.client, query, page, (*server).ListTransactions)
		return res.GetTransactions(), res.GetNextPageToken(), err
	})
}

// AbortTransaction aborts the transaction that a producer has open, so that readers need not wait for its timeout. It
// returns that transaction, or nil if none was open. The producer can go on with its next one.
func (a *Admin) AbortTransaction(ctx context.Context, producer string) (*arusv1.TransactionStatus, error) {
	if err := a.require(ctx, transactionsFeature, "aborting a transaction"); err != nil {
		return nil, err
	}
	res, err := call(ctx, a.client, mutation, &arusv1.ForceAbortTransactionRequest{Producer: producer}, (*server).ForceAbortTransaction)
	return res.GetAborted(), err
}

// DeleteProducer has the broker forget a producer's name and its checkpoint, and reports whether it knew the name. The
// name's holder is fenced, and its open transaction is aborted.
func (a *Admin) DeleteProducer(ctx context.Context, name string) (found bool, err error) {
	if err := a.require(ctx, transactionsFeature, "deleting a producer"); err != nil {
		return false, err
	}
	res, err := call(ctx, a.client, mutation, &arusv1.DeleteProducerRequest{Name: name}, (*server).DeleteProducer)
	return res.GetFound(), err
}
