package records

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
)

// A batch that is accepted is one that the native protocol would accept, with the records that a stock client sees in it.
// With a packing other than the first, the batch's records are compressed after the fuzzer has changed them.
func FuzzKafkaToArus(f *testing.F) {
	for i, p := range packings {
		f.Add(p.batchOf(variedRecords()...), uint8(0))
		f.Add(packings[0].batchOf(variedRecords()...), uint8(i))
		f.Add(packings[0].batchOf(kmsg.Record{Headers: []kmsg.Header{{Key: routeHeader, Value: []byte("r")}, {Key: routeHeader}}}), uint8(i))
	}
	f.Fuzz(func(t *testing.T, sent []byte, how uint8) {
		sent = bytes.Clone(sent)
		if p := packings[int(how)%len(packings)]; p.codec != codecNone && len(sent) >= HeaderSize {
			sent = slices.Concat(sent[:HeaderSize], p.pack(sent[HeaderSize:]))
			sent[atAttributes+1] = sent[atAttributes+1]&^codecBits | byte(p.codec)
		}
		decoded, err := decode(reseal(sent), usualRules)
		if err != nil {
			if !errors.Is(err, errs.BatchMalformed) && !errors.Is(err, errs.BatchTooLarge) && !errors.Is(err, errs.RecordTooLarge) {
				t.Fatalf("the refusal has no reason: %v", err)
			}
			return
		}
		frame := stamp(decoded.Frame, 7)
		expectNative(t, frame)
		equal(t, "the records", describeFrame(t, frame), describeSent(t, sent))

		cache := NewCache(16 << 20)
		if decoded.Packed != nil {
			cache.Put(Partition{}, 7, decoded.Packed)
		}
		expectEncoded(t, "what a reader gets", &Encoder{Cache: cache}, frame)
	})
}

// expectNative fails unless a frame is intact, and passes the checks of a native producer's batch.
func expectNative(t *testing.T, frame batch.Frame) {
	t.Helper()
	_, rest, err := batch.Next(frame)
	check(t, err)
	equal(t, "the bytes after the frame", len(rest), 0)
	native, h := batch.Frame(bytes.Clone(frame)), frame.Header()
	h.Sequence = 0 // No native producer may have one of Kafka's.
	native.SetHeader(h)
	checked, err := batch.Check(native, usualRules.MaxRecordBytes)
	check(t, err)
	equal(t, "the count", checked.Header().Count, h.Count)
}

// describeSent shows a batch's records as a stock client decodes them, with the changes that the broker is meant to make.
func describeSent(t *testing.T, sent []byte) (described []string) {
	t.Helper()
	var b kmsg.RecordBatch
	check(t, b.ReadFrom(sent))
	plain, err := kgo.DefaultDecompressor().Decompress(b.Records, kgo.CompressionCodecType(b.Attributes&codecBits))
	check(t, err)
	for range b.NumRecords {
		var r kmsg.Record
		check(t, r.ReadFrom(plain))
		_, lengthBytes := binary.Varint(plain)
		plain = plain[lengthBytes+int(r.Length):]

		var headers []kgo.RecordHeader
		route := -1
		for i, h := range r.Headers {
			headers = append(headers, kgo.RecordHeader{Key: h.Key, Value: h.Value})
			if h.Key == routeHeader && len(h.Value) > 0 {
				route = i
			}
		}
		if route >= 0 { // It moves to the end.
			headers = slices.Concat(headers[:route], headers[route+1:], headers[route:route+1])
		}
		millis := b.FirstTimestamp + r.TimestampDelta64
		if millis == none {
			millis = appendTime
		}
		described = append(described, describe(r.Key, r.Value, headers, millis))
	}
	return described
}

// Any native batch reaches a stock client unchanged in every codec, when it is converted and when it is cached.
func FuzzArusToKafka(f *testing.F) {
	for c := range uint8(codecZstd) + 1 {
		f.Add([]byte(batch.New(batch.Header{},
			batch.Record{Key: []byte("k"), Value: bytes.Repeat([]byte("compressible "), 40), ProducerTime: 5, HasProducerTime: true},
			batch.Record{Key: []byte{}},
			batch.Record{Value: []byte{}, Route: "orders.eu", Headers: []batch.RecordHeader{{Name: "null"}, {Name: "a", Value: []byte{}}, {Name: routeHeader, Value: []byte("x")}}},
		)), c)
	}
	f.Fuzz(func(t *testing.T, sent []byte, codecNumber uint8) {
		checked, err := batch.Check(bytes.Clone(sent), usualRules.MaxRecordBytes)
		if err != nil {
			return
		}
		var builder batch.Builder
		for item, err := range batch.Items(checked, 0) {
			check(t, err)
			builder.AddEncoded(item.Encoded)
		}
		c := codec(codecNumber) % (codecZstd + 1)
		frame := stamp(builder.Frame(batch.Header{Compression: c.storedAs(), Sequence: batch.KafkaOrigin{Codec: uint8(c)}.Pack()}), 7)
		e := &Encoder{Cache: NewCache(16 << 20)}
		converted := expectEncoded(t, "converted", e, frame)
		equal(t, "from the cache", expectEncoded(t, "cached", e, frame), converted)
	})
}
