package wire

import (
	"bytes"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
)

var dropUnknown = proto.UnmarshalOptions{DiscardUnknown: true}

// FuzzCarriers is FuzzUnmarshal for the messages that a client reads, and those of one call.
func FuzzCarriers(f *testing.F) {
	kinds := []proto.Message{new(arusv1.ConsumeResponse), new(arusv1.SubscribeResponse), new(arusv1.FetchResponse), new(arusv1.PublishRequest)}
	frame := batch.New(batch.Header{}, batch.Record{Value: []byte("v")})
	for kind, m := range kinds {
		f.Add(uint8(kind), []byte(frame))
		f.Add(uint8(kind), encode(f, filled(m.ProtoReflect().New())))
	}
	f.Fuzz(func(t *testing.T, kind uint8, in []byte) {
		fresh := func() proto.Message { return kinds[int(kind)%len(kinds)].ProtoReflect().New().Interface() }
		kept, got, want := fresh(), fresh(), fresh()
		err := Binary().UnmarshalRead(t.Context(), bytes.NewReader(in), kept)
		if dropUnknown.Unmarshal(in, want) != nil {
			return
		}
		if err != nil || dropUnknown.Unmarshal(encode(t, kept), got) != nil || !proto.Equal(got, want) {
			t.Fatalf("got %v (%v), want %v", got, err, want)
		}
		if counted, made := binaryElements(in, want.ProtoReflect().Descriptor()), elements(want.ProtoReflect()); counted < made {
			t.Fatalf("%d elements were counted, but decoding makes %d", counted, made)
		}
	})
}

func encode(t testing.TB, m proto.Message) []byte {
	b, err := proto.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// filled gives m a message in each field that leads to batches.
func filled(m protoreflect.Message) proto.Message {
	for i := range m.Descriptor().Fields().Len() {
		field := m.Descriptor().Fields().Get(i)
		if child := field.Message(); child == nil || !carriers[child.FullName()] && child.FullName() != batchName {
			continue
		}
		value := m.Mutable(field)
		if field.IsList() {
			value = value.List().AppendMutable()
		}
		filled(value.Message())
	}
	return m.Interface()
}

// elements counts the messages in m's lists, at any depth, apart from batches.
func elements(m protoreflect.Message) (n int) {
	for field, value := range m.Range {
		switch child := field.Message(); {
		case child == nil || child.FullName() == batchName || field.IsMap():
		case field.IsList():
			for i := range value.List().Len() {
				n += 1 + elements(value.List().Get(i).Message())
			}
		default:
			n += elements(value.Message())
		}
	}
	return n
}

// FuzzJSON checks that a request comes back out of the codec as the stock decoder reads it.
func FuzzJSON(f *testing.F) {
	f.Add([]byte(`{"topic":"t","batch":{"producerId":"7","records":[{"key":"","value":"dg==","headers":[{"name":"h"}]}]}}`))
	f.Add([]byte(`{"records":[{"key":"{\"\\","valueBase64":"/w==","producerTimeMs":0,"headers":[{"name":"h","value":""}]}]}`))
	f.Add([]byte(`{"records":[{"headers":[{"name":"h"},{"name":"h","nullValue":true},{"name":"h","value":"v","nullValue":true}]}]}`))
	f.Fuzz(func(t *testing.T, in []byte) {
		var kept, got, want arusv1.PublishRequest
		err := JSON().UnmarshalRead(t.Context(), bytes.NewReader(in), &kept)
		if protojson.Unmarshal(in, &want) != nil {
			return
		}
		var out bytes.Buffer
		if err != nil || JSON().MarshalWrite(t.Context(), &out, &kept) != nil || protojson.Unmarshal(out.Bytes(), &got) != nil || !proto.Equal(&got, &want) {
			t.Fatalf("got %s (%v), want %v", &out, err, &want)
		}
		for _, text := range kept.GetRecords() {
			record := FromText(text)
			if again := FromText(ToText(record, 0, 0)); !proto.Equal(ToMessage(again), ToMessage(record)) {
				t.Fatalf("%v came back from text as %v", record, again)
			}
		}
	})
}
