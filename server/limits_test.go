package server_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"connectrpc.com/connect/v2/connecthttp"
	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server"
	"github.com/arusmq/arus/server/internal/budget"
)

// overloaded fails the test unless err is a refusal that names the flag to raise.
func overloaded(t *testing.T, err error, flag string) {
	t.Helper()
	refused(t, err, errs.Overloaded)
	equal(t, flag+" in "+err.Error(), strings.Contains(err.Error(), flag), true)
}

func (v visitor) isHealthy() {
	v.t.Helper()
	equal(v.t, "/healthz", v.statusOf("/healthz"), http.StatusOK)
	equal(v.t, "gRPC's health", v.ask(http.MethodPost, "/grpc.health.v1.Health/Check", strings.NewReader("{}")).status, http.StatusOK)
}

func TestConnectionsPastTheLimitAreToldWhy(t *testing.T) {
	t.Parallel()
	first := startGuarded(t, Config{MaxConnections: 2})
	other := first.overHTTP1()
	must(first.whoAmI())(t)
	must(other.whoAmI())(t)
	for range 3 {
		overloaded(t, second(first.over(cleartextHTTP2()).whoAmI()), "--max-connections")
		overloaded(t, second(first.overHTTP1().whoAmI()), "--max-connections")
	}
	probe := first.overHTTP1()
	probe.isHealthy()
	probe.transport.CloseIdleConnections()
	must(first.whoAmI())(t)

	other.transport.CloseIdleConnections()
	late := first.over(cleartextHTTP2())
	late.eventually("there was room", func() bool { return second(late.whoAmI()) == nil })
}

func TestStreamsPastTheLimitAreToldWhy(t *testing.T) {
	t.Parallel()
	root := startGuarded(t, Config{MaxStreams: 3, AuthFile: saveRules(t)})
	root.topic("t", 1)
	root.put("t", 0, "a")
	for range 3 { // Unauthenticated callers' streams take no room.
		req := must(http.NewRequestWithContext(root.ctx, http.MethodPost, root.url("/grpc.health.v1.Health/Watch"), strings.NewReader("\x00\x00\x00\x00\x00")))(t)
		req.Header.Set("Content-Type", "application/grpc")
		res, err := root.as("").Do(req)
		must(0, err)(t)
		defer res.Body.Close()
		must(res.Body.Read(make([]byte, 1)))(t)
	}
	open := func(join *arusv1.Join) (s *session) { // A call may count for a moment after its answer.
		root.eventually("there was room for a stream", func() bool {
			s = root.join(join)
			return second(s.stream.Receive()) == nil
		})
		return s
	}
	for _, group := range []string{"g", "h"} {
		sessions := []*session{open(member(group+"1", "m", "t")), open(member(group+"2", "m", "t")), open(member(group+"3", "m", "t"))}
		overloaded(t, second(root.whoAmI()), "--max-streams")
		overloaded(t, second(root.overHTTP1().whoAmI()), "--max-streams")
		root.isHealthy()
		for _, s := range sessions {
			s.must(commit(s.delivery().GetEpoch(), 1))
			must(0, s.stream.Close())(t)
		}
	}
}

func TestRequestsPastTheMemoryLimitAreToldWhy(t *testing.T) {
	t.Parallel()
	root := startGuarded(t, Config{MaxMemoryBytes: budget.Least})
	root.topic("t", 1)
	root.put("t", 0, "a")
	s := root.join(member("g", "m", "t"))
	large := batchOf(strings.Repeat("x", 900<<10))
	zipping := root.over(root.transport, connecthttp.WithSendGzip())

	producer := must(root.Produce(root.ctx))(t)
	produce := func() error {
		// A refusal may end the stream before all of the request is sent. Receive then gives the reason.
		if err := producer.Send(&arusv1.ProduceRequest{Sends: []*arusv1.Send{{Topic: "absent", Batch: large}}}); !errors.Is(err, io.EOF) {
			must(0, err)(t)
		}
		for {
			if res, err := producer.Receive(); err != nil || len(res.GetResults()) > 0 {
				return err
			}
		}
	}
	for range 40 { // A stream is charged for one message at a time.
		must(0, produce())(t)
	}

	// A subscription is charged for its request until it ends.
	// The broker decodes a large join, which the read that follows it then replaces.
	ballast := joining(&arusv1.Join{Group: strings.Repeat("g", int(budget.Divide(budget.Least).Requests/2-100<<10))})
	ballast.ProtoReflect().SetUnknown(must(proto.Marshal(reading(&arusv1.Source{Topic: "t"})))(t))
	var holders []arusv1connect.BrokerServiceSubscribeClientStream
	for range 2 {
		holder := root.subscribe(ballast)
		nextOf(t, holder, (*arusv1.Event).GetOpened)
		holders = append(holders, holder)
	}
	overloaded(t, second(root.publish("t", 0, large)), "--max-memory")
	overloaded(t, second(zipping.publish("t", 0, large)), "--max-memory") // It is small when compressed, and large once it is unzipped.
	overloaded(t, produce(), "--max-memory")
	root.isHealthy()
	s.must(commit(s.delivery().GetEpoch(), 1))
	root.put("t", 0, "b")
	equal(t, "the records", must(root.values("t", 0))(t), []string{"a", "b"})

	// Some room is kept for a connection's first requests.
	newcomer := root.over(cleartextHTTP2())
	must(newcomer.publish("t", 0, large))(t)
	overloaded(t, second(newcomer.publish("t", 0, large)), "--max-memory")

	for _, holder := range holders {
		must(0, holder.Close())(t)
	}
	for _, v := range []visitor{root, zipping} {
		root.eventually("the memory was free", func() bool { return second(v.publish("t", 0, large)) == nil })
	}
}

// It is not parallel, because it measures the heap.
func TestAnUnauthenticatedCallersUnreadBodyIsNotKept(t *testing.T) {
	const streams = 8
	root, junk := startGuarded(t, Config{AuthFile: saveRules(t)}), make([]byte, server.StreamBufferBytes*7/8)
	for _, path := range []string{arusv1connect.BrokerServiceProduceProcedure, "/grpc.health.v1.Health/Watch"} {
		t.Run(path, func(t *testing.T) {
			slow := cleartextHTTP2()
			slow.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 1} // No reply can finish unless it is read.
			anonymous := root.in(t).as("").over(slow)
			anonymous.statusOf("/healthz")
			before := heapBytes()
			for range streams {
				body, more := io.Pipe()
				defer more.Close()
				req := must(http.NewRequestWithContext(anonymous.ctx, http.MethodPost, root.url(path), body))(t)
				req.Header.Set("Content-Type", "application/connect+proto")
				go func() { _, _ = anonymous.Do(req) }() //nolint:bodyclose // The reply is left unread until the test ends.
				_, _ = more.Write(junk)                  // The broker is free to cut it short.
			}
			anonymous.statusOf("/healthz") // Its answer shows that the broker has had what came before.
			// The client's own buffers come to about a third of what it sent.
			if grown := heapBytes() - before; grown > int64(streams*len(junk)*2/3) {
				t.Errorf("the heap grew by %d KiB", grown>>10)
			}
		})
	}
}
