package records

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"unicode/utf8"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
)

// framingRoom is what the lengths and times of a record may add to its limit.
const framingRoom = 64 << 10

// maxBatchBytes bounds the records of a batch of several, in either form. Kafka bounds only their compressed size, so
// this is a little more than a native batch may have: three records of a default topic's largest size fit.
const maxBatchBytes = batch.MaxBytes + framingRoom

// An Incoming is one record batch that a producer sent. Its header is checked, and its records are not yet.
type Incoming struct {
	header
	payload []byte
}

// Open checks the header and the checksum of what a Produce request has for a partition, which must be exactly one
// batch. An error has both a reason from errs and Kafka's own error, where Kafka's is more exact.
func Open(sent []byte) (Incoming, error) {
	if len(sent) > atMagic && sent[atMagic] < magic {
		return Incoming{}, fmt.Errorf("%w: %w",
			errs.BatchMalformed.New("the batch has message format %d; use a client for Kafka 0.11 or later", sent[atMagic]), kerr.UnsupportedForMessageFormat)
	}
	if len(sent) < HeaderSize {
		return Incoming{}, errs.BatchMalformed.New("a partition's records must be one whole batch, and %d bytes are too few", len(sent))
	}
	size := atLeaderEpoch + int64(int32(binary.BigEndian.Uint32(sent[atLength:])))
	h := parseHeader(sent)
	switch {
	case sent[atMagic] != magic:
		return Incoming{}, corrupt("the batch has the unknown message format %d", sent[atMagic])
	case size < HeaderSize:
		return Incoming{}, corrupt("the batch gives its size as %d bytes, which is less than its header", size)
	case size != int64(len(sent)):
		return Incoming{}, errs.BatchMalformed.New("a partition's records must be exactly one batch, but the first has %d of their %d bytes", size, len(sent))
	case crc32.Checksum(sent[atAttributes:], castagnoli) != binary.BigEndian.Uint32(sent[atCRC:]):
		return Incoming{}, corrupt("the batch does not match its checksum")
	}
	return Incoming{h, sent[HeaderSize:]}, h.check()
}

func corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %w", errs.BatchMalformed.New(format, args...), kerr.CorruptMessage)
}

func (h header) check() error {
	switch {
	case h.codec() > codecZstd:
		return errs.BatchMalformed.New("the batch has the unknown compression %d", uint8(h.codec()))
	case h.attributes&controlBit != 0:
		return errs.BatchMalformed.New("a producer may not write control records")
	case h.attributes&transactionalBit != 0 && h.ID < 0:
		return errs.BatchMalformed.New("the batch is part of a transaction, and has no producer id")
	case h.count <= 0 || h.lastOffsetDelta != h.count-1:
		return errs.BatchMalformed.New("the batch has %d records, and the last offset delta %d", h.count, h.lastOffsetDelta)
	case h.ID >= 0 && (h.Sequence < 0 || h.Epoch < 0):
		return errs.BatchMalformed.New("the batch of producer %d has a negative sequence or epoch", h.ID)
	case h.count > batch.MaxRecords:
		return errs.BatchTooLarge.New("the batch has %d records; split it into batches of at most %d", h.count, batch.MaxRecords)
	}
	return nil
}

// IsZstd reports whether the batch is compressed with zstd.
func (in Incoming) IsZstd() bool { return in.codec() == codecZstd }

// Rules are the settings of a batch's topic.
type Rules struct {
	MaxRecordBytes int
	// AppendTime drops the producer's timestamps, so that each record has the time of its append.
	AppendTime bool
	// Times, if it is set, has the timestamps that the producer may give.
	Times *TimeRange
}

// InflatedBytes returns the most that decompressing the batch may give, or 0 if it is not compressed.
func (in Incoming) InflatedBytes(rules Rules) int {
	switch {
	case in.codec() == codecNone:
		return 0
	case in.count == 1:
		return rules.MaxRecordBytes + framingRoom
	}
	return maxBatchBytes
}

// Decoded is a batch in Arus's form.
type Decoded struct {
	Frame batch.Frame
	Times batch.Times
	// Packed is the records as they were sent, for the Cache. It is nil unless they were compressed about as well as
	// the frame, and a reader could not tell them from those of the frame.
	Packed *Packed
}

