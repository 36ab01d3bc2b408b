package records

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"reflect"
	"testing"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/batch"
)

var usualRules = Rules{MaxRecordBytes: batch.DefaultMaxRecordBytes}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal(t testing.TB, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

// A packing is a way that Kafka's clients compress a batch's records.
type packing struct {
	name  string
	codec codec
	pack  func(plain []byte) []byte
}

var packings = []packing{
	{"none", codecNone, bytes.Clone},
	{"gzip", codecGzip, packWith(kgo.GzipCompression())},
	{"a bare snappy block", codecSnappy, packWith(kgo.SnappyCompression())},
	{"snappy in Java's framing", codecSnappy, func(plain []byte) []byte { return xerial.Encode(nil, plain) }},
	{"lz4", codecLZ4, packWith(kgo.Lz4Compression())},
	{"zstd", codecZstd, packWith(kgo.ZstdCompression())},
}

func packWith(c kgo.CompressionCodec) func([]byte) []byte {
	compressor, _ := kgo.DefaultCompressor(c) // The codec is a known one.
	return func(plain []byte) []byte {
		packed, _ := compressor.Compress(new(bytes.Buffer), plain)
		return packed
	}
}

// plainOf encodes records with kmsg, and numbers them.
func plainOf(records ...kmsg.Record) (plain []byte) {
	for i, r := range records {
		r.OffsetDelta = int32(i)
		r.Length = int32(len(r.AppendTo(nil)) - 1) // A length of 0 takes one byte.
		plain = r.AppendTo(plain)
	}
	return plain
}

// batchAround returns a batch whose records are payload.
func batchAround(c codec, count int32, payload []byte) []byte {
	b := kmsg.RecordBatch{
		Magic: 2, Attributes: int16(c), LastOffsetDelta: count - 1, FirstTimestamp: 1000, MaxTimestamp: 1000,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: count, Records: payload,
	}
	return reseal(b.AppendTo(nil))
}

func (p packing) batchOf(records ...kmsg.Record) []byte {
	return batchAround(p.codec, int32(len(records)), p.pack(plainOf(records...)))
}

// reseal gives a batch the right length and checksum.
func reseal(sent []byte) []byte {
	if len(sent) >= HeaderSize {
		binary.BigEndian.PutUint32(sent[atLength:], uint32(len(sent)-atLeaderEpoch))
		binary.BigEndian.PutUint32(sent[atCRC:], crc32.Checksum(sent[atAttributes:], castagnoli))
	}
	return sent
}

func decode(sent []byte, rules Rules) (Decoded, error) {
	incoming, err := Open(sent)
	if err != nil {
		return Decoded{}, err
	}
	return incoming.Decode(new(Buffer), rules)
}

// stamp gives a frame the place in a log that its leader would.
func stamp(frame batch.Frame, baseOffset int64) batch.Frame {
	h := frame.Header()
	h.BaseOffset, h.AppendTime, h.Term = baseOffset, appendTime, 3
	frame.SetHeader(h)
	return frame
}

const appendTime = 1_700_000_000_000

// readWithFranz returns the records of some batches as a stock client sees them, and the offset that it goes on from.
func readWithFranz(t testing.TB, batches []byte) (records []*kgo.Record, next int64) {
	t.Helper()
	partition := &kmsg.FetchResponseTopicPartition{RecordBatches: batches}
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, partition, kgo.DefaultDecompressor(), nil)
	check(t, fetched.Err)
	return fetched.Records, next
}

// describe shows a record's contents. It tells nil from empty.
func describe(key, value []byte, headers []kgo.RecordHeader, millis int64) string {
	return fmt.Sprintf("%#v %#v %#v %d", key, value, append([]kgo.RecordHeader{}, headers...), millis)
}

func describeFetched(records []*kgo.Record) (described []string) {
	for _, r := range records {
		described = append(described, describe(r.Key, r.Value, r.Headers, r.Timestamp.UnixMilli()))
	}
	return described
}

// describeFrame shows a stamped frame's records as Kafka's clients should see them.
func describeFrame(t testing.TB, frame batch.Frame) (described []string) {
	t.Helper()
	for item, err := range batch.Items(frame, 0) {
		check(t, err)
		r, millis := item.Decode(), item.AppendTime
		if r.HasProducerTime {
			millis = r.ProducerTime
		}
		var headers []kgo.RecordHeader
		for _, h := range r.Headers {
			headers = append(headers, kgo.RecordHeader{Key: h.Name, Value: h.Value})
		}
		if r.Route != "" {
			headers = append(headers, kgo.RecordHeader{Key: routeHeader, Value: []byte(r.Route)})
		}
		described = append(described, describe(r.Key, r.Value, headers, millis))
	}
	return described
}

// expectEncoded fails unless a stock client reads a stamped frame's records and offsets in what an encoder gives.
func expectEncoded(t testing.TB, what string, e *Encoder, frame batch.Frame) (encoded []byte) {
	t.Helper()
	const before = "what the buffer had"
	encoded, count, err := e.Append([]byte(before), frame)
	check(t, err)
	equal(t, what+": the earlier bytes", string(encoded[:len(before)]), before)
	encoded = encoded[len(before):]
	records, next := readWithFranz(t, encoded)
	equal(t, what, describeFetched(records), describeFrame(t, frame))
	h := frame.Header()
	equal(t, what+": the count and the next offset", []int64{int64(count), next}, []int64{int64(h.Count), h.NextOffset()})
	for i, r := range records {
		equal(t, what+": an offset", r.Offset, h.BaseOffset+int64(i))
	}
	return encoded
}

// variedRecords has each form of each field. The first value makes the batch worth compressing.
func variedRecords() []kmsg.Record {
	return []kmsg.Record{
		{Key: []byte("k"), Value: bytes.Repeat([]byte("compressible "), 40)},
		{Key: []byte("tombstone"), TimestampDelta64: -500},
		{Key: []byte{}, Value: []byte{}, TimestampDelta64: 1 << 35},
		{Value: []byte{0, 255}, Headers: []kmsg.Header{
			{Key: "a", Value: []byte("1")}, {Key: "null"}, {Key: "a", Value: []byte{}}, {Value: []byte("no name")},
			{Key: routeHeader, Value: []byte("orders.eu")},
		}},
	}
}
