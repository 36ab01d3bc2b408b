package arus

import (
	"bytes"
	"reflect"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/arusmq/arus/internal/batch"
)

var fullRecord = batch.Record{
	Key: []byte{}, Value: bytes.Repeat([]byte("v"), 200), Route: "a.b", ProducerTime: -1, HasProducerTime: true,
	Headers: []batch.RecordHeader{{Name: "trace", Value: []byte("1")}, {Name: "type"}},
}

// Whatever a broker accepts must decode as the broker's own decoder has it, and nothing may panic.
func FuzzDecodeRecords(f *testing.F) {
	f.Add(batch.New(batch.Header{}, fullRecord, batch.Record{}, fullRecord, batch.Record{Route: "c"}).Payload())
	f.Add([]byte{0xea, 0x00, 0x05, 0x30, 0x07, 0x12, 0x01, 'v'}) // a padded tag, and a field of the future
	f.Fuzz(func(t *testing.T, payload []byte) {
		_, _ = decodeRecords(make([]Record, 3), payload)
		frame, err := batch.Check(protowire.AppendBytes([]byte{0x0a}, payload), batch.MaxRecordBytes)
		if err != nil {
			return
		}
		plain, err := frame.Plain()
		if err != nil {
			t.Fatal(err)
		}
		got := make([]Record, frame.Header().Count)
		if rest, err := decodeRecords(got, plain); err != nil || len(rest) > 0 {
			t.Fatalf("%d bytes are left, with the error %v", len(rest), err)
		}
		for i, encoded := range slices.Collect(batch.Records(plain)) {
			fields := encoded.Decode()
			want := Record{Key: fields.Key, Value: fields.Value, Route: fields.Route}
			if fields.HasProducerTime {
				want.ProducerTime = time.UnixMilli(fields.ProducerTime)
			}
			for _, h := range fields.Headers {
				want.Headers = append(want.Headers, Header{Name: h.Name, Value: h.Value, Null: h.Value == nil})
			}
			if !reflect.DeepEqual(got[i], want) {
				t.Fatalf("record %d is %v, want %v", i, got[i], want)
			}
		}
	})
}

func TestDecodingDoesNotAllocatePerRecord(t *testing.T) {
	plain := batch.New(batch.Header{}, slices.Repeat([]batch.Record{fullRecord}, decodeChunk)...).Payload()
	allocs := testing.AllocsPerRun(10, func() {
		if _, err := decodeRecords(make([]Record, decodeChunk), plain); err != nil {
			t.Fatal(err)
		}
	})
	if allocs > decodeChunk/8 {
		t.Errorf("%d records took %v allocations", decodeChunk, allocs)
	}
}

func BenchmarkDecodeRecords(b *testing.B) {
	for _, c := range []struct {
		name   string
		record batch.Record
	}{
		{"value", batch.Record{Value: make([]byte, 100)}},
		{"keyed", batch.Record{Key: []byte("customer-7"), Value: make([]byte, 1000)}},
		{"full", fullRecord},
	} {
		b.Run(c.name, func(b *testing.B) {
			plain := batch.New(batch.Header{}, slices.Repeat([]batch.Record{c.record}, decodeChunk)...).Payload()
			b.ReportAllocs()
			for b.Loop() {
				if _, err := decodeRecords(make([]Record, decodeChunk), plain); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
