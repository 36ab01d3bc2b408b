package records

import (
	"bytes"
	"encoding/binary"
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
)

func TestABadBatchIsRefusedWithItsCause(t *testing.T) {
	none, one := packings[0], plainOf(kmsg.Record{Value: []byte("x")})
	changed := func(at int, value ...byte) []byte {
		sent := batchAround(codecNone, 1, one)
		copy(sent[at:], value)
		return reseal(sent)
	}
	withHeaders := func(headers ...kmsg.Header) []byte { return none.batchOf(kmsg.Record{Headers: headers}) }
	damaged := batchAround(codecNone, 1, one)
	damaged[len(damaged)-1] ^= 1
	manyHeaders := slices.Repeat([]kmsg.Record{{Headers: make([]kmsg.Header, batch.MaxHeaders)}}, 600)
	for _, c := range []struct {
		sent   []byte
		reason errs.Reason
		want   string
	}{
		{nil, errs.BatchMalformed, "0 bytes are too few"},
		{damaged, errs.BatchMalformed, "checksum"},
		{changed(atMagic, 1), errs.BatchMalformed, "message format 1"},
		{changed(atMagic, 3), errs.BatchMalformed, "unknown message format 3"},
		{bytes.Repeat(batchAround(codecNone, 1, one), 2), errs.BatchMalformed, "exactly one batch"},
		{changed(atAttributes, 0, 5), errs.BatchMalformed, "unknown compression 5"},
		{changed(atAttributes, 0, controlBit), errs.BatchMalformed, "control records"},
		{changed(atLastOffsetDelta, 0, 0, 0, 1), errs.BatchMalformed, "last offset delta 1"},
		{changed(atProducerID, 0), errs.BatchMalformed, "negative sequence or epoch"},
		{batchAround(codecNone, 0, nil), errs.BatchMalformed, "has 0 records"},
		{batchAround(codecNone, 2, one), errs.BatchMalformed, "record 1 of the batch is cut short"},
		{batchAround(codecNone, 1, bytes.Repeat(one, 2)), errs.BatchMalformed, "bytes after its 1 records"},
		{batchAround(codecNone, 1, slices.Concat([]byte{one[0] | 0x80, 0x80, 0x80, 0x80, 0x80, 0}, one[1:])), errs.BatchMalformed, "cut short"},
		{batchAround(codecGzip, 1, one), errs.BatchMalformed, "not valid gzip"},
		{withHeaders(kmsg.Header{Key: "\xff"}), errs.BatchMalformed, "not UTF-8"},
		{withHeaders(make([]kmsg.Header, batch.MaxHeaders+1)...), errs.BatchMalformed, "1,024 headers"},
		{withHeaders(kmsg.Header{Key: routeHeader, Value: make([]byte, 256)}), errs.BatchMalformed, "over 255 bytes"},
		{withHeaders(kmsg.Header{Key: "arus-ttl-ms", Value: []byte("1h")}), errs.BatchMalformed, "whole number of milliseconds"},
		{withHeaders(kmsg.Header{Key: "arus-ttl-ms"}), errs.BatchMalformed, "whole number of milliseconds"},
		{batchAround(codecNone, batch.MaxRecords+1, one), errs.BatchTooLarge, "65537 records"},
		{none.batchOf(manyHeaders...), errs.BatchTooLarge, "smaller batches"},
		{none.batchOf(kmsg.Record{Value: make([]byte, usualRules.MaxRecordBytes+1)}), errs.RecordTooLarge, "over the topic's limit"},
	} {
		if _, err := decode(c.sent, usualRules); !errors.Is(err, c.reason) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %v with %q", err, c.reason, c.want)
		}
	}
}

// allocatedBy returns how many bytes f allocates. No test of this package may run in parallel.
func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestABombIsRefusedInLittleMemory(t *testing.T) {
	const pieceBytes, pieces = 256 << 10, 1024
	for _, p := range packings[1:] {
		piece := p.pack(make([]byte, pieceBytes))
		bomb := bytes.Repeat(piece, pieces)
		switch p.name {
		case "a bare snappy block": // It begins with its plain size, and its elements can be repeated.
			_, sizeBytes := binary.Uvarint(piece)
			bomb = append(binary.AppendUvarint(nil, pieceBytes*pieces), bytes.Repeat(piece[sizeBytes:], pieces)...)
		case "snappy in Java's framing":
			const headerBytes = 16
			bomb = slices.Concat(piece[:headerBytes], bytes.Repeat(piece[headerBytes:], pieces))
		}
		sent := batchAround(p.codec, 2, bomb)
		var err error
		// LZ4's decoder takes two blocks of 4 MiB besides.
		if allocated := allocatedBy(func() { _, err = decode(sent, usualRules) }); allocated > 24<<20 {
			t.Errorf("%s: refusing 256 MiB took %d bytes", p.name, allocated)
		}
		if !errors.Is(err, errs.BatchTooLarge) {
			t.Errorf("%s: got %v, want %v", p.name, err, errs.BatchTooLarge)
		}
	}
}

func TestOnlyRecordsThatAReaderWouldGetAnywayAreKeptAsSent(t *testing.T) {
	zstd, route := packings[len(packings)-1], kmsg.Header{Key: routeHeader, Value: []byte("r")}
	value := bytes.Repeat([]byte("compressible "), 40)
	skippable := append([]byte{0x50, 0x2a, 0x4d, 0x18, 0, 0x10, 0, 0}, make([]byte, 4096)...) // zstd's frame of padding
	for name, c := range map[string]struct {
		sent  []byte
		rules Rules
		kept  bool
	}{
		"usual records":             {zstd.batchOf(variedRecords()...), usualRules, true},
		"no compression":            {packings[0].batchOf(variedRecords()...), usualRules, false},
		"a route that is not last":  {zstd.batchOf(kmsg.Record{Value: value, Headers: []kmsg.Header{route, {Key: "a"}}}), usualRules, false},
		"no timestamp":              {zstd.batchOf(kmsg.Record{Value: value, TimestampDelta64: -1001}), usualRules, false},
		"the time of the append":    {zstd.batchOf(variedRecords()...), Rules{MaxRecordBytes: 1 << 20, AppendTime: true}, false},
		"far larger than its frame": {batchAround(codecZstd, 1, append(zstd.pack(plainOf(kmsg.Record{Value: value})), skippable...)), usualRules, false},
	} {
		decoded, err := decode(c.sent, c.rules)
		check(t, err)
		equal(t, name, decoded.Packed != nil, c.kept)
	}
}
