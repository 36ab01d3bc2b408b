package arus

import (
	"context"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// DescribeCluster shows the controller, the brokers and the partitions that need
// attention, as the broker that answers sees them. It works with most brokers down.
func (a *Admin) DescribeCluster(ctx context.Context) (*arusv1.DescribeClusterResponse, error) {
	return call(ctx, a.client, query, &arusv1.DescribeClusterRequest{}, (*server).DescribeCluster)
}

// AddBroker lets a broker with an empty data folder join. Replicas move to it
// once it runs, and DescribeCluster tells when the cluster has settled.
func (a *Admin) AddBroker(ctx context.Context, nodeID uint64, peerAddress string) error {
	_, err := call(ctx, a.client, mutation, &arusv1.AddBrokerRequest{NodeId: nodeID, PeerAddress: peerAddress}, (*server).AddBroker)
	return err
}

// RemoveBroker begins to move a broker's replicas to the others. Once they have
// moved, it leaves the cluster and shuts down.
func (a *Admin) RemoveBroker(ctx context.Context, req *arusv1.RemoveBrokerRequest) (*arusv1.RemoveBrokerResponse, error) {
	return call(ctx, a.client, mutationUnless(req.GetDryRun()), req, (*server).RemoveBroker)
}

// ReplaceBroker gives up the data folder of a broker that is down, and lets a broker with an empty data folder take its
// node id.
func (a *Admin) ReplaceBroker(ctx context.Context, req *arusv1.ReplaceBrokerRequest) (*arusv1.ReplaceBrokerResponse, error) {
	return call(ctx, a.client, mutationUnless(req.GetDryRun()), req, (*server).ReplaceBroker)
}

// StopBroker shuts a broker down in good order. It returns once the drain has begun.
func (a *Admin) StopBroker(ctx context.Context, req *arusv1.StopBrokerRequest) (*arusv1.StopBrokerResponse, error) {
	return call(ctx, a.client, mutationUnless(req.GetDryRun()), req, (*server).StopBroker)
}

// RecoverCluster makes the cluster continue without brokers that are permanently lost, when no majority is left.
// Acknowledged records might be lost. In req, name the lost brokers that a dry run returned.
func (a *Admin) RecoverCluster(ctx context.Context, req *arusv1.RecoverClusterRequest) (*arusv1.RecoverClusterResponse, error) {
	return call(ctx, a.client, mutationUnless(req.GetDryRun()), req, (*server).RecoverCluster)
}

// mutationUnless returns the kind of a call that has a dry-run option. A dry run changes nothing, so it is safe to
// retry.
func mutationUnless(dryRun bool) callKind {
	if dryRun {
		return query
	}
	return mutation
}
