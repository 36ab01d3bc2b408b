package batch

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// recordsOf makes a record of each line, and a key of what comes before its first colon.
func recordsOf(text []byte) (records []Record) {
	for line := range bytes.SplitSeq(text, []byte("\n")) {
		r := Record{Value: append([]byte{}, line...)}
		if key, value, found := bytes.Cut(line, []byte(":")); found {
			r.Key, r.Value = key, value
		}
		records = append(records, r)
	}
	return records
}

var sampleLines = bytes.Repeat([]byte("k:a value\n\n:\nno key\n"), 8)

// FuzzDamagedFrames changes a run of frames. The reader must give those that
// are still whole, and stop at the first that is not.
func FuzzDamagedFrames(f *testing.F) {
	for _, pos := range []uint16{0, 4, atCount, atFlags, atPayloadSize, atHeaderCRC - 1, Overhead, 400} {
		f.Add(sampleLines, pos, []byte{0x80}, uint16(0))
	}
	f.Add(sampleLines, uint16(0), []byte{}, uint16(1))
	f.Fuzz(func(t *testing.T, text []byte, pos uint16, flips []byte, cut uint16) {
		var clean []byte
		for _, c := range []Compression{None, Zstd, LZ4} {
			clean = append(clean, New(Header{Compression: c}, recordsOf(text)...)...)
		}
		run := slices.Clone(clean)
		for i, flip := range flips[:min(len(flips), 4)] { // A checksum of 32 bits finds every such change.
			run[(int(pos)+i)%len(run)] ^= flip
		}
		run = run[:len(run)-int(cut)%len(run)]
		for want := range Frames(clean) {
			got, rest, err := Next(run)
			if !bytes.HasPrefix(run, want) {
				if !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrShort) {
					t.Fatalf("a changed frame gave %v", err)
				}
				return
			}
			if run = rest; !bytes.Equal(got, want) {
				t.Fatalf("a whole frame gave %v", err)
			}
		}
	})
}

// FuzzDecompress checks the bound on what any bytes grow to, and that they
// leave nothing behind in a decoder that the next batch will use.
func FuzzDecompress(f *testing.F) {
	for _, c := range []Compression{Zstd, LZ4} {
		packed := c.Compress(nil, sampleLines)
		f.Add(c == Zstd, packed)
		f.Add(c == Zstd, packed[:len(packed)-1])
		f.Add(c == Zstd, slices.Concat(packed, packed))
	}
	f.Fuzz(func(t *testing.T, zstd bool, in []byte) {
		c := LZ4
		if zstd {
			c = Zstd
		}
		plain, err := c.decompress(nil, in)
		if len(plain) > 2*MaxFrameSize || err == nil && len(plain) > MaxFrameSize {
			t.Fatalf("%d bytes grew to %d, with the error %v", len(in), len(plain), err)
		}
		if again, err := c.decompress(nil, c.Compress(nil, in)); err != nil || !bytes.Equal(again, in) {
			t.Fatalf("the round trip gave %q, %v", again, err)
		}
	})
}

// FuzzCutter picks records from two batches. A stock stub must find just those, at their offsets and times.
func FuzzCutter(f *testing.F) {
	f.Add(sampleLines, uint8(Zstd), uint8(3), uint64(0xffff_f0f5_ffff_0ffd), uint16(4000))
	f.Add(sampleLines, uint8(None), uint8(0), ^uint64(0), uint16(1))
	f.Fuzz(func(t *testing.T, text []byte, compression, from uint8, picks uint64, size uint16) {
		records := recordsOf(text)
		first := Header{AppendTime: 1, Compression: Compression(compression % 3)}
		run := slices.Concat(New(first, records...), New(Header{AppendTime: 2, BaseOffset: int64(len(records))}, records...))
		var cutter Cutter
		var picked []int64
		for item, err := range Items(run, int64(from)) {
			if err != nil || item.Offset < int64(from) {
				t.Fatalf("got offset %d, %v", item.Offset, err)
			}
			if picks>>(item.Offset%64)&1 == 1 && cutter.Fits(item, int(size)) {
				cutter.Add(item)
				picked = append(picked, item.Offset)
			}
		}
		if len(picked) > 1 && len(cutter.Frames()) > int(size) {
			t.Fatalf("%d bytes are over the size of %d", len(cutter.Frames()), size)
		}
		var offsets []int64
		for rest := cutter.Frames(); len(rest) > 0; {
			frame, after, err := Next(rest)
			if rest = after; err != nil {
				t.Fatal(err)
			}
			offsets = append(offsets, wantCutFrom(t, stock(t, frame), records)...)
		}
		if !slices.Equal(offsets, picked) {
			t.Fatalf("got the offsets %v, want %v", offsets, picked)
		}
	})
}

// wantCutFrom checks a batch against a log that has records at time 1 and again at time 2, and returns its offsets.
func wantCutFrom(t *testing.T, b *arusv1.Batch, records []Record) (offsets []int64) {
	for i, got := range b.GetRecords() {
		offset := int(b.GetBaseOffset()) + i
		if !proto.Equal(got, message(records[offset%len(records)])) ||
			int(b.GetAppendTimeMs()) != 1+offset/len(records) || int(b.GetCount()) != len(b.GetRecords()) {
			t.Fatalf("offset %d is wrong in %v", offset, b)
		}
		offsets = append(offsets, int64(offset))
	}
	return offsets
}
