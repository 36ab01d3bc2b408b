package batch

import (
	"errors"
	"slices"
	"sync"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
)

// Check turns what a producer sent into a frame. sent is field 1 of a Send,
// with its tag; protobuf merges a field that comes twice, and so does Check.
//
// It refuses anything that a generated protobuf parser would refuse, and anything that is over a limit. The frame gets
// a fresh header and keeps only the record fields. The producer's own header fields must be dropped, because in
// protobuf the last copy of a field wins. If sent has room for the header before the records, as the Go and Java
// libraries leave, the frame is built in place in sent.
func Check(sent []byte, maxRecordBytes int) (Frame, error) {
	frame, _, err := CheckWithTimes(sent, maxRecordBytes)
	return frame, err
}

// CheckWithTimes is Check that also returns the times of the records.
func CheckWithTimes(sent []byte, maxRecordBytes int) (Frame, Times, error) {
	var in incoming
	frame, err := in.check(sent, maxRecordBytes)
	return frame, in.times, err
}

func (in *incoming) check(sent []byte, maxRecordBytes int) (Frame, error) {
	s := scanner{rest: sent}
	for s.next() {
		if err := in.merge(sent[:len(sent)-len(s.rest)], s.bytes); err != nil {
			return nil, err
		}
	}
	if in.buf == nil {
		in.buf = make([]byte, Overhead)
	}
	if !s.atEnd() {
		return nil, errNotProtobuf
	}
	if _, reserved := in.header.Kafka(); reserved {
		return nil, errs.SequenceGap.New("the batch has sequence %d, which no producer reaches; a producer starts at 0", in.header.Sequence)
	}
	plain := in.buf[Overhead:]
	if in.header.Compression != None || len(in.packed) > 0 {
		scratch := scratches.Get().(*[]byte)
		defer scratches.Put(scratch)
		if err := in.unpack(scratch); err != nil {
			return nil, err
		}
		plain = *scratch
		in.buf = append(openField(in.buf, fieldCompressed, len(in.packed)), in.packed...)
	}
	count, err := in.checkRecords(plain, maxRecordBytes)
	if err != nil {
		return nil, err
	}
	if len(in.packed) > len(plain)+framingRoom {
		return nil, errs.BatchMalformed.New("the compressed records are much larger than the plain ones; send them uncompressed")
	}
	in.header.Count = count
	return seal(in.buf, in.header), nil
}

// fieldPadding is a field number that Batch does not use. The Java library sends this field before the records, to
// leave room for the frame's header.
const fieldPadding = protowire.MaxValidNumber

var (
	errNotProtobuf = errs.BatchMalformed.New("the batch is not a valid arus.v1.Batch message")

	scratches = sync.Pool{New: func() any { return new([]byte) }}
)

// incoming is what Check keeps of a producer's batch.
type incoming struct {
	header Header
	buf    []byte // room for the header, then the plain record fields
	packed []byte // compressed_records
	times  Times
}

// merge adds the fields of one Batch message to in. The message is the last bytes of sent.
func (in *incoming) merge(sent, message []byte) error {
	s := scanner{rest: message}
	run := message // starts at the first record field that is not kept yet
	for before := message; s.next(); before = s.rest {
		if s.number == fieldRecords && s.kind == protowire.BytesType {
			continue
		}
		in.keep(sent[:len(sent)-len(before)], len(run)-len(before))
		run = s.rest
		switch {
		case s.number == fieldProducerID && s.kind == protowire.Fixed64Type:
			in.header.ProducerID = s.value
		case s.number == fieldSequence && s.kind == protowire.Fixed64Type:
			in.header.Sequence = s.value
		case s.number == fieldCompressed && s.kind == protowire.BytesType:
			in.packed = s.bytes
		case s.number == fieldCompression && s.kind == protowire.VarintType:
			if s.value > uint64(LZ4) {
				return errs.BatchMalformed.New("the batch has the unknown compression %d; use zstd, lz4 or none", s.value)
			}
			in.header.Compression = Compression(s.value)
		case s.number == fieldFlags && s.value != 0:
			return errs.BatchMalformed.New("the batch has the flags %#x, which this broker does not know; upgrade the broker, or send it with none", s.value)
		case s.number > fieldControl && s.number != fieldPadding:
			return errs.BatchMalformed.New("this broker does not know field %d of arus.v1.Batch; upgrade the broker, or leave it out", s.number)
		case s.number == fieldProducerID, s.number == fieldSequence, s.number == fieldCompression,
			s.number == fieldRecords, s.number == fieldCompressed:
			return errNotProtobuf
		}
	}
	if !s.atEnd() {
		return errNotProtobuf
	}
	in.keep(sent, len(run))
	return nil
}

