package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Compression is how a batch's records are compressed. The values are those of arus.v1.Compression.
type Compression uint8

// The ways to compress.
const (
	None Compression = iota
	Zstd
	LZ4
)

func (c Compression) String() string { return [...]string{"none", "zstd", "lz4"}[c] }

var errTooLarge = errors.New("the records are too large once decompressed")

// The zstd coders are safe to share, start no goroutine when used this way,
// and fail to be made only for a bad option.
var (
	zstdEncoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false))
		return e
	})
	zstdDecoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(MaxFrameSize))
		return d
	})
	lz4Writers = sync.Pool{New: func() any {
		w := lz4.NewWriter(nil)
		_ = w.Apply(lz4.BlockSizeOption(lz4.Block256Kb), lz4.ChecksumOption(false))
		return w
	}}
	lz4Readers = sync.Pool{New: func() any { return lz4.NewReader(nil) }}
)

// Compress appends the compressed form of plain to dst. c must not be None.
func (c Compression) Compress(dst, plain []byte) []byte {
	if c == Zstd {
		return zstdEncoder().EncodeAll(plain, dst)
	}
	w := lz4Writers.Get().(*lz4.Writer)
	defer lz4Writers.Put(w)
	packed := bytes.NewBuffer(dst) // Writes to it cannot fail.
	w.Reset(packed)
	_, _ = w.Write(plain)
	_ = w.Close()
	return packed.Bytes()
}

// decompress appends the plain form of packed to dst. It stops at MaxFrameSize,
// so a small input cannot make it use much memory or time.
func (c Compression) decompress(dst, packed []byte) ([]byte, error) {
	if c == Zstd {
		dst, err := zstdDecoder().DecodeAll(packed, dst)
		if errors.Is(err, zstd.ErrDecoderSizeExceeded) || errors.Is(err, zstd.ErrWindowSizeExceeded) {
			err = errTooLarge
		}
		return dst, err
	}
	if !IsPortableLZ4(packed) {
		return dst, errors.New("it must be exactly one LZ4 frame, of independent blocks")
	}
	r := lz4Readers.Get().(*lz4.Reader)
	defer lz4Readers.Put(r)
	r.Reset(bytes.NewReader(packed))
	defer r.Reset(nil)
	plain := bytes.NewBuffer(dst)
	n, err := plain.ReadFrom(io.LimitReader(r, MaxFrameSize+1))
	if err == nil && n > MaxFrameSize {
		err = errTooLarge
	}
	return plain.Bytes(), err
}

// IsPortableLZ4 reports whether b is exactly one LZ4 frame of independent blocks with no dictionary, which every client
// can decode. Go's decoder accepts more than Java's does, such as linked blocks.
func IsPortableLZ4(b []byte) bool {
	const (
		magic                                                          = 0x184D2204
		independent, blockChecksum, contentSize, contentChecksum, dict = 1 << 5, 1 << 4, 1 << 3, 1 << 2, 1
	)
	if len(b) < 7 || binary.LittleEndian.Uint32(b) != magic || b[4]&(independent|dict) != independent {
		return false
	}
	optional := func(flag byte, size int) int {
		if b[4]&flag == 0 {
			return 0
		}
		return size
	}
	for at := 7 + optional(contentSize, 8); at+4 <= len(b); {
		block := binary.LittleEndian.Uint32(b[at:])
		if block == 0 {
			return at+4+optional(contentChecksum, 4) == len(b)
		}
		at += 4 + int(min(block&^(1<<31), MaxFrameSize)) + optional(blockChecksum, 4)
	}
	return false
}
