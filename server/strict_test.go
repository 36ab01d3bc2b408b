package server_test

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"connectrpc.com/connect/v2/connectproto"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// verbatimJSON is a client's codec that sends a string as it is.
type verbatimJSON struct{ connect.Codec }

func (verbatimJSON) MarshalWrite(_ context.Context, dst io.Writer, text any) error {
	_, err := io.WriteString(dst, text.(string))
	return err
}

// callWithJSON sends one request to a method, and returns the error that ends the call.
func (b *broker) callWithJSON(method protoreflect.MethodDescriptor, text string, options ...connecthttp.Option) error {
	transport := cleartextHTTP2()
	defer transport.CloseIdleConnections()
	options = append(options, connecthttp.WithCodecs(verbatimJSON{connectproto.NewJSONCodec()}, connectproto.NewBinaryCodec()), connecthttp.WithProtoJSON())
	client := connect.NewClient(connecthttp.NewTransport(&http.Client{Transport: transport}, "http://"+b.server.Addr(), options...))
	spec := connect.Spec{Procedure: "/" + string(method.Parent().FullName()) + "/" + string(method.Name()), StreamType: connect.StreamTypeUnary}
	switch {
	case method.IsStreamingClient():
		spec.StreamType = connect.StreamTypeBidi
	case method.IsStreamingServer():
		spec.StreamType = connect.StreamTypeServer
	}
	stream := must(client.CallClientStream(b.ctx, spec))(b.t)
	defer stream.Close()
	_ = stream.Send(text) // Receive gives any error.
	_ = stream.CloseSend()
	return lastError(func() (any, error) { return nil, stream.Receive(new(arusv1.MetadataRequest)) })
}

// postJSON returns the status and the body of a unary call's reply.
func (b *broker) postJSON(method, body string) (int, string) {
	b.t.Helper()
	request := must(http.NewRequestWithContext(b.ctx, http.MethodPost, "http://"+b.server.Addr()+"/arus.v1."+method, strings.NewReader(body)))(b.t)
	request.Header.Set("Content-Type", "application/json")
	request.Close = true
	reply, err := new(http.Transport).RoundTrip(request)
	if err != nil {
		b.t.Fatal(err)
	}
	defer reply.Body.Close()
	return reply.StatusCode, string(must(io.ReadAll(reply.Body))(b.t))
}

func refusedSaying(t *testing.T, err error, reason errs.Reason, text string) {
	t.Helper()
	refused(t, err, reason)
	if !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want it to say %q", err, text)
	}
}

func TestEveryCallRefusesAnUnknownJSONField(t *testing.T) {
	b := start(t)
	protocols := map[string][]connecthttp.Option{"Connect": nil, "gRPC": {connecthttp.WithGRPC()}, "gRPC-Web": {connecthttp.WithGRPCWeb()}}
	for _, file := range []protoreflect.FileDescriptor{arusv1.File_arus_v1_broker_proto, arusv1.File_arus_v1_admin_proto} {
		methods := file.Services().Get(0).Methods()
		for i := range methods.Len() {
			for protocol, options := range protocols {
				t.Run(string(methods.Get(i).Name())+" over "+protocol, func(t *testing.T) {
					err := b.callWithJSON(methods.Get(i), `{"mistyped": true}`, options...)
					refusedSaying(t, err, errs.InvalidRequest, `"mistyped"`)
				})
			}
		}
	}
}

func TestAMistypedJSONRequestChangesNothingThroughAnyBroker(t *testing.T) {
	brokers := startCluster(t, 2, Config{})
	first := brokers[0]
	first.topic("t", 1)
	first.put("t", 0, "a")
	must(first.CreateGroup(first.ctx, &arusv1.CreateGroupRequest{Name: "g", Bindings: []*arusv1.Binding{{Topic: "t"}}}))(t)
	for _, b := range brokers {
		for _, c := range []struct{ method, body, want string }{
			{"BrokerService/Publish", `{"topic": "t", "records": [{"payload": "tea"}]}`, "payload"},
			{"BrokerService/Fetch", `{"topic": "t", "raw": true, "offset": 1}`, "offset"},
			{"AdminService/SeekGroup", `{"name": "g", "to": {"offset": 1}, "dryrun": true}`, "dryrun"},
			{"AdminService/SeekGroup", `{"name": "g", "to": {"edge": "latest"}}`, "EDGE_LATEST"},
			{"AdminService/CreateGroup", `{"name": "q", "mode": "QUEUE"}`, "GROUP_MODE_QUEUE"},
		} {
			status, reply := b.postJSON(c.method, c.body)
			if status != http.StatusBadRequest || !strings.Contains(reply, c.want) {
				t.Errorf("%s: got %d %s, want a refusal that has %q", c.body, status, reply, c.want)
			}
		}
	}
	equal(t, "the records", must(first.values("t", 0))(t), []string{"a"})
	equal(t, "the group's offset", first.group("g").GetPartitions()[0].GetCommittedOffset(), 0)
}

func TestARequestBodyMayHaveAByteOrderMark(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	const body = "{\"topic\": \"t\",\r\n\"records\": [{\"value\": \"\ufeffté\"}]}\r\n"
	utf16 := must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(body))(t)
	for _, saved := range []string{"\ufeff" + body, utf16} {
		if status, reply := b.postJSON("BrokerService/Publish", saved); status != http.StatusOK {
			t.Errorf("%q: got %d %s", saved, status, reply)
		}
	}
	equal(t, "the records", must(b.values("t", 0))(t), []string{"\ufeffté", "\ufeffté"})
}

// fromANewerClient adds to m a field that this version of the contract lacks.
func fromANewerClient[M proto.Message](m M) M {
	m.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
	return m
}

func TestABinaryRequestWithAnUnknownFieldIsRefused(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	_, err := b.Publish(b.ctx, fromANewerClient(&arusv1.PublishRequest{Topic: "t", Batch: batchOf("a")}))
	refusedSaying(t, err, errs.InvalidRequest, "field 999 of arus.v1.PublishRequest")
	_, err = b.publish("t", 0, fromANewerClient(batchOf("a")))
	refusedSaying(t, err, errs.BatchMalformed, "field 999")
	flagged := batchOf("a")
	flagged.Flags = 1
	refusedSaying(t, second(b.publish("t", 0, flagged)), errs.BatchMalformed, "flags")
	equal(t, "records stored", len(must(b.values("t", 0))(t)), 0)

	b.put("t", 0, "a")
	s := b.join(member("g", "m", "t"))
	command := commit(s.delivery().GetEpoch(), 1)
	fromANewerClient(command.GetCommit())
	must(0, s.stream.Send(&arusv1.ConsumeRequest{Commands: []*arusv1.Command{command}}))(t)
	refusedSaying(t, s.ending(), errs.InvalidRequest, "field 999 of arus.v1.Commit")
	equal(t, "the group's offset", b.group("g").GetPartitions()[0].GetCommittedOffset(), 0)
}

func TestANewerClientCanAskWhatTheBrokerSupports(t *testing.T) {
	b := start(t)
	reply := must(b.Metadata(b.ctx, fromANewerClient(new(arusv1.MetadataRequest))))(t)
	equal(t, "it says that requests are strict", slices.Contains(reply.GetFeatures(), "strict-requests"), true)
}
