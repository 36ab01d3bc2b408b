package coordinator

import (
	"context"
	"errors"

	"connectrpc.com/connect/v2"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
)

// A KafkaClient is who sent a Kafka request. Both fields must be valid UTF-8.
type KafkaClient struct{ ID, Host string }

// A KafkaCall is a Kafka client's request about groups. One that could name many groups must name just one.
type KafkaCall struct {
	Request kmsg.Request
	// Transaction, with an OffsetCommit, is the one that is to commit its offsets.
	Transaction *arusv1.Transaction
	// The rest is needed only for JoinGroup, ConsumerGroupHeartbeat and ShareGroupHeartbeat.
	Client KafkaClient
	Reader Reader
}

// kafkaAPI serves KafkaCalls, on this broker or another.
type kafkaAPI interface {
	serve(context.Context, KafkaCall) (kmsg.Response, error)
}

// ServeKafka has the coordinator serve a call, wherever it is. The response has the request's version. An error may be
// one of Kafka's, or have one in its chain. It checks no grants, except those of a subscription against the Reader.
func (c *Coordinator) ServeKafka(ctx context.Context, call KafkaCall) (kmsg.Response, error) {
	send := cluster.Query[kafkaAPI, KafkaCall, kmsg.Response]
	switch kmsg.Key(call.Request.Key()) {
	case kmsg.JoinGroup, kmsg.LeaveGroup, kmsg.ConsumerGroupHeartbeat, kmsg.OffsetCommit, kmsg.OffsetDelete,
		kmsg.ShareGroupHeartbeat, kmsg.IncrementalAlterConfigs:
		send = cluster.Mutate
	}
	res, err := send(ctx, c.kafka, kafkaAPI.serve, call)
	if refused, ok := res.(refusedResponse); ok && err == nil {
		return nil, refused.err
	}
	return res, err
}

// localKafka is the kafkaAPI of this broker.
type localKafka struct{ coordinator *Coordinator }

func (k localKafka) serve(ctx context.Context, call KafkaCall) (kmsg.Response, error) {
	lead, err := k.coordinator.current()
	if err != nil {
		return nil, err
	}
	res := call.Request.ResponseKind()
	if err := lead.kafka.serve(ctx, call, res); err != nil {
		return nil, err
	}
	res.SetVersion(call.Request.GetVersion())
	return res, nil
}

// remoteKafka is the kafkaAPI of another broker.
type remoteKafka struct {
	client peerpbconnect.GroupServiceClient
}

func newRemoteKafka(c *connect.Client) kafkaAPI {
	return remoteKafka{peerpbconnect.NewGroupServiceClient(c)}
}

func (k remoteKafka) serve(ctx context.Context, call KafkaCall) (kmsg.Response, error) {
	req := &peerpb.KafkaRequest{
		Key: int32(call.Request.Key()), Version: int32(call.Request.GetVersion()), Body: call.Request.AppendTo(nil),
		ClientId: call.Client.ID, ClientHost: call.Client.Host, Transaction: call.Transaction,
	}
	if call.Reader != nil {
		req.Reader = call.Reader.Encode()
	}
	reply, err := k.client.Kafka(ctx, req)
	if err != nil {
		return nil, err
	}
	if reply.GetErrorCode() != 0 {
		return refusedResponse{err: errors.Join(errs.FromProto(reply.GetError()), kerr.ErrorForCode(int16(reply.GetErrorCode())))}, nil
	}
	res := call.Request.ResponseKind()
	return res, res.ReadFrom(reply.GetBody())
}

// A refusedResponse carries one of Kafka's errors past the routing, which would take it for a failure of the network.
type refusedResponse struct {
	kmsg.Response
	err error
}

// forwardedService is GroupService as other brokers call it.
type forwardedService struct {
	service
	decodeReader func(string) Reader
}

func (s forwardedService) Kafka(ctx context.Context, req *peerpb.KafkaRequest) (*peerpb.KafkaResponse, error) {
	request := kmsg.RequestForKey(int16(req.GetKey()))
	if request == nil {
		return nil, errs.InvalidRequest.New("there is no Kafka request with the key %d", req.GetKey())
	}
	request.SetVersion(int16(req.GetVersion()))
	if err := request.ReadFrom(req.GetBody()); err != nil {
		return nil, errs.InvalidRequest.New("a forwarded Kafka request cannot be decoded: %v", err)
	}
	call := KafkaCall{
		Request: request, Transaction: req.GetTransaction(),
		Client: KafkaClient{req.GetClientId(), req.GetClientHost()}, Reader: s.decodeReader(req.GetReader()),
	}
	res, err := localKafka{s.coordinator}.serve(ctx, call)
	if refusal, ok := errors.AsType[*kerr.Error](err); ok {
		reply := &peerpb.KafkaResponse{ErrorCode: int32(refusal.Code)}
		if cause, ok := errors.AsType[*errs.Error](err); ok {
			reply.Error = errs.ToProto(cause)
		}
		return reply, nil
	}
	if err != nil {
		return nil, err
	}
	return &peerpb.KafkaResponse{Body: res.AppendTo(nil)}, nil
}
