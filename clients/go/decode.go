package arus

import (
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/arusmq/arus/internal/batch"
)

// Field numbers of arus.v1.Record and arus.v1.Header.
const (
	fieldKey protowire.Number = iota + 1
	fieldValue
	fieldHeaders
	fieldProducerTime
	fieldRoute

	fieldHeaderName  protowire.Number = 1
	fieldHeaderValue protowire.Number = 2
)

// decodeRecords decodes len(records) records from the start of a checked batch's uncompressed payload, and returns the
// rest of the payload. The records must be zero, and afterwards alias its bytes.
//
// This is a consumer's hottest loop, so it does not use batch.Encoded.Decode. It writes in place and allocates nothing
// for each record: headers share one slice, and a route or a header's name that is the same as the previous record's
// reuses that string.
func decodeRecords(records []Record, plain []byte) (rest []byte, err error) {
	var headers []Header
	last := new(Record)
	for i := range records {
		var fields, value []byte
		_, fields, plain = nextField(plain)
		if fields == nil {
			return nil, batch.ErrShort
		}
		r, start := &records[i], len(headers)
		for len(fields) > 0 {
			var number protowire.Number
			number, value, fields = nextField(fields)
			switch number {
			case fieldKey:
				r.Key = value
			case fieldValue:
				r.Value = value
			case fieldHeaders:
				headers = append(headers, decodeHeader(value, last.Headers, len(headers)-start))
			case fieldProducerTime:
				millis, _ := protowire.ConsumeVarint(value)
				r.ProducerTime = time.UnixMilli(int64(millis))
			case fieldRoute:
				r.Route = stringLike(value, last.Route)
			}
		}
		if len(headers) > start {
			r.Headers = slices.Clip(headers[start:])
		}
		last = r
	}
	return plain, nil
}

// decodeHeader decodes the header at an index in its record. last holds the previous record's headers.
func decodeHeader(fields []byte, last []Header, index int) (h Header) {
	likely := ""
	if index < len(last) {
		likely = last[index].Name
	}
	for len(fields) > 0 {
		number, value, rest := nextField(fields)
		fields = rest
		switch number {
		case fieldHeaderName:
			h.Name = stringLike(value, likely)
		case fieldHeaderValue:
			h.Value = value
		}
	}
	return h
}

// stringLike returns b as a string. If b equals likely, it returns likely and allocates nothing.
func stringLike(b []byte, likely string) string {
	if string(b) == likely {
		return likely
	}
	return string(b)
}

// nextField splits the first field off a message. Its value is the contents of
// a length-delimited field, and the encoding of any other. All three results
// are zero if the field is malformed.
func nextField(b []byte) (number protowire.Number, value, rest []byte) {
	// Most fields are byte strings whose tag and length take a byte each.
	if len(b) >= 2 && b[0]&0x87 == byte(protowire.BytesType) && b[1] < 0x80 {
		if end := 2 + int(b[1]); end <= len(b) {
			return protowire.Number(b[0] >> 3), b[2:end:end], b[end:]
		}
	}
	number, kind, n := protowire.ConsumeTag(b)
	if n < 0 {
		return 0, nil, nil
	}
	b = b[n:]
	if kind == protowire.BytesType {
		value, n = protowire.ConsumeBytes(b)
	} else {
		n = protowire.ConsumeFieldValue(number, kind, b)
		value = b[:max(n, 0)]
	}
	if n < 0 {
		return 0, nil, nil
	}
	return number, slices.Clip(value), b[n:]
}
