package broker

import (
	"context"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/server/internal/auth"
)

// The operations on brokers are forwarded to the controller, so they take its messages. cluster.proto describes those.

// DescribeCluster returns the controller, the brokers and the partitions that need attention.
func (b *Broker) DescribeCluster(ctx context.Context) (*arusv1.DescribeClusterResponse, error) {
	if err := auth.CallerOf(ctx).OnCluster(auth.Any); err != nil {
		return nil, err
	}
	return b.node.Admin().DescribeCluster(ctx)
}

// AddBroker lets a new broker join.
func (b *Broker) AddBroker(ctx context.Context, req *arusv1.AddBrokerRequest) (*arusv1.AddBrokerResponse, error) {
	if err := auth.CallerOf(ctx).OnCluster(auth.Admin); err != nil {
		return nil, err
	}
	return b.node.Admin().AddBroker(ctx, req)
}

// RemoveBroker moves a broker's replicas to the others, and then takes it out.
func (b *Broker) RemoveBroker(ctx context.Context, req *arusv1.RemoveBrokerRequest) (*arusv1.RemoveBrokerResponse, error) {
	if err := auth.CallerOf(ctx).OnCluster(auth.Admin); err != nil {
		return nil, err
	}
	return b.node.Admin().RemoveBroker(ctx, req)
}

// ReplaceBroker lets a broker with an empty data folder take the place of one that is down.
func (b *Broker) ReplaceBroker(ctx context.Context, req *arusv1.ReplaceBrokerRequest) (*arusv1.ReplaceBrokerResponse, error) {
	if err := auth.CallerOf(ctx).OnCluster(auth.Admin); err != nil {
		return nil, err
	}
	return b.node.Admin().ReplaceBroker(ctx, req)
}

// StopBroker shuts a broker down gracefully.
func (b *Broker) StopBroker(ctx context.Context, req *arusv1.StopBrokerRequest) (*arusv1.StopBrokerResponse, error) {
	if err := auth.CallerOf(ctx).OnCluster(auth.Admin); err != nil {
		return nil, err
	}
	return b.node.Admin().StopBroker(ctx, req)
}

// RecoverCluster goes on without brokers whose loss left no majority.
func (b *Broker) RecoverCluster(ctx context.Context, req *arusv1.RecoverClusterRequest) (*arusv1.RecoverClusterResponse, error) {
	if err := auth.CallerOf(ctx).OnCluster(auth.Admin); err != nil {
		return nil, err
	}
	return b.node.Admin().RecoverCluster(ctx, req, b.groups)
}
