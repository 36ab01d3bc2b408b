package integration

import (
	"context"
	"errors"
	"net/http"
	"testing"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/errs"
)

// awaitRefusalOfFirstProducer waits until a batch far ahead of the first producer of topic "t" is refused
// for a reason. While the partition has the producer's entry, that reason is a gap in the sequence.
func awaitRefusalOfFirstProducer(t *testing.T, addr string, want errs.Reason) {
	t.Helper()
	transport := new(http.Transport)
	defer transport.CloseIdleConnections()
	stub := arusv1connect.NewBrokerServiceClient(connect.NewClient(connecthttp.NewTransport(&http.Client{Transport: transport}, "http://"+addr)))
	stored, err := stub.Fetch(bounded(t), &arusv1.FetchRequest{Topic: "t"})
	check(t, err)
	probe := &arusv1.Batch{ProducerId: stored.GetBatches()[0].GetProducerId(), Sequence: 1000, Records: []*arusv1.Record{{}}}
	eventually(t, "the producer is closed", func() bool {
		_, err := stub.Publish(bounded(t), &arusv1.PublishRequest{Topic: "t", Partition: new(int32), Batch: probe})
		refusal, _ := errs.FromConnect(err)
		return errors.Is(refusal, want)
	})
}

func TestCloseFreesTheProducersEntry(t *testing.T) {
	t.Parallel()
	broker := arustest.Start(t)
	client := newClient(t, broker.Addr())
	createTopic(t, client, "t", 1)
	p := newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	check(t, p.Send(bounded(t), numbered(0), nil))
	check(t, p.Close(bounded(t)))
	awaitRefusalOfFirstProducer(t, broker.Addr(), errs.UnknownProducer)
}

// A closingScript is a script that lists some features, and never answers CloseProducers.
type closingScript struct {
	*script
	features []string
	closes   chan *arusv1.CloseProducersRequest
}

func (s closingScript) Metadata(ctx context.Context, req *arusv1.MetadataRequest) (*arusv1.MetadataResponse, error) {
	res, err := s.script.Metadata(ctx, req)
	res.Features = s.features
	return res, err
}

func (s closingScript) CloseProducers(ctx context.Context, req *arusv1.CloseProducersRequest) (*arusv1.CloseProducersResponse, error) {
	s.closes <- req
	<-ctx.Done()
	return nil, ctx.Err()
}

func startClosingScript(t *testing.T, features ...string) (closingScript, *scriptedProducer) {
	s := closingScript{&script{produces: make(chan *produceCall, 16)}, features, make(chan *arusv1.CloseProducersRequest, 16)}
	client := newClient(t, serveStub(t, s))
	return s, &scriptedProducer{script: s.script, Producer: newProducer(t, client, arus.ProducerConfig{Topic: "t"})}
}

func TestCloseAdmitsAnUnansweredAttemptAndNeedsNoAnswerItself(t *testing.T) {
	t.Parallel()
	s, p := startClosingScript(t, "close-producers")
	p.send(t, 1)
	call := await(t, s.produces)
	first := call.expect(t, 0)
	first.doubt()
	call.expect(t, 0).store(0)
	check(t, p.Close(bounded(t)))

	closed := await(t, s.closes).GetProducers()
	if len(closed) != 1 || closed[0].GetProducerId() != first.ProducerID || closed[0].GetAllAnswered() {
		t.Fatalf("got %v, want producer %d, with an attempt unanswered", closed, first.ProducerID)
	}
}

func TestCloseAsksNothingOfABrokerThatLacksTheFeature(t *testing.T) {
	t.Parallel()
	s, p := startClosingScript(t)
	p.send(t, 1)
	await(t, s.produces).expect(t, 0).store(0)
	check(t, p.Close(bounded(t)))
	if len(s.closes) > 0 {
		t.Fatalf("the broker got %v", <-s.closes)
	}
}
