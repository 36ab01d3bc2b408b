package batch

import (
	"bytes"
	"slices"
	"testing"
)

var fullRecord = Record{
	Key: []byte("k"), Value: make([]byte, 20_000), Route: "a.b", ProducerTime: -1, HasProducerTime: true,
	Headers: []RecordHeader{{"trace", []byte("1")}, {"type", make([]byte, 200)}},
}

func TestAViewKeepsNothingOfThePreviousRecord(t *testing.T) {
	first, rest := NextRecord(New(Header{}, fullRecord, Record{}).Payload())
	second, _ := NextRecord(rest)

	var v View
	var counts []int
	v.Parse(first, func(_, _ []byte) { counts = append(counts, v.HeaderCount) })
	if !slices.Equal(counts, []int{1, 2}) || !bytes.Equal(v.Value, fullRecord.Value) || string(v.Route) != "a.b" {
		t.Fatalf("got the header counts %v, %d bytes of value and the route %q", counts, len(v.Value), v.Route)
	}
	v.Parse(second, nil)
	if v.Key != nil || v.Value != nil || v.Route != nil || v.HasProducerTime || v.HeaderCount != 0 {
		t.Errorf("an empty record has the fields %+v", v)
	}
}

func TestNextRecordTellsAnEmptyRecordFromAMissingOne(t *testing.T) {
	if record, _ := NextRecord(New(Header{}, Record{}).Payload()); record == nil {
		t.Error("an empty record is missing")
	}
	plain := New(Header{}, Record{Value: make([]byte, 200)}).Payload()
	for size := range plain {
		if record, _ := NextRecord(plain[:size]); record != nil {
			t.Fatalf("found a record in the first %d of its %d bytes", size, len(plain))
		}
	}
}

func TestBuildingAndParsingRecordsAllocatesNothing(t *testing.T) {
	const count = 10
	buf := make([]byte, Overhead+count*fullRecord.EncodedSize())
	var headers int
	allocs := testing.AllocsPerRun(10, func() {
		var b Builder
		b.Reset(buf)
		for range count {
			b.Add(&fullRecord)
		}
		headers = 0
		var v View
		for record := range Records(b.Frame(Header{}).Payload()) {
			v.Parse(record, func(_, _ []byte) { headers++ })
		}
	})
	if allocs > 0 || headers != 2*count {
		t.Errorf("found %d headers, with %v allocations", headers, allocs)
	}
}
