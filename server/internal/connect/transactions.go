package connect

import (
	"context"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func (s brokerService) OpenProducer(ctx context.Context, req *arusv1.OpenProducerRequest) (*arusv1.OpenProducerResponse, error) {
	return s.broker.OpenProducer(ctx, req)
}

func (s brokerService) CommitTransaction(ctx context.Context, req *arusv1.CommitTransactionRequest) (*arusv1.CommitTransactionResponse, error) {
	return s.broker.CommitTransaction(ctx, req)
}

func (s brokerService) AbortTransaction(ctx context.Context, req *arusv1.AbortTransactionRequest) (*arusv1.AbortTransactionResponse, error) {
	return s.broker.AbortTransaction(ctx, req)
}

func (s brokerService) DeleteProducer(ctx context.Context, req *arusv1.DeleteProducerRequest) (*arusv1.DeleteProducerResponse, error) {
	return s.broker.DeleteProducer(ctx, req)
}
