package kafka_test

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"io"
	"net"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/server"
)

func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func equal(t testing.TB, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

// expectCode fails unless a response's error code is that of want, which is nil for none.
func expectCode(t testing.TB, what string, code int16, want *kerr.Error) {
	t.Helper()
	if got := kerr.TypedErrorForCode(code); got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// patient returns a context that only a failing test uses up.
func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testbroker.Patience)
	t.Cleanup(cancel)
	return ctx
}

// eventually waits until a condition holds.
func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testbroker.Patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never: %s", what)
		}
	}
}

// startWithTopic returns a lone broker that has the topic "t".
func startWithTopic(t *testing.T, partitions int32) *testbroker.Broker {
	t.Helper()
	b := testbroker.Start(t, server.Config{})
	createTopic(t, b, "t", partitions)
	return b
}

func createTopic(t testing.TB, b *testbroker.Broker, name string, partitions int32) {
	t.Helper()
	must(nativeClient(t, b).Admin().CreateTopic(patient(t), name, &arusv1.TopicConfig{Partitions: &partitions}))(t)
}

// nativeClient returns Arus's own client.
func nativeClient(t testing.TB, b *testbroker.Broker) *arus.Client {
	t.Helper()
	client := must(arus.NewClient(arus.Config{Servers: []string{b.Config.Listen}}))(t)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// kafkaClient returns a stock franz-go client that first connects to b.
func kafkaClient(t testing.TB, b *testbroker.Broker, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	options = append([]kgo.Opt{kgo.SeedBrokers(b.Config.Listen), kgo.MetadataMinAge(50 * time.Millisecond)}, options...)
	client := must(kgo.NewClient(options...))(t)
	t.Cleanup(client.Close)
	return client
}

// poll returns a consumer's next count records.
func poll(t testing.TB, consumer *kgo.Client, count int) (got []*kgo.Record) {
	t.Helper()
	for ctx := patient(t); len(got) < count; {
		fetches := consumer.PollRecords(ctx, count-len(got))
		if err := fetches.Err(); err != nil {
			t.Fatalf("after %d of %d records: %v", len(got), count, err)
		}
		got = append(got, fetches.Records()...)
	}
	return got
}

// A wire is one connection that sends requests exactly as a test gives them, with no retries.
type wire struct {
	net.Conn
	t          testing.TB
	sent, read int32 // correlation ids
}

func dial(t testing.TB, b *testbroker.Broker) *wire {
	t.Helper()
	return newWire(t, must(net.Dial("tcp", b.Config.Listen))(t))
}

func newWire(t testing.TB, conn net.Conn) *wire {
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(testbroker.Patience))
	return &wire{Conn: conn, t: t}
}

// send writes a request in the version that it has.
func (w *wire) send(req kmsg.Request) {
	w.t.Helper()
	w.sent++
	must(w.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, req, w.sent)))(w.t)
}

// receive reads the next response, which must be to req. It returns an error if the connection is closed.
func (w *wire) receive(req kmsg.Request) (kmsg.Response, error) {
	w.t.Helper()
	var size uint32
	if err := binary.Read(w, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(w, frame); err != nil {
		return nil, err
	}
	w.read++
	equal(w.t, "the correlation id", int32(binary.BigEndian.Uint32(frame)), w.read)
	res, body := req.ResponseKind(), frame[4:]
	if res.IsFlexible() && kmsg.Key(res.Key()) != kmsg.ApiVersions {
		body = body[1:]
	}
	return res, res.ReadFrom(body)
}

// call sends a request and returns its response.
func call[Res kmsg.Response](w *wire, req kmsg.Request) Res {
	w.t.Helper()
	w.send(req)
	return must(w.receive(req))(w.t).(Res)
}

// A numbering is a batch's producer id, epoch and first sequence.
type numbering struct {
	id       int64
	epoch    int16
	sequence int32
}

var unnumbered = numbering{-1, -1, -1}

// batchOf returns an uncompressed record batch.
func batchOf(n numbering, values ...string) []byte {
	b := kmsg.RecordBatch{
		Magic: 2, LastOffsetDelta: int32(len(values) - 1), FirstTimestamp: 1, MaxTimestamp: 1,
		ProducerID: n.id, ProducerEpoch: n.epoch, FirstSequence: n.sequence, NumRecords: int32(len(values)),
	}
	for i, value := range values {
		r := kmsg.Record{OffsetDelta: int32(i), Value: []byte(value)}
		r.Length = int32(len(r.AppendTo(nil)) - 1) // A length of 0 takes one byte.
		b.Records = r.AppendTo(b.Records)
	}
	return sealBatch(b)
}

// sealBatch encodes a batch with the right length and checksum.
func sealBatch(b kmsg.RecordBatch) []byte {
	const beforeLength, beforeChecked = 12, 21
	b.Length = int32(len(b.AppendTo(nil)) - beforeLength)
	b.CRC = int32(crc32.Checksum(b.AppendTo(nil)[beforeChecked:], crc32.MakeTable(crc32.Castagnoli)))
	return b.AppendTo(nil)
}

func produceRequest(topic string, partition int32, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 9, Acks: -1, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}},
	}}}
}

func (w *wire) produce(topic string, partition int32, batch []byte) kmsg.ProduceResponseTopicPartition {
	w.t.Helper()
	return call[*kmsg.ProduceResponse](w, produceRequest(topic, partition, batch)).Topics[0].Partitions[0]
}

// fetchRequest asks for a topic's partitions from 0 on, each from its offset, with no wait.
func fetchRequest(topic string, offsets ...int64) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes, req.Topics = 12, 1, []kmsg.FetchRequestTopic{{Topic: topic}}
	for i, offset := range offsets {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(i), offset, 1<<20
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, p)
	}
	return req
}

// valuesIn returns the values of a fetched partition's records.
func valuesIn(t testing.TB, p kmsg.FetchResponseTopicPartition) (values []string) {
	t.Helper()
	fetched, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, &p, kgo.DefaultDecompressor(), nil)
	if fetched.Err != nil {
		t.Fatal(fetched.Err)
	}
	for _, r := range fetched.Records {
		values = append(values, string(r.Value))
	}
	return values
}
