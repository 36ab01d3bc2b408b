package batch

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestTimesGiveTheHighestTimeOfAnyRecord(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		appendTime, want := rapid.Int64().Draw(t, "append time"), int64(math.MinInt64)
		records := make([]Record, rapid.IntRange(1, 4).Draw(t, "count"))
		for i := range records {
			records[i] = Record{Value: make([]byte, 100), HasProducerTime: rapid.Bool().Draw(t, "timed"), ProducerTime: rapid.Int64().Draw(t, "time")}
			if records[i].HasProducerTime {
				want = max(want, records[i].ProducerTime)
			} else {
				want = max(want, appendTime)
			}
		}
		frame := New(Header{Compression: rapid.SampledFrom([]Compression{None, Zstd}).Draw(t, "compression")}, records...)
		_, checked, err := CheckWithTimes(slices.Clone(frame), DefaultMaxRecordBytes)
		if err != nil || checked.Max(appendTime) != want {
			t.Fatalf("checking gives %+v, %v; want the highest time %d", checked, err, want)
		}
		if read, err := frame.Times(); err != nil || read != checked {
			t.Fatalf("reading gives %+v, %v; checking gave %+v", read, err, checked)
		}
	})
}