// Decode checks each record, and returns the batch as a frame. The frame is valid until buf is freed.
func (in Incoming) Decode(buf *Buffer, rules Rules) (Decoded, error) {
	d := decoder{header: in.header, rules: rules, sameAsFrame: true}
	if in.codec() == codecNone {
		if err := d.convert(buf, in.payload); err != nil {
			return Decoded{}, err
		}
		return Decoded{Frame: d.frame(buf), Times: d.times}, nil
	}
	limit := in.InflatedBytes(rules)
	inflated, converted := NewBuffer(limit), new(Buffer)
	defer inflated.Free()
	defer converted.Free()
	plain, err := in.codec().decompress(inflated.Bytes[:0:limit], in.payload)
	switch {
	case errors.Is(err, errTooLarge):
		return Decoded{}, errs.BatchTooLarge.New("the batch's %d bytes of %s decompress to more than %d; send smaller batches", len(in.payload), in.codec(), limit)
	case err != nil:
		return Decoded{}, errs.BatchMalformed.New("the batch's records are not valid %s: %v", in.codec(), err)
	}
	if err := d.convert(converted, plain); err != nil {
		return Decoded{}, err
	}
	// The frame may wait for its turn, so it must not keep the large buffer that it was compressed in.
	frame := d.frame(converted)
	buf.Grow(len(frame))
	buf.Bytes = append(buf.Bytes[:0], frame...)
	decoded := Decoded{Frame: buf.Bytes, Times: d.times}
	// Until the frame is stored, only its own size counts against the broker's memory.
	small := len(in.payload) <= 2*len(frame)
	if stored := decoded.Frame.Header(); stored.Compression != batch.None && d.sameAsFrame && small && in.codec().portable(in.payload) {
		decoded.Packed = &Packed{
			bytes: bytes.Clone(in.payload), codec: in.codec(), firstTime: in.firstTime, maxTime: d.times.MaxProducerTime, frameCRC: stored.PayloadCRC,
		}
	}
	return decoded, nil
}

// A decoder converts one batch's records.
type decoder struct {
	header  header
	rules   Rules
	builder batch.Builder
	record  batch.Record // reused for each
	times   batch.Times
	hasTTL  bool
	// sameAsFrame stays true while the records say exactly what an Encoder would say of the frame.
	sameAsFrame bool
}

// convert adds the records in plain to the builder, which writes into buf.
func (d *decoder) convert(buf *Buffer, plain []byte) error {
	if len(plain) > max(batch.MaxBytes, d.rules.MaxRecordBytes)+framingRoom {
		return errs.BatchTooLarge.New("the batch has %d bytes of records; send less, or raise the topic's max.message.bytes", len(plain))
	}
	// A timestamp takes a few more bytes in a frame.
	const growthPerRecord = 8
	const minRecordBytes = 7 // The count may be a lie.
	buf.Grow(batch.Overhead + len(plain) + growthPerRecord*min(int(d.header.count), len(plain)/minRecordBytes))
	d.builder.Reset(buf.Bytes)
	all := cursor{rest: plain}
	for index := range d.header.count {
		body := all.bytes()
		if problem := d.parse(index, body); problem != "" {
			return errs.BatchMalformed.New("record %d of the batch %s", index, problem)
		}
		if size := d.record.Size(); size > d.rules.MaxRecordBytes {
			return errs.RecordTooLarge.New("record %d of the batch has %d bytes, over the topic's limit of %d; "+
				"send less or raise the topic's max.message.bytes", index, size, d.rules.MaxRecordBytes)
		}
		if times := d.rules.Times; times != nil && d.record.HasProducerTime {
			if err := times.check(index, d.record.ProducerTime); err != nil {
				return err
			}
		}
		d.builder.Add(&d.record)
		if d.header.count > 1 && d.builder.Size() > maxBatchBytes { // Small headers take three times the room in a frame.
			return errs.BatchTooLarge.New("the batch has more than %d bytes of records; split it into smaller batches", maxBatchBytes)
		}
	}
	if len(all.rest) > 0 {
		return errs.BatchMalformed.New("the batch has bytes after its %d records", d.header.count)
	}
	return nil
}

const cutShort = "is cut short, or has bytes left over"