// keep adds the last size bytes of b to the records. The first run stays in b if there is room for a header before it.
func (in *incoming) keep(b []byte, size int) {
	switch start := len(b) - size; {
	case size == 0:
	case in.buf != nil:
		in.buf = append(in.buf, b[start:]...)
	case start >= Overhead:
		in.buf = slices.Clip(b[start-Overhead:])
	default:
		in.buf = append(make([]byte, Overhead), b[start:]...)
	}
}

func (in *incoming) unpack(scratch *[]byte) (err error) {
	if in.header.Compression == None || len(in.packed) == 0 || len(in.buf) > Overhead {
		return errs.BatchMalformed.New("a batch must have either records, or compression and compressed_records")
	}
	*scratch, err = in.header.Compression.decompress((*scratch)[:0], in.packed)
	switch {
	case errors.Is(err, errTooLarge):
		return errs.BatchTooLarge.New("the batch's %d bytes of %s decompress to more than %d; send smaller batches",
			len(in.packed), in.header.Compression, MaxFrameSize)
	case err != nil:
		return errs.BatchMalformed.New("the batch's compressed_records is not valid %s: %v", in.header.Compression, err)
	}
	return nil
}

// checkRecords checks a run of record fields, counts them, and notes their times.
func (in *incoming) checkRecords(plain []byte, maxRecordBytes int) (count int, err error) {
	s := scanner{rest: plain}
	for ; s.next(); count++ {
		if s.number != fieldRecords || s.kind != protowire.BytesType {
			return 0, errs.BatchMalformed.New("compressed_records holds field %d of Batch; compress only its records", s.number)
		}
		size, problem := in.measure(s.bytes)
		if problem != "" {
			return 0, errs.BatchMalformed.New("record %d of the batch %s", count, problem)
		}
		if size = max(size, len(s.bytes)-framingRoom); size > maxRecordBytes {
			return 0, errs.RecordTooLarge.New("record %d of the batch has %d bytes, over the topic's limit of %d; "+
				"send less or raise the topic's max-record-bytes", count, size, maxRecordBytes)
		}
	}
	switch {
	case !s.atEnd():
		return 0, errNotProtobuf
	case count == 0:
		return 0, errs.BatchMalformed.New("the batch has no records")
	case count > MaxRecords || count > 1 && len(plain) > MaxBytes:
		return 0, errs.BatchTooLarge.New("the batch has %d records in %d bytes; split it into batches of at most %d records and %d bytes",
			count, len(plain), MaxRecords, MaxBytes)
	}
	return count, nil
}

const notProtobuf = "is not a valid arus.v1.Record message"

// measure returns a record's size, or what is wrong with it. Fields that this
// build does not know are kept, and count toward the size. It notes the record's time.
func (in *incoming) measure(record []byte) (size int, problem string) {
	headers := 0
	producerTime, hasProducerTime := int64(0), false
	s := scanner{rest: record}
	for s.next() {
		if s.number <= fieldRoute && s.kind != recordKinds[s.number] {
			return 0, notProtobuf
		}
		n := len(s.bytes)
		switch s.number {
		case fieldProducerTime:
			n = 0
			producerTime, hasProducerTime = int64(s.value), true
		case fieldHeaders:
			if headers++; headers > MaxHeaders {
				return 0, "has more than 1,024 headers"
			}
			if n, problem = in.measureHeader(s.bytes); problem != "" {
				return 0, problem
			}
		case fieldRoute:
			if n > MaxRouteBytes || !utf8.Valid(s.bytes) {
				return 0, "has a route that is over 255 bytes or not UTF-8"
			}
		}
		size += n
	}
	if !s.atEnd() {
		return 0, notProtobuf
	}
	in.times.Add(producerTime, hasProducerTime)
	return size, ""
}

var recordKinds = [...]protowire.Type{
	fieldKey:          protowire.BytesType,
	fieldValue:        protowire.BytesType,
	fieldHeaders:      protowire.BytesType,
	fieldProducerTime: protowire.VarintType,
	fieldRoute:        protowire.BytesType,
}

func (in *incoming) measureHeader(header []byte) (size int, problem string) {
	var name []byte
	s := scanner{rest: header}
	for s.next() {
		switch {
		case s.number <= fieldHeaderValue && s.kind != protowire.BytesType, s.number == fieldHeaderNull && s.kind != protowire.VarintType:
			return 0, notProtobuf
		case s.number == fieldHeaderName && !utf8.Valid(s.bytes):
			return 0, "has a header whose name is not UTF-8"
		case s.number == fieldHeaderName:
			name = s.bytes
		}
		size += len(s.bytes)
	}
	if !s.atEnd() {
		return 0, notProtobuf
	}
	in.times.AddHeader(name)
	if string(name) == names.TTLHeader {
		if _, value := splitHeader(header); ParseTTL(value) == 0 {
			return 0, BadTTL
		}
		in.header.HasTTL = true
	}
	return size, ""
}
