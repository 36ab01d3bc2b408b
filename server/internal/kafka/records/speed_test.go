package records

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/batch"
)

const benchRecords = 5000

// smallRecords returns a batch of 100-byte values with a time of today.
func smallRecords() []byte {
	sent := batchAround(codecNone, benchRecords, plainOf(slices.Repeat([]kmsg.Record{{Value: make([]byte, 100)}}, benchRecords)...))
	h := parseHeader(sent)
	h.firstTime = 1_800_000_000_000
	h.seal(sent)
	return sent
}

func reportPerRecord(b *testing.B) {
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/benchRecords, "ns/record")
}

func BenchmarkDecode(b *testing.B) {
	sent, buf := smallRecords(), new(Buffer)
	for b.Loop() {
		incoming, err := Open(sent)
		check(b, err)
		_, err = incoming.Decode(buf, Rules{MaxRecordBytes: batch.DefaultMaxRecordBytes})
		check(b, err)
	}
	reportPerRecord(b)
}

func BenchmarkEncode(b *testing.B) {
	decoded, err := decode(smallRecords(), Rules{MaxRecordBytes: batch.DefaultMaxRecordBytes})
	check(b, err)
	var encoder Encoder
	var encoded []byte
	for b.Loop() {
		encoded, _, err = encoder.Append(encoded[:0], decoded.Frame)
		check(b, err)
	}
	reportPerRecord(b)
}
