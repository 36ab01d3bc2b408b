package batch

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

func field(number protowire.Number, body []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), body)
}

func marshal(m proto.Message) []byte {
	b, err := proto.Marshal(m)
	if err != nil {
		panic(err)
	}
	return b
}

func sent(b *arusv1.Batch) []byte { return field(1, marshal(b)) }

func packed(c Compression, plain []byte) []byte {
	return sent(&arusv1.Batch{Compression: arusv1.Compression(c), CompressedRecords: c.Compress(nil, plain)})
}

func valuesOfSize(sizes ...int) *arusv1.Batch {
	b := new(arusv1.Batch)
	for _, size := range sizes {
		b.Records = append(b.Records, &arusv1.Record{Value: make([]byte, size)})
	}
	return b
}

// stock parses a frame as generated code does.
func stock(t interface{ Fatal(...any) }, frame []byte) *arusv1.Batch {
	var d arusv1.Delivery
	if err := proto.Unmarshal(frame, &d); err != nil || len(d.GetBatches()) != 1 {
		t.Fatal("a stock stub cannot parse the frame: ", err)
	}
	return d.GetBatches()[0]
}

func message(r Record) *arusv1.Record {
	m := &arusv1.Record{Key: r.Key, Value: r.Value, Route: r.Route}
	if r.HasProducerTime {
		m.ProducerTimeMs = &r.ProducerTime
	}
	for _, h := range r.Headers {
		m.Headers = append(m.Headers, &arusv1.Header{Name: h.Name, Value: h.Value, NullValue: h.Value == nil})
	}
	return m
}

var anyRecord = rapid.Custom(func(t *rapid.T) Record {
	optional := rapid.OneOf(rapid.Just([]byte(nil)), rapid.Just([]byte{}), rapid.Just(make([]byte, 300)), rapid.SliceOf(rapid.Byte()))
	r := Record{Key: optional.Draw(t, "key"), Value: optional.Draw(t, "value"), Route: rapid.StringN(0, -1, 255).Draw(t, "route")}
	if r.HasProducerTime = rapid.Bool().Draw(t, "timed"); r.HasProducerTime {
		r.ProducerTime = rapid.Int64().Draw(t, "time")
	}
	for range rapid.IntRange(0, 3).Draw(t, "headers") {
		r.Headers = append(r.Headers, RecordHeader{rapid.String().Draw(t, "name"), optional.Draw(t, "header")})
	}
	return r
})

func TestFramesAgreeWithGeneratedCode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		records := rapid.SliceOfN(anyRecord, 1, 20).Draw(t, "records")
		h := Header{BaseOffset: 100, AppendTime: 2, ProducerID: 3, Sequence: 4, Term: 5, Index: 6}
		h.Compression = Compression(rapid.IntRange(0, 2).Draw(t, "compression"))
		built := New(h, records...)
		skip := rapid.IntRange(0, len(records)-1).Draw(t, "skip")

		cut, err := built.AppendPlain(nil, 100+int64(skip))
		if _, rest, verifyErr := Next(cut); err != nil || verifyErr != nil || len(rest) > 0 {
			t.Fatal(err, verifyErr)
		}
		got := stock(t, cut)
		want := &arusv1.Batch{
			BaseOffset: 100 + int64(skip), Count: uint32(len(records) - skip), AppendTimeMs: 2, ProducerId: 3, Sequence: 4, Term: 5, Index: 6,
			PayloadCrc32C: checksum(cut[Overhead:]), HeaderCrc32C: checksum(cut[5 : 5+76]),
		}
		for _, r := range records[skip:] {
			want.Records, want.PayloadSize = append(want.Records, message(r)), want.PayloadSize+uint32(r.EncodedSize())
		}
		if !proto.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}

		checked, err := Check(slices.Clone(built), DefaultMaxRecordBytes)
		if err != nil {
			t.Fatal(err)
		}
		n := 0
		for item, err := range Items(checked, 0) {
			if err != nil || item.Offset != int64(n) || !proto.Equal(message(item.Decode()), message(records[n])) || !bytes.Equal(item.Key(), records[n].Key) {
				t.Fatalf("record %d: %v, %v", n, item, err)
			}
			n++
		}
		if n != len(records) {
			t.Fatalf("%d of %d records came back", n, len(records))
		}
	})
}

func TestEveryFlippedBitIsFound(t *testing.T) {
	frame := New(Header{BaseOffset: 1}, Record{Value: []byte("value")})
	for bit := range 8 * len(frame) {
		damaged := slices.Clone(frame)
		damaged[bit/8] ^= 1 << (bit % 8)
		if _, _, err := Next(damaged); !errors.Is(err, ErrCorrupt) {
			t.Fatalf("bit %d: %v", bit, err)
		}
	}
	for size := range frame {
		if _, _, err := Next(frame[:size]); !errors.Is(err, ErrShort) {
			t.Fatalf("%d bytes: %v", size, err)
		}
	}
}

