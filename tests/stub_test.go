package tests

import (
	"context"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// A stub is grpc-go with its defaults, called as its generated code calls it.
// It shares nothing with the broker but the generated messages.
type stub struct {
	t    testing.TB
	ctx  context.Context
	conn *grpc.ClientConn
}

func (b *broker) stub() *stub {
	conn, err := grpc.NewClient("passthrough:///"+b.Addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(b.t, err)
	ctx, cancel := context.WithTimeout(b.t.Context(), patience)
	b.t.Cleanup(func() {
		cancel()
		conn.Close()
	})
	return &stub{t: b.t, ctx: ctx, conn: conn}
}

func call[Response any](s *stub, method string, request any) (*Response, error) {
	response := new(Response)
	return response, s.conn.Invoke(s.ctx, "/arus.v1."+method, request, response)
}

func openStream[Request, Response any](s *stub, method string) grpc.BidiStreamingClient[Request, Response] {
	s.t.Helper()
	stream, err := s.conn.NewStream(s.ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/arus.v1."+method)
	check(s.t, err)
	return &grpc.GenericClientStream[Request, Response]{ClientStream: stream}
}

func (s *stub) describeGroup(name string) *arusv1.DescribeGroupResponse {
	s.t.Helper()
	group, err := call[arusv1.DescribeGroupResponse](s, "AdminService/DescribeGroup", &arusv1.DescribeGroupRequest{Name: name})
	check(s.t, err)
	return group
}

// refused checks an RPC error's code, and the reason and message in its detail.
func refused(t testing.TB, err error, code codes.Code, reason arusv1.Reason, parts ...string) {
	t.Helper()
	rpcErr := status.Convert(err)
	equal(t, "code of "+rpcErr.String(), rpcErr.Code(), code)
	equal(t, "details of "+rpcErr.String(), len(rpcErr.Details()), 1)
	detail := rpcErr.Details()[0].(*arusv1.Error)
	equal(t, "reason of "+rpcErr.String(), detail.GetReason(), reason)
	equal(t, "message", detail.GetMessage(), rpcErr.Message())
	contains(t, detail.GetMessage(), parts...)
}

func batchOf(values ...string) *arusv1.Batch {
	batch := new(arusv1.Batch)
	for _, value := range values {
		batch.Records = append(batch.Records, &arusv1.Record{Value: []byte(value)})
	}
	return batch
}

func valuesOf(batches []*arusv1.Batch) (values []string) {
	for _, batch := range batches {
		for _, r := range batch.GetRecords() {
			values = append(values, string(r.GetValue()))
		}
	}
	return values
}

// A stubProducer is a Produce stream.
type stubProducer struct {
	t      testing.TB
	stream grpc.BidiStreamingClient[arusv1.ProduceRequest, arusv1.ProduceResponse]
}

func (s *stub) producer() stubProducer {
	return stubProducer{s.t, openStream[arusv1.ProduceRequest, arusv1.ProduceResponse](s, "BrokerService/Produce")}
}

// send sends a batch that goes to one partition, and waits for its outcome.
func (p stubProducer) send(send *arusv1.Send) *arusv1.Outcome {
	p.t.Helper()
	check(p.t, p.stream.Send(&arusv1.ProduceRequest{Sends: []*arusv1.Send{send}}))
	for {
		response, err := p.stream.Recv()
		check(p.t, err)
		if results := response.GetResults(); len(results) > 0 {
			equal(p.t, "id", results[0].GetId(), send.GetId())
			equal(p.t, "outcomes", len(results[0].GetOutcomes()), 1)
			return results[0].GetOutcomes()[0]
		}
	}
}

// A stubMember is a Consume stream in a group that reads one partition.
type stubMember struct {
	t      testing.TB
	stream grpc.BidiStreamingClient[arusv1.ConsumeRequest, arusv1.ConsumeResponse]
}

func (s *stub) join(group, topic string) stubMember { return s.open(joinOf(group, topic)) }

func (s *stub) open(open *arusv1.Open) stubMember {
	s.t.Helper()
	stream := openStream[arusv1.ConsumeRequest, arusv1.ConsumeResponse](s, "BrokerService/Consume")
	check(s.t, stream.Send(&arusv1.ConsumeRequest{Open: open}))
	return stubMember{s.t, stream}
}

func joinOf(group, topic string) *arusv1.Open {
	return &arusv1.Open{Role: &arusv1.Open_Join{Join: &arusv1.Join{Group: group, Topics: []string{topic}}}}
}

// next skips events until one of the kind that get picks out.
func next[T any](m stubMember, get func(*arusv1.Event) *T) *T {
	m.t.Helper()
	for {
		response, err := m.stream.Recv()
		check(m.t, err)
		if event := get(response.GetEvent()); event != nil {
			return event
		}
	}
}

// receive returns the next n values, and their epoch.
func (m stubMember) receive(n int) (values []string, epoch uint64) {
	m.t.Helper()
	for len(values) < n {
		delivery := next(m, (*arusv1.Event).GetDelivery)
		values, epoch = append(values, valuesOf(delivery.GetBatches())...), delivery.GetEpoch()
	}
	return values, epoch
}

func commitOf(epoch uint64, offset int64) []*arusv1.Command {
	return []*arusv1.Command{{Id: 1, Kind: &arusv1.Command_Commit{Commit: &arusv1.Commit{Epoch: epoch, Offset: offset}}}}
}

// commit returns why a commit was refused, if it was.
func (m stubMember) commit(epoch uint64, offset int64) *arusv1.Error {
	m.t.Helper()
	check(m.t, m.stream.Send(&arusv1.ConsumeRequest{Commands: commitOf(epoch, offset)}))
	return next(m, (*arusv1.Event).GetReply).GetError()
}

// end reads the stream to its end, and returns how it ended.
func (m stubMember) end() (err error) {
	for err == nil {
		_, err = m.stream.Recv()
	}
	return err
}