// parse sets d.record from the bytes of a record after its length. It returns what is wrong with them, or "".
func (d *decoder) parse(index int32, body []byte) (problem string) {
	if len(body) == 0 {
		return cutShort
	}
	r, c := &d.record, cursor{rest: body[1:]} // The first byte is attributes, of which none is defined.
	r.ProducerTime = d.header.firstTime + c.varlong()
	r.HasProducerTime = r.ProducerTime != none && !d.rules.AppendTime
	offsetDelta := c.varint()
	r.Key = c.bytes()
	r.Value = c.bytes()
	r.Headers, r.Route = r.Headers[:0], ""
	d.times.Add(r.ProducerTime, r.HasProducerTime)
	d.sameAsFrame = d.sameAsFrame && r.HasProducerTime && offsetDelta == int64(index)
	if count := c.varint(); count != 0 {
		if problem := d.parseHeaders(&c, count); problem != "" {
			return problem
		}
	}
	if c.failed || len(c.rest) > 0 {
		return cutShort
	}
	return ""
}

func (d *decoder) parseHeaders(c *cursor, count int64) (problem string) {
	if count < 0 || count > batch.MaxHeaders+1 { // One of them may be the route.
		return "has a negative number of headers, or more than 1,024"
	}
	r, route := &d.record, -1
	for i := range int(count) {
		name, value := c.bytes(), c.bytes()
		switch {
		case c.failed:
			return cutShort
		case name == nil || !utf8.Valid(name):
			return "has a header whose name is null or not UTF-8"
		case string(name) == routeHeader && len(value) > 0:
			route = i
		case string(name) == names.TTLHeader:
			if batch.ParseTTL(value) == 0 {
				return batch.BadTTL
			}
			d.hasTTL = true
		}
		d.times.AddHeader(name)
		r.Headers = append(r.Headers, batch.RecordHeader{Name: asString(name), Value: value})
	}
	if route >= 0 {
		value := r.Headers[route].Value
		if len(value) > batch.MaxRouteBytes || !utf8.Valid(value) {
			return "has an " + routeHeader + " header that is over 255 bytes or not UTF-8"
		}
		d.sameAsFrame = d.sameAsFrame && route == len(r.Headers)-1
		r.Route = asString(value)
		r.Headers = append(r.Headers[:route], r.Headers[route+1:]...)
	}
	if len(r.Headers) > batch.MaxHeaders {
		return "has more than 1,024 headers"
	}
	return ""
}

// asString returns b as a string without copying it. The builder copies the string before b changes.
func asString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// frame seals the records, and leaves buf with the builder's bytes in case it had to grow.
func (d *decoder) frame(buf *Buffer) batch.Frame {
	h := batch.Header{Compression: d.header.codec().storedAs(), HasTTL: d.hasTTL}
	origin := batch.KafkaOrigin{Transactional: d.header.attributes&transactionalBit != 0, Codec: uint8(d.header.codec()), AppendTime: d.rules.AppendTime}
	if d.header.ID >= 0 {
		h.ProducerID = uint64(d.header.ID) + 1 // Kafka's ids begin at 0, which in a frame means none.
		origin.Epoch, origin.Sequence = d.header.Epoch, d.header.Sequence
	}
	h.Sequence = origin.Pack()
	buf.Bytes = d.builder.Frame(h)
	return buf.Bytes
}

// A cursor reads the fields of records. Once it has failed, it gives only zeros.
type cursor struct {
	rest   []byte
	failed bool
}

// varint reads a number of 32 bits. Kafka's clients could not read a longer one, if the cache gave it to them.
func (c *cursor) varint() int64 {
	if b := c.rest; len(b) >= 2 && b[0]&b[1] < 0x80 { // Most take one byte or two.
		zigzag, size := int64(b[0]), 1
		if zigzag >= 0x80 {
			zigzag, size = zigzag&0x7f|int64(b[1])<<7, 2
		}
		c.rest = b[size:]
		return zigzag>>1 ^ -(zigzag & 1)
	}
	v, n := binary.Varint(c.rest)
	if n <= 0 || n > binary.MaxVarintLen32 || v != int64(int32(v)) {
		*c = cursor{failed: true}
		return 0
	}
	c.rest = c.rest[n:]
	return v
}

func (c *cursor) varlong() int64 {
	v, n := binary.Varint(c.rest)
	if n <= 0 {
		*c = cursor{failed: true}
		return 0
	}
	c.rest = c.rest[n:]
	return v
}

// bytes reads a length and that many bytes. It returns nil for a negative length, which means null.
func (c *cursor) bytes() []byte {
	size := c.varint()
	if size < 0 || c.failed {
		return nil
	}
	if size > int64(len(c.rest)) {
		*c = cursor{failed: true}
		return nil
	}
	b := c.rest[:size:size]
	c.rest = c.rest[size:]
	return b
}
