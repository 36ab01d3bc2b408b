package integration

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"google.golang.org/protobuf/types/known/durationpb"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/wire"
)

// A script lets a test play the broker, for the answers that a healthy one
// cannot be made to give. Its topic has one partition.
type script struct {
	arusv1connect.UnimplementedBrokerServiceHandler
	addr     string
	produces chan *produceCall
	consumes chan *consumeCall
}

func startScript(t *testing.T) (*script, *arus.Client) {
	s := listenScript(t)
	return s, newClient(t, s.addr)
}

func listenScript(t *testing.T) *script {
	s := &script{produces: make(chan *produceCall, 16), consumes: make(chan *consumeCall, 16)}
	s.addr = serveStub(t, s)
	return s
}

// serveStub serves a stand-in for a broker over cleartext HTTP/2, and returns its address.
func serveStub(t *testing.T, s arusv1connect.BrokerServiceHandler) string {
	rpc, mux := connect.NewServer(), http.NewServeMux()
	arusv1connect.RegisterBrokerServiceHandler(rpc, s)
	connecthttp.Mount(mux, rpc, connecthttp.WithCodecs(wire.Binary()))
	server := httptest.NewUnstartedServer(mux)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func (*script) Metadata(context.Context, *arusv1.MetadataRequest) (*arusv1.MetadataResponse, error) {
	config := &arusv1.TopicConfig{Partitions: new(int32(1)), MaxRecordBytes: new(int32(1 << 20))}
	return &arusv1.MetadataResponse{Topic: &arusv1.Topic{Name: "t", Id: "id", Config: config}}, nil
}

// An exchange is a stream as the test sees it. Closing out ends the stream.
type exchange[In, Out any] struct {
	in  chan In
	out chan Out
}

func newExchange[In, Out any]() exchange[In, Out] {
	return exchange[In, Out]{make(chan In, 1024), make(chan Out, 1024)}
}

func (e exchange[In, Out]) serve(ctx context.Context, receive func() ([]In, error), send func(Out) error) error {
	go func() {
		for items, err := receive(); err == nil; items, err = receive() {
			for _, item := range items {
				e.in <- item
			}
		}
	}()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case out, ok := <-e.out:
			if !ok {
				return nil
			}
			if err := send(out); err != nil {
				return err
			}
		}
	}
}

type produceCall struct {
	exchange[*arusv1.Send, *arusv1.SendResult]
}

func (s *script) Produce(ctx context.Context, stream arusv1connect.BrokerServiceProduceServerStream) error {
	call := &produceCall{newExchange[*arusv1.Send, *arusv1.SendResult]()}
	s.produces <- call
	return call.serve(ctx, func() ([]*arusv1.Send, error) {
		req, err := stream.Receive()
		return req.GetSends(), err
	}, func(result *arusv1.SendResult) error {
		return stream.Send(&arusv1.ProduceResponse{Results: []*arusv1.SendResult{result}})
	})
}

// A sent is a batch that the producer sent.
type sent struct {
	batch.Header
	call           *produceCall
	id             uint64
	partitionCount int32
}

// expect waits for the next batch, and checks its sequence.
func (c *produceCall) expect(t *testing.T, sequence uint64) sent {
	t.Helper()
	send := await(t, c.in)
	frame, _, err := batch.Next(wire.Batches(send))
	check(t, err)
	wantEqual(t, []uint64{frame.Header().Sequence}, sequence)
	return sent{frame.Header(), c, send.GetId(), send.GetPartitionCount()}
}

func (s sent) answer(outcome *arusv1.Outcome) {
	s.call.out <- &arusv1.SendResult{Id: s.id, Outcomes: []*arusv1.Outcome{outcome}}
}

func (s sent) store(offset int64) {
	s.answer(&arusv1.Outcome{Result: &arusv1.Outcome_Stored{Stored: &arusv1.Stored{BaseOffset: offset}}})
}