func TestAnUnknownFlagIsRefused(t *testing.T) {
	frame := New(Header{}, Record{})
	frame[atFlags] = 1
	append32(frame[:atHeaderCRC-1], fieldHeaderCRC, checksum(frame[prefixSize:atHeaderCRC-1]))
	if _, _, err := Next(frame); !errors.Is(err, ErrNewer) {
		t.Fatal(err)
	}
}

func TestAProducersOwnHeaderDoesNotSurvive(t *testing.T) {
	forged := marshal(&arusv1.Batch{BaseOffset: 99, Count: 99, Term: 99, Control: []byte("trim"), ProducerId: 7, Sequence: 8})
	record := marshal(valuesOfSize(1))
	frame, err := Check(slices.Concat(field(1, slices.Concat(record, forged, record)), field(1, slices.Concat(record, forged))), 1024)
	if err != nil {
		t.Fatal(err)
	}
	if want := New(Header{ProducerID: 7, Sequence: 8}, slices.Repeat([]Record{{Value: []byte{0}}}, 3)...); !bytes.Equal(frame, want) {
		t.Fatalf("got %v", stock(t, frame))
	}
}

// checkCases are what producers might send, with a record limit of 1 MiB.
func checkCases() map[string]struct {
	sent []byte
	want error
} {
	const limit = DefaultMaxRecordBytes
	record := func(body ...byte) []byte { return field(1, field(fieldRecords, body)) }
	one, bomb := marshal(valuesOfSize(1)), marshal(valuesOfSize(64<<20))
	withHeader := func(value int) []byte {
		return sent(&arusv1.Batch{Records: []*arusv1.Record{{Key: []byte("k"), Value: make([]byte, value), Headers: []*arusv1.Header{{Name: "h"}}}}})
	}
	return map[string]struct {
		sent []byte
		want error
	}{
		"a record at the limit":       {withHeader(limit - 2), nil},
		"a record over the limit":     {withHeader(limit - 1), errs.RecordTooLarge},
		"over the limit, compressed":  {packed(Zstd, marshal(valuesOfSize(limit+1))), errs.RecordTooLarge},
		"padded with unknown fields":  {record(bytes.Repeat([]byte{9 << 3, 0}, limit)...), errs.RecordTooLarge},
		"a field from the future":     {record(field(9, []byte("new"))...), nil},
		"an unknown flag":             {field(1, slices.Concat(one, marshal(&arusv1.Batch{Flags: 1}))), errs.BatchMalformed},
		"an unknown field of a batch": {field(1, slices.Concat(one, field(99, nil))), errs.BatchMalformed},
		"too many bytes":              {sent(valuesOfSize(limit, limit, limit)), errs.BatchTooLarge},
		"too many records":            {sent(valuesOfSize(make([]int, MaxRecords+1)...)), errs.BatchTooLarge},
		"a zstd bomb":                 {packed(Zstd, bomb), errs.BatchTooLarge},
		"an lz4 bomb":                 {packed(LZ4, bomb), errs.BatchTooLarge},
		"no batch":                    {nil, errs.BatchMalformed},
		"no records":                  {field(1, nil), errs.BatchMalformed},
		"cut short":                   {field(1, one[:len(one)-1]), errs.BatchMalformed},
		"a record cut short":          {record(2<<3|2, 5, 'a'), errs.BatchMalformed},
		"a key that is a number":      {record(1<<3, 1), errs.BatchMalformed},
		"a group":                     {record(9<<3|3, 9<<3|4), errs.BatchMalformed},
		"field 0":                     {record(2, 0), errs.BatchMalformed},
		"a name that is not UTF-8":    {record(field(fieldHeaders, field(fieldHeaderName, []byte{0xff}))...), errs.BatchMalformed},
		"a route that is not UTF-8":   {record(field(fieldRoute, []byte{0xff})...), errs.BatchMalformed},
		"a long route":                {record(field(fieldRoute, bytes.Repeat([]byte("a"), 256))...), errs.BatchMalformed},
		"too many headers":            {record(bytes.Repeat(field(fieldHeaders, nil), MaxHeaders+1)...), errs.BatchMalformed},
		"an unknown compression":      {sent(&arusv1.Batch{Compression: 9, CompressedRecords: one}), errs.BatchMalformed},
		"not zstd":                    {sent(&arusv1.Batch{Compression: 1, CompressedRecords: one}), errs.BatchMalformed},
		"not lz4":                     {sent(&arusv1.Batch{Compression: 2, CompressedRecords: one}), errs.BatchMalformed},
		"compressed and not":          {slices.Concat(packed(Zstd, one), field(1, one)), errs.BatchMalformed},
		"a header hidden in the zstd": {packed(Zstd, slices.Concat(one, marshal(&arusv1.Batch{BaseOffset: 9}))), errs.BatchMalformed},
		"two lz4 frames":              {sent(&arusv1.Batch{Compression: 2, CompressedRecords: bytes.Repeat(LZ4.Compress(nil, one), 2)}), errs.BatchMalformed},
		"lz4":                         {packed(LZ4, one), nil},
		"zstd":                        {packed(Zstd, one), nil},
	}
}

