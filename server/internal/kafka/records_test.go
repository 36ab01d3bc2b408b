package kafka_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	arus "github.com/arusmq/arus/clients/go"
)

var codecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

var codecNumbers = map[string]uint8{"none": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}

// variedRecords has each form of each field. The first value makes the batch worth compressing.
func variedRecords() []*kgo.Record {
	at := time.UnixMilli(1_700_000_000_000)
	return []*kgo.Record{
		{Key: []byte("k"), Value: bytes.Repeat([]byte("compressible "), 2000), Timestamp: at},
		{Key: []byte("tombstone"), Timestamp: at.Add(-time.Hour)},
		{Key: []byte{}, Value: []byte{}, Timestamp: at.Add(time.Hour)},
		{Value: []byte{0, 255}, Timestamp: at, Headers: []kgo.RecordHeader{
			{Key: "a", Value: []byte("1")}, {Key: "null"}, {Key: "a", Value: []byte{}}, {Key: "", Value: []byte("no name")},
			{Key: "arus-route", Value: []byte("orders.eu")},
		}},
	}
}

// describe shows the fields that a record must keep. It tells nil from empty.
func describe(r *kgo.Record) string {
	return fmt.Sprintf("%#v %#v %#v %d", r.Key, r.Value, append([]kgo.RecordHeader{}, r.Headers...), r.Timestamp.UnixMilli())
}

// fromNative returns a record as a Kafka client should see it.
func fromNative(r *arus.Record) *kgo.Record {
	converted := &kgo.Record{Key: r.Key, Value: r.Value, Timestamp: r.ProducerTime}
	for _, h := range r.Headers {
		converted.Headers = append(converted.Headers, kgo.RecordHeader{Key: h.Name, Value: h.Value})
	}
	if r.Route != "" {
		converted.Headers = append(converted.Headers, kgo.RecordHeader{Key: "arus-route", Value: []byte(r.Route)})
	}
	return converted
}

func TestRecordsCrossBetweenTheProtocolsUnchanged(t *testing.T) {
	t.Parallel()
	for name, codec := range codecs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, b, want := patient(t), startWithTopic(t, 1), variedRecords()
			createTopic(t, b, "copy", 1)
			producer := kafkaClient(t, b, kgo.DefaultProduceTopic("t"), kgo.ProducerBatchCompression(codec), kgo.ManualFlushing())
			for _, r := range variedRecords() {
				producer.Produce(ctx, r, nil)
			}
			must(0, producer.Flush(ctx))(t)
			expect := func(topic string, codec uint8) {
				t.Helper()
				for i, got := range poll(t, kafkaClient(t, b, kgo.ConsumeTopics(topic)), len(want)) {
					equal(t, "the record", describe(got), describe(want[i]))
					equal(t, "its offset", got.Offset, int64(i))
					equal(t, "its codec", got.Attrs.CompressionType(), codec)
				}
			}
			expect("t", codecNumbers[name])
			b.Stop() // This empties the cache of compressed batches.
			b.Start()
			expect("t", codecNumbers[name])

			native := nativeClient(t, b)
			reader := must(native.NewReader(ctx, arus.ReaderConfig{Topics: []string{"t"}}))(t)
			copier := must(native.NewProducer(ctx, arus.ProducerConfig{}))(t)
			for i := range want {
				r := must(reader.Next(ctx))(t)
				equal(t, "the native record", describe(fromNative(r)), describe(want[i]))
				equal(t, "whether it has a route", r.Route != "", i == len(want)-1)
				r.Topic = "copy"
				must(copier.SendSync(ctx, r))(t)
			}
			expect("copy", 0)
		})
	}
}

func TestARecordWithNoProducerTimeHasItsAppendTime(t *testing.T) {
	t.Parallel()
	ctx, b := patient(t), startWithTopic(t, 1)
	native := nativeClient(t, b)
	must(must(native.NewProducer(ctx, arus.ProducerConfig{Topic: "t"}))(t).SendSync(ctx, &arus.Record{Value: []byte("x")}))(t)
	stored := must(must(native.NewReader(ctx, arus.ReaderConfig{Topics: []string{"t"}}))(t).Next(ctx))(t)
	equal(t, "the timestamp", poll(t, kafkaClient(t, b, kgo.ConsumeTopics("t")), 1)[0].Timestamp.UnixMilli(), stored.Time.UnixMilli())
}
