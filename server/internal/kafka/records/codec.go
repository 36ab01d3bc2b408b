package records

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/arusmq/arus/internal/batch"
)

// A codec is a way of compressing a batch, by Kafka's number for it.
type codec uint8

const (
	codecNone codec = iota
	codecGzip
	codecSnappy
	codecLZ4
	codecZstd
)

func (c codec) String() string { return [...]string{"none", "gzip", "snappy", "lz4", "zstd"}[c] }

// storedAs returns the compression that the log uses in place of c. Gzip and zstd aim for size, and the others for speed.
func (c codec) storedAs() batch.Compression {
	return [...]batch.Compression{batch.None, batch.Zstd, batch.LZ4, batch.LZ4, batch.Zstd}[c]
}

// codecOf returns the codec to send a frame in. That is the one that its producer used, since the producer's consumers
// may know no other.
func codecOf(h batch.Header) codec {
	origin, _ := h.Kafka()
	switch c := codec(origin.Codec); {
	case h.Compression == batch.None:
		return codecNone
	case c != codecNone && c <= codecZstd:
		return c
	case h.Compression == batch.Zstd:
		return codecZstd
	}
	return codecLZ4
}

var errTooLarge = errors.New("the records are too large once decompressed")

// The coders fail to be made only for a bad option.
var (
	zstdDecoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true))
		return d
	})
	lz4Readers  = sync.Pool{New: func() any { return lz4.NewReader(nil) }}
	gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}
	gzipWriters = sync.Pool{New: func() any {
		w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed)
		return w
	}}
)

// decompress returns the plain form of packed, in buf. It fails with errTooLarge if that does not fit buf's capacity,
// so a small input cannot make it use much memory or time.
func (c codec) decompress(buf, packed []byte) ([]byte, error) {
	switch c {
	case codecGzip:
		r := gzipReaders.Get().(*gzip.Reader)
		defer gzipReaders.Put(r)
		if err := r.Reset(bytes.NewReader(packed)); err != nil {
			return nil, err
		}
		return fill(buf, r)
	case codecSnappy: // This takes both Java's framing and a bare block.
		plain, err := xerial.DecodeCapped(buf[:0], packed)
		if errors.Is(err, xerial.ErrDstTooSmall) {
			return nil, errTooLarge
		}
		return plain, err
	case codecLZ4:
		r := lz4Readers.Get().(*lz4.Reader)
		defer lz4Readers.Put(r)
		r.Reset(bytes.NewReader(packed))
		defer r.Reset(nil)
		return fill(buf, r)
	default:
		plain, err := zstdDecoder().DecodeAll(packed, buf[:0])
		if errors.Is(err, zstd.ErrDecoderSizeExceeded) {
			return nil, errTooLarge
		}
		return plain, err
	}
}

// fill reads all of r into buf, which must have room to spare.
func fill(buf []byte, r io.Reader) ([]byte, error) {
	buf = buf[:cap(buf)]
	for filled := 0; filled < len(buf); {
		n, err := r.Read(buf[filled:])
		filled += n
		if err == io.EOF {
			return buf[:filled], nil
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, errTooLarge
}

// compress appends the compressed form of plain to dst.
func (c codec) compress(dst, plain []byte) []byte {
	switch c {
	case codecGzip:
		w := gzipWriters.Get().(*gzip.Writer)
		defer gzipWriters.Put(w)
		packed := bytes.NewBuffer(dst) // Writes to it cannot fail.
		w.Reset(packed)
		_, _ = w.Write(plain)
		_ = w.Close()
		w.Reset(nil)
		return packed.Bytes()
	case codecSnappy:
		return append(dst, xerial.Encode(dst[len(dst):], plain)...)
	default:
		return c.storedAs().Compress(dst, plain)
	}
}

// portable reports whether every Kafka client can decompress what decompress has accepted. Go's decoders of snappy and
// LZ4 accept extensions that Java's do not.
func (c codec) portable(packed []byte) bool {
	return c == codecGzip || c == codecZstd || c == codecLZ4 && batch.IsPortableLZ4(packed)
}
