package tests

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"google.golang.org/grpc/codes"
	health "google.golang.org/grpc/health/grpc_health_v1"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
)

func TestStockStubProducesAndConsumesInAGroup(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	s := b.stub()
	_, err := call[arusv1.CreateTopicResponse](s, "AdminService/CreateTopic", &arusv1.CreateTopicRequest{Name: "orders"})
	check(t, err)

	producer := s.producer()
	equal(t, "count", producer.send(&arusv1.Send{Id: 7, Topic: "orders", Batch: batchOf("a", "b")}).GetStored().GetCount(), 2)
	numbered := &arusv1.Send{Topic: "orders", Partition: new(int32(0)), Batch: batchOf("c")}
	numbered.Batch.ProducerId = 42
	for _, repeat := range []bool{false, true} {
		stored := producer.send(numbered).GetStored()
		equal(t, "offset", stored.GetBaseOffset(), 2)
		equal(t, "duplicate", stored.GetDuplicate(), repeat)
	}
	b.produce("d\n", "orders", "--compression", "zstd") // A stub gets it decompressed.

	member := s.join("billing", "orders")
	values, epoch := member.receive(4)
	equal(t, "values", strings.Join(values, " "), "a b c d")
	equal(t, "refusal", member.commit(epoch, 1), nil)
	check(t, member.stream.CloseSend())
	equal(t, "end of the stream", member.end(), io.EOF)

	values, _ = s.join("billing", "orders").receive(3)
	equal(t, "values for the next member", strings.Join(values, " "), "b c d")

	_, err = call[arusv1.FetchResponse](s, "BrokerService/Fetch", &arusv1.FetchRequest{Topic: "orders", Partition: 1})
	refused(t, err, codes.NotFound, arusv1.Reason_REASON_PARTITION_NOT_FOUND, "orders")
}

func TestHealthAndReflection(t *testing.T) {
	t.Parallel()
	s := newBroker(t).stub()
	for _, service := range []string{"", "arus.v1.BrokerService", "arus.v1.AdminService"} {
		answer, err := health.NewHealthClient(s.conn).Check(s.ctx, &health.HealthCheckRequest{Service: service})
		check(t, err)
		equal(t, "health of "+service, answer.GetStatus(), health.HealthCheckResponse_SERVING)
	}

	stream, err := reflection.NewServerReflectionClient(s.conn).ServerReflectionInfo(s.ctx)
	check(t, err)
	ask := func(request *reflection.ServerReflectionRequest) string {
		check(t, stream.Send(request))
		response, err := stream.Recv()
		check(t, err)
		return response.String()
	}
	contains(t, ask(&reflection.ServerReflectionRequest{
		MessageRequest: &reflection.ServerReflectionRequest_ListServices{},
	}), "arus.v1.BrokerService", "arus.v1.AdminService")
	contains(t, ask(&reflection.ServerReflectionRequest{
		MessageRequest: &reflection.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: "arus.v1.BrokerService"},
	}), "arus/v1/broker.proto", "FetchRequest")
}

// A browser has HTTP/1.1 and no bidirectional streams.
func TestGRPCWebPublishesSubscribesAndCommits(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "orders")
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	browser := &http.Client{Transport: new(http.Transport)}
	defer browser.CloseIdleConnections()
	client := arusv1connect.NewBrokerServiceClient(connect.NewClient(
		connecthttp.NewTransport(browser, "http://"+b.Addr, connecthttp.WithGRPCWeb())))

	_, err := client.Publish(ctx, &arusv1.PublishRequest{Topic: "orders", Batch: batchOf("a", "b")})
	check(t, err)
	_, err = client.Publish(ctx, &arusv1.PublishRequest{Topic: "odrers", Batch: batchOf("a")})
	equal(t, "code", connect.CodeOf(err), connect.CodeNotFound)

	events, err := client.Subscribe(ctx, &arusv1.SubscribeRequest{Open: joinOf("web", "orders")})
	check(t, err)
	defer events.Close()
	opened, err := events.Receive()
	check(t, err)
	var delivery *arusv1.Delivery
	for delivery == nil {
		response, err := events.Receive()
		check(t, err)
		delivery = response.GetEvent().GetDelivery()
	}
	equal(t, "values", strings.Join(valuesOf(delivery.GetBatches()), " "), "a b")

	replies, err := client.Control(ctx, &arusv1.ControlRequest{
		SessionId: opened.GetEvent().GetOpened().GetSessionId(),
		Commands:  commitOf(delivery.GetEpoch(), 2),
	})
	check(t, err)
	equal(t, "refusal", replies.GetReplies()[0].GetError(), nil)
	equal(t, "committed", b.stub().describeGroup("web").GetPartitions()[0].GetCommittedOffset(), 2)
}