func (s sent) refuse(reason errs.Reason) {
	s.answer(&arusv1.Outcome{Result: &arusv1.Outcome_NotStored{NotStored: errs.ToProto(reason.New("%v", reason))}})
}

func (s sent) refuseUnroutable(places ...int32) {
	s.answer(&arusv1.Outcome{Result: &arusv1.Outcome_NotStored{NotStored: errs.ToProto(errs.Unroutable.New("no"))}, Unroutable: places})
}

func (s sent) doubt() {
	s.answer(&arusv1.Outcome{Result: &arusv1.Outcome_Unknown{Unknown: errs.ToProto(errs.OutcomeUnknown.New("who knows"))}})
}

type consumeCall struct {
	exchange[*arusv1.Command, *arusv1.Event]
	open *arusv1.Open
}

// Consume assigns epoch 1, at the session's cursor if it has one. A queue's member keeps all that it holds.
func (s *script) Consume(ctx context.Context, stream arusv1connect.BrokerServiceConsumeServerStream) error {
	first, err := stream.Receive()
	if err != nil {
		return err
	}
	call := &consumeCall{newExchange[*arusv1.Command, *arusv1.Event](), first.GetOpen()}
	join := call.open.GetJoin()
	assigned := &arusv1.Assigned{Held: join.GetHolding().GetRecords()}
	if join.GetMode() != arusv1.GroupMode_GROUP_MODE_QUEUE {
		assigned.Assignments = []*arusv1.Assignment{{Epoch: 1, Topic: "t", TopicId: "id"}}
	}
	for _, cursor := range join.GetResume() {
		assigned.Assignments[0].Offset = cursor.GetOffset()
	}
	opened := &arusv1.Opened{MemberId: "m", Mode: join.GetMode(), SessionTimeout: durationpb.New(waitLimit), ProgressTimeout: durationpb.New(time.Hour)}
	call.out <- &arusv1.Event{Kind: &arusv1.Event_Opened{Opened: opened}}
	call.out <- &arusv1.Event{Kind: &arusv1.Event_Assigned{Assigned: assigned}}
	s.consumes <- call
	return call.serve(ctx, func() ([]*arusv1.Command, error) {
		req, err := stream.Receive()
		return req.GetCommands(), err
	}, func(event *arusv1.Event) error { return stream.Send(&arusv1.ConsumeResponse{Event: event}) })
}

// frameAt returns a batch of one numbered record.
func frameAt(offset int) batch.Frame {
	return batch.New(batch.Header{BaseOffset: int64(offset)}, batch.Record{Value: numbered(offset).Value})
}

// deliver sends frames, which take 1,000 bytes from the windows.
func (c *consumeCall) deliver(epoch uint64, frames []byte) {
	delivery := &arusv1.Delivery{Epoch: epoch, Topic: "t", Bytes: 1000}
	wire.SetBatches(delivery, frames)
	c.out <- &arusv1.Event{Kind: &arusv1.Event_Delivery{Delivery: delivery}}
}

func (c *consumeCall) stall(reason errs.Reason) {
	c.out <- &arusv1.Event{Kind: &arusv1.Event_Stalled{Stalled: &arusv1.Stalled{Epoch: 1, Error: errs.ToProto(reason.New("%v", reason))}}}
}

func (c *consumeCall) reply(command *arusv1.Command, err error) {
	c.out <- &arusv1.Event{Kind: &arusv1.Event_Reply{Reply: &arusv1.Reply{Id: command.GetId(), Error: errs.ToProto(err)}}}
}

// expectCommand skips commands until one of the kind that get returns.
func expectCommand[T any](t *testing.T, c *consumeCall, get func(*arusv1.Command) *T) *arusv1.Command {
	t.Helper()
	for ctx := bounded(t); ctx.Err() == nil; {
		if command := await(t, c.in); get(command) != nil {
			return command
		}
	}
	t.Fatalf("no %T came", new(T))
	return nil
}
