package wire

import (
	"bytes"
	"strings"
	"testing"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func TestCarriersAreExactlyTheMessagesThatHoldBatches(t *testing.T) {
	var holds func(protoreflect.MessageDescriptor) bool
	holds = func(m protoreflect.MessageDescriptor) bool {
		for i := range m.Fields().Len() {
			field := m.Fields().Get(i)
			if field.Message() == nil {
				continue
			}
			if field.Message().FullName() == batchName && field.Number() != 1 {
				t.Errorf("%s must be field 1", field.FullName())
			}
			if field.Message().FullName() == batchName || holds(field.Message()) {
				return true
			}
		}
		return false
	}
	found := 0
	protoregistry.GlobalFiles.RangeFilesByPackage("arus.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Messages().Len() {
			m := file.Messages().Get(i)
			if holds(m) != carriers[m.FullName()] {
				t.Errorf("%s holds batches: %v", m.FullName(), holds(m))
			} else if holds(m) {
				found++
			}
		}
		return true
	})
	if found != len(carriers) {
		t.Errorf("found %d of %d carriers", found, len(carriers))
	}
}

func sample() *arusv1.ProduceRequest {
	batch := &arusv1.Batch{Sequence: 3, Records: []*arusv1.Record{{Value: []byte("v")}}}
	return &arusv1.ProduceRequest{Sends: []*arusv1.Send{{Id: 1, Topic: "a", Batch: batch}, {Id: 2, Partition: new(int32(0))}}}
}

func TestBothCodecsLeaveBatchesAsBytesAndLoseNothing(t *testing.T) {
	for codec, stock := range map[connect.Codec]struct {
		marshal   func(proto.Message) ([]byte, error)
		unmarshal func([]byte, proto.Message) error
	}{Binary(): {proto.Marshal, proto.Unmarshal}, JSON(): {protojson.Marshal, protojson.Unmarshal}} {
		in, _ := stock.marshal(sample())
		var kept, back arusv1.ProduceRequest
		if err := codec.UnmarshalRead(t.Context(), bytes.NewBuffer(in), &kept); err != nil {
			t.Fatal(err)
		}
		clear(in) // As Connect reuses its buffer.
		if send := kept.GetSends()[0]; send.GetBatch() != nil || len(Batches(send)) == 0 || send.GetTopic() != "a" {
			t.Fatalf("%s: the send is %v", codec.Name(), send)
		}
		var out bytes.Buffer
		if err := codec.MarshalWrite(t.Context(), &out, &kept); err != nil {
			t.Fatal(err)
		}
		if err := stock.unmarshal(out.Bytes(), &back); err != nil || !proto.Equal(&back, sample()) {
			t.Fatalf("%s: got %v, %v", codec.Name(), &back, err)
		}
	}
}

// FuzzUnmarshal compares the codec with generated code, on whatever that can parse.
func FuzzUnmarshal(f *testing.F) {
	seed, _ := proto.Marshal(sample())
	f.Add(seed)
	f.Fuzz(func(t *testing.T, in []byte) {
		var kept, got, want arusv1.ProduceRequest
		err := unmarshal(in, kept.ProtoReflect())
		lenient := proto.UnmarshalOptions{DiscardUnknown: true}
		if lenient.Unmarshal(in, &want) != nil {
			return
		}
		out, _ := proto.Marshal(&kept)
		if err != nil || lenient.Unmarshal(out, &got) != nil || !proto.Equal(&got, &want) {
			t.Fatalf("got %v (%v), want %v", &got, err, &want)
		}
	})
}

func TestTheRecordsOfABatchAndBracesInTextAreNotElements(t *testing.T) {
	records := bytes.Repeat([]byte{13<<3 | 2, 0}, 2*maxElements)
	publish := protowire.AppendBytes([]byte{1<<3 | 2}, records)
	if err := Binary().UnmarshalRead(t.Context(), bytes.NewReader(publish), new(arusv1.PublishRequest)); err != nil {
		t.Error(err)
	}
	text := `{"records":[{"key":"\\","value":"\"` + strings.Repeat("{", 2*maxElements) + `"}]}`
	if err := JSON().UnmarshalRead(t.Context(), strings.NewReader(text), new(arusv1.PublishRequest)); err != nil {
		t.Error(err)
	}
}
