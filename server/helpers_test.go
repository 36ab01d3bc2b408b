package server_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/wire"
	"github.com/arusmq/arus/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type Config = server.Config

// patience bounds every wait, so that a test fails instead of hanging.
const patience = time.Minute

var aSecond = &arusv1.Retention{Rule: &arusv1.Retention_Age{Age: durationpb.New(time.Second)}}

// A broker is a server on a simulated disk, with stock stubs connected to it.
type broker struct {
	arusv1connect.BrokerServiceClient
	arusv1connect.AdminServiceClient
	t      *testing.T
	ctx    context.Context
	disk   *simdisk.Disk
	server *testbroker.Broker
	stop   func()
}

func start(t *testing.T) *broker {
	t.Helper()
	return must(startOn(t, simdisk.New(1), Config{}))(t)
}

func startOn(t *testing.T, disk *simdisk.Disk, config Config) (*broker, error) {
	return startOnWithClock(t, disk, nil, config)
}

func startOnWithClock(t *testing.T, disk *simdisk.Disk, clock func() time.Time, config Config) (*broker, error) {
	config.Listen = testbroker.AnyPort
	server := testbroker.New(t, config)
	server.Disk, server.Clock = disk, clock
	if err := server.TryStart(); err != nil {
		return nil, err
	}
	b := connectTo(t, server)
	b.disk = disk
	return b, nil
}

// connectTo connects stubs to a server that has started.
func connectTo(t *testing.T, server *testbroker.Broker) *broker {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	client := connect.NewClient(connecthttp.NewTransport(&http.Client{Transport: transport}, "http://"+server.Addr(),
		connecthttp.WithReadMaxBytes(wire.MaxMessageBytes)))
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	b := &broker{
		BrokerServiceClient: arusv1connect.NewBrokerServiceClient(client),
		AdminServiceClient:  arusv1connect.NewAdminServiceClient(client),
		t:                   t, ctx: ctx, server: server,
	}
	b.stop = func() {
		cancel()
		server.Crash()
		transport.CloseIdleConnections()
	}
	t.Cleanup(b.stop)
	return b
}

// afterPowerCut returns a new broker on what a power cut leaves of b's disk.
func (b *broker) afterPowerCut() *broker {
	b.t.Helper()
	disk := b.disk.CutPower()
	b.stop()
	return must(startOn(b.t, disk, Config{}))(b.t)
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// refused fails the test unless err, from a call or a reply, has this reason.
func refused(t *testing.T, err error, want errs.Reason) {
	t.Helper()
	if e, ok := errs.FromConnect(err); ok {
		err = e
	}
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func second[T any](_ T, err error) error { return err }

func (b *broker) eventually(what string, holds func() bool) {
	b.t.Helper()
	for !holds() {
		select {
		case <-time.After(5 * time.Millisecond):
		case <-b.ctx.Done():
			b.t.Fatalf("it never happened that %s", what)
		}
	}
}

func (b *broker) topic(name string, partitions int32) *arusv1.Topic {
	b.t.Helper()
	return b.topicWith(name, &arusv1.TopicConfig{Partitions: &partitions})
}

func (b *broker) topicWith(name string, config *arusv1.TopicConfig) *arusv1.Topic {
	b.t.Helper()
	return must(b.CreateTopic(b.ctx, &arusv1.CreateTopicRequest{Name: name, Config: config}))(b.t).GetTopic()
}

func batchOf(values ...string) *arusv1.Batch {
	b := new(arusv1.Batch)
	for _, v := range values {
		b.Records = append(b.Records, &arusv1.Record{Value: []byte(v)})
	}
	return b
}

func numbered(producer, sequence uint64, values ...string) *arusv1.Batch {
	b := batchOf(values...)
	b.ProducerId, b.Sequence = producer, sequence
	return b
}

func (b *broker) publish(topic string, partition int32, records *arusv1.Batch) (*arusv1.Stored, error) {
	reply, err := b.Publish(b.ctx, &arusv1.PublishRequest{Topic: topic, Partition: &partition, Batch: records})
	if err != nil {
		return nil, err
	}
	return reply.GetOutcomes()[0].GetStored(), nil
}

func (b *broker) put(topic string, partition int32, values ...string) {
	b.t.Helper()
	must(b.publish(topic, partition, batchOf(values...)))(b.t)
}

func at(offset int64) *arusv1.Position {
	return &arusv1.Position{At: &arusv1.Position_Offset{Offset: offset}}
}

// values returns all that a partition holds.
func (b *broker) values(topic string, partition int32) (values []string, err error) {
	var from *arusv1.Position
	for {
		reply, err := b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: topic, Partition: partition, Start: from})
		if err != nil {
			return nil, err
		}
		values = append(values, valuesOf(reply.GetBatches())...)
		if from = at(reply.GetNextOffset()); reply.GetNextOffset() == reply.GetEndOffset() {
			return values, nil
		}
	}
}

