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

// decodeRecords fills zero records from the start of a checked batch's plain
// payload, whose bytes they alias, and returns the rest of it.
//
// This is a consumer's hottest loop. Unlike batch.Encoded.Decode, it writes in
// place and allocates nothing for a record: headers share a slice, and a route
// or a header's name that repeats the last record's shares its string.
func decodeRecords(records []Record, plain []byte) (rest []byte, err error) {
	var headers []Header
	last := new(Record)
	for i := range records {
		var fields, value []byte
		if _, fields, plain = nextField(plain); fields == nil {
			return nil, batch.ErrShort
		}
		r, start := &records[i], len(headers)
		for len(fields) > 0 {
			var number protowire.Number
			switch number, value, fields = nextField(fields); number {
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

// decodeHeader decodes the header at a place in its record. last are the last record's.
func decodeHeader(fields []byte, last []Header, place int) (h Header) {
	likely := ""
	if place < len(last) {
		likely = last[place].Name
	}
	for len(fields) > 0 {
		number, value, rest := nextField(fields)
		switch fields = rest; number {
		case fieldHeaderName:
			h.Name = stringLike(value, likely)
		case fieldHeaderValue:
			h.Value = value
		}
	}
	return h
}

// stringLike returns b as a string, which is likely itself if they are equal.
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
