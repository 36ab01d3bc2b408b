package connect

import (
	"context"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/version"
	"github.com/arusmq/arus/server/internal/auth"
	"github.com/arusmq/arus/server/internal/broker"
)

// release2Features are listed once every broker of the cluster has them.
var release2Features = []string{
	"close-producers",
	"topic-id-checks",
	"dead-letter-search",
	"seek-preview",
	"reject-record",
	"trim-topic",
	"compaction",
	"expiry",
	"request-reply",
	"scheduling",
	"priority",
	"transactions",
	"cuts",
}

func (s brokerService) Metadata(ctx context.Context, req *arusv1.MetadataRequest) (*arusv1.MetadataResponse, error) {
	var route broker.Route
	var err error
	switch {
	case req.GetForProduce():
		route, err = s.broker.RouteToProduce(ctx, req.GetTopic())
	case req.GetTopic() != "":
		route, err = s.broker.Route(ctx, req.GetTopic())
	}
	if err != nil {
		return nil, err
	}
	info, err := s.broker.Info(ctx)
	if err != nil {
		return nil, err
	}
	reply := &arusv1.MetadataResponse{
		Topic:              route.Topic,
		Leaders:            route.Leaders,
		NodeId:             info.NodeID,
		ClusterId:          info.ClusterID,
		Brokers:            info.Brokers,
		Principal:          auth.CallerOf(ctx).Name,
		Version:            version.String(),
		Features:           []string{"stream-groups", "queue-groups", "filters", "zstd", "lz4", "strict-requests"},
		MaxBatchBytes:      batch.MaxBytes,
		MaxBatchRecords:    batch.MaxRecords,
		MaxBatchesInFlight: batch.MaxInFlight,
	}
	if info.Level >= feature.Release2 {
		reply.Features = append(reply.Features, release2Features...)
	}
	if req.GetWithGrants() {
		reply.Grants = auth.CallerOf(ctx).Grants()
	}
	return reply, nil
}