func valuesOf(batches []*arusv1.Batch) (values []string) {
	for _, b := range batches {
		for _, r := range b.GetRecords() {
			values = append(values, string(r.GetValue()))
		}
	}
	return values
}

func (b *broker) group(name string) *arusv1.DescribeGroupResponse {
	b.t.Helper()
	return must(b.DescribeGroup(b.ctx, &arusv1.DescribeGroupRequest{Name: name}))(b.t)
}

func (b *broker) deadLetters(group string) (letters []*arusv1.DeadLetter) {
	b.t.Helper()
	for token := ""; ; {
		page := must(b.ListDeadLetters(b.ctx, &arusv1.ListDeadLettersRequest{Group: group, PageToken: token}))(b.t)
		letters = append(letters, page.GetDeadLetters()...)
		if token = page.GetNextPageToken(); token == "" {
			return letters
		}
	}
}

// A session is a Consume stream, read as a test needs it.
type session struct {
	t      *testing.T
	stream arusv1connect.BrokerServiceConsumeClientStream
	unread []*arusv1.Event // passed over while waiting for another
	lastID uint64
}

func (b *broker) open(open *arusv1.Open) *session {
	b.t.Helper()
	s := &session{t: b.t, stream: must(b.Consume(b.ctx))(b.t)}
	if err := s.stream.Send(&arusv1.ConsumeRequest{Open: open}); err != nil {
		b.t.Fatal(err)
	}
	return s
}

func (b *broker) join(join *arusv1.Join) *session {
	b.t.Helper()
	return b.open(&arusv1.Open{Role: &arusv1.Open_Join{Join: join}})
}

func member(group, id string, topics ...string) *arusv1.Join {
	return &arusv1.Join{Group: group, MemberId: id, Topics: topics}
}

func reading(sources ...*arusv1.Source) *arusv1.Open {
	return &arusv1.Open{Role: &arusv1.Open_Read{Read: &arusv1.Read{Sources: sources}}}
}

// next returns the oldest unread event that pick finds something in.
func next[T any](s *session, pick func(*arusv1.Event) *T) *T {
	s.t.Helper()
	for i := 0; ; i++ {
		if i == len(s.unread) {
			s.unread = append(s.unread, must(s.stream.Receive())(s.t).GetEvent())
		}
		if found := pick(s.unread[i]); found != nil {
			s.unread = slices.Delete(s.unread, i, i+1)
			return found
		}
	}
}

func (s *session) assigned() []*arusv1.Assignment {
	s.t.Helper()
	return next(s, (*arusv1.Event).GetAssigned).GetAssignments()
}

func (s *session) delivery() *arusv1.Delivery {
	s.t.Helper()
	return next(s, (*arusv1.Event).GetDelivery)
}

// take returns the values of the next deliveries, once there are n.
func (s *session) take(n int) (values []string) {
	s.t.Helper()
	for len(values) < n {
		values = append(values, valuesOf(s.delivery().GetBatches())...)
	}
	return values
}

// do sends a command and returns its reply's error.
func (s *session) do(command *arusv1.Command) error {
	s.t.Helper()
	s.lastID++
	command.Id = s.lastID
	if err := s.stream.Send(&arusv1.ConsumeRequest{Commands: []*arusv1.Command{command}}); err != nil {
		s.t.Fatal(err)
	}
	return errs.FromProto(next(s, (*arusv1.Event).GetReply).GetError())
}

func (s *session) must(command *arusv1.Command) {
	s.t.Helper()
	if err := s.do(command); err != nil {
		s.t.Fatal(err)
	}
}

// ending reads the stream to its end, and returns the error there.
func (s *session) ending() error {
	for {
		if _, err := s.stream.Receive(); err != nil {
			return err
		}
	}
}

func commit(epoch uint64, offset int64) *arusv1.Command {
	return &arusv1.Command{Kind: &arusv1.Command_Commit{Commit: &arusv1.Commit{Epoch: epoch, Offset: offset}}}
}

func reject(epoch uint64, offset int64) *arusv1.Command {
	return &arusv1.Command{Kind: &arusv1.Command_Fail{Fail: &arusv1.Fail{Epoch: epoch, Offset: offset, Error: "poison", Reject: true}}}
}
