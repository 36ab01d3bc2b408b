package connect

import (
	"context"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/version"
	"github.com/arusmq/arus/server/internal/auth"
)

// release2Features are listed once every broker of the cluster has them.
var release2Features = []string{
	"close-producers",
	"topic-id-checks",
	"dead-letter-search",
	"seek-preview",
	"reject-record",
}

func (b brokerService) Metadata(ctx context.Context, req *arusv1.MetadataRequest) (reply *arusv1.MetadataResponse, err error) {
	reply = &arusv1.MetadataResponse{
		NodeId:             b.Node.ID(),
		Principal:          auth.CallerOf(ctx).Name,
		Version:            version.String(),
		Features:           []string{"stream-groups", "queue-groups", "filters", "zstd", "lz4", "strict-requests"},
		MaxBatchBytes:      batch.MaxBytes,
		MaxBatchRecords:    batch.MaxRecords,
		MaxBatchesInFlight: batch.MaxInFlight,
	}
	switch {
	case req.GetForProduce():
		reply.Topic, err = b.Producers.Topic(ctx, req.GetTopic(), "")
	case req.GetTopic() != "":
		reply.Topic, err = b.Node.Topic(ctx, req.GetTopic(), "")
	}
	if err != nil {
		return nil, err
	}
	if b.Node.Level() >= feature.Release2 {
		reply.Features = append(reply.Features, release2Features...)
	}
	if req.GetWithGrants() {
		reply.Grants = auth.CallerOf(ctx).Grants()
	}
	reply.Leaders = make([]uint64, reply.GetTopic().GetConfig().GetPartitions())
	for i := range reply.Leaders {
		reply.Leaders[i] = b.Node.Leader(reply.GetTopic().GetId(), int32(i))
	}
	reply.ClusterId, reply.Brokers = b.Node.ClusterID(), b.Node.Addresses()
	return reply, nil
}