func TestCheck(t *testing.T) {
	for name, c := range checkCases() {
		if _, err := Check(c.sent, DefaultMaxRecordBytes); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestCheckAllocatesPerBatch(t *testing.T) {
	in := sent(valuesOfSize(slices.Repeat([]int{100}, 2000)...))
	if n := testing.AllocsPerRun(10, func() { _, _ = Check(in, 1024) }); n > 2 {
		t.Fatalf("%v allocations for 2,000 records", n)
	}
}

func TestALibrarysBatchIsCheckedWhereItLies(t *testing.T) {
	want := New(Header{ProducerID: 7, Sequence: 8}, Record{Value: []byte("a")}, Record{Key: []byte("b")})
	in := New(Header{BaseOffset: 99, Term: 99, ProducerID: 7, Sequence: 8}, Record{Value: []byte("a")}, Record{Key: []byte("b")})
	frame, err := Check(in, 1024)
	if err != nil || !bytes.Equal(frame, want) || &frame[0] != &in[0] {
		t.Fatalf("got %x, want %x in the same memory: %v", frame, want, err)
	}
}

func TestRecordsSurviveWhereverTheyLieAmongOtherFields(t *testing.T) {
	record, want := marshal(valuesOfSize(1)), New(Header{}, slices.Repeat([]Record{{Value: []byte{0}}}, 3)...)
	for size := range 2 * Overhead {
		other := field(fieldControl, bytes.Repeat([]byte{0xff}, size))
		for _, in := range [][]byte{
			field(1, slices.Concat(other, record, record, record)),
			field(1, slices.Concat(other, record, record, record, other)),
			field(1, slices.Concat(other, record, other, record, record)),
			slices.Concat(field(1, other), field(1, record), field(1, slices.Concat(record, other, record))),
		} {
			if frame, err := Check(in, 1024); err != nil || !bytes.Equal(frame, want) {
				t.Fatalf("beside %d bytes: got %x: %v", size, frame, err)
			}
		}
	}
}

// FuzzCheck holds Check to its promise: a stock stub parses whatever it accepts, and finds the same records.
func FuzzCheck(f *testing.F) {
	for _, c := range checkCases() {
		if len(c.sent) < 1000 {
			f.Add(c.sent)
		}
	}
	f.Add([]byte(New(Header{}, Record{Key: []byte("k"), Route: "r", HasProducerTime: true, Headers: []RecordHeader{{"n", []byte("v")}}})))
	f.Fuzz(func(t *testing.T, in []byte) {
		frame, err := Check(slices.Clone(in), 1<<16)
		if err != nil {
			if errors.Is(errs.From(err), errs.Internal) {
				t.Fatalf("not an error of the catalogue: %v", err)
			}
			return
		}
		if _, _, err := Next(frame); err != nil {
			t.Fatal(err)
		}
		stock(t, frame)
		plain, err := frame.AppendPlain(nil, 0)
		parsed := stock(t, plain)
		if err != nil || parsed.GetBaseOffset() != 0 || int(parsed.GetCount()) != len(parsed.GetRecords()) {
			t.Fatalf("%v: %v", parsed, err)
		}
		for item, err := range Items(frame, 0) {
			got, want := message(item.Decode()), new(arusv1.Record)
			_ = proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(marshal(parsed.GetRecords()[item.Offset]), want)
			if err != nil || !proto.Equal(got, want) {
				t.Fatalf("decoded %v, but a stock stub sees %v", got, want)
			}
		}
	})
}

// FuzzNext checks that no bytes make the reader of frames panic, or pass as a frame that they are not.
func FuzzNext(f *testing.F) {
	f.Add([]byte(New(Header{Compression: Zstd}, Record{Value: make([]byte, 500)})))
	f.Add([]byte(NewControl(Header{}, []byte("data"))))
	f.Fuzz(func(t *testing.T, in []byte) {
		frame, rest, err := Next(in)
		if err != nil {
			return
		}
		again := slices.Clone(frame)
		again.SetHeader(frame.Header())
		if !bytes.Equal(slices.Concat([]byte(again), rest), in) {
			t.Fatal("the frame is not the one that its header describes")
		}
	})
}
