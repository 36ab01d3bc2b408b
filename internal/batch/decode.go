package batch

import (
	"iter"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// Encoded is one arus.v1.Record message from a batch that has been checked.
type Encoded []byte

// Records walks the plain records of a checked batch, as Frame.Plain returns them.
func Records(plain []byte) iter.Seq[Encoded] {
	return func(yield func(Encoded) bool) {
		for s := (scanner{rest: plain}); s.next(); {
			if !yield(s.bytes) {
				return
			}
		}
	}
}

// NextRecord splits the first record off plain records. It is Records for a caller that stops and resumes.
// The record is nil if plain does not start with a whole one.
func NextRecord(plain []byte) (record Encoded, rest []byte) {
	_, record, rest = nextField(plain)
	return record, rest
}

// A View is a record's fields, read in place. A nil Key or Value is absent; an empty one is not.
//
// Its bytes alias the encoded record. Their capacity is clipped, so an append cannot overwrite the record.
type View struct {
	Key, Value, Route []byte
	ProducerTime      int64 // Unix milliseconds
	HasProducerTime   bool
	HeaderCount       int
}

// Parse sets v to the fields of a record, in one pass and with no allocation. It is the one decoder of records, for
// the broker and the Go client.
//
// Unless onHeader is nil, Parse calls it for each header in order. By then, HeaderCount includes that header.
func (v *View) Parse(record Encoded, onHeader func(name, value []byte)) {
	*v = View{}
	for len(record) > 0 {
		var number protowire.Number
		var value []byte
		// This repeats nextField's fast path, since nextField is too large to be inlined.
		start, end := shortBytesField(record)
		if end <= len(record) {
			number, value, record = protowire.Number(record[0]>>3), record[start:end:end], record[end:]
		} else {
			number, value, record = nextField(record)
		}
		switch number {
		case fieldKey:
			v.Key = value
		case fieldValue:
			v.Value = value
		case fieldHeaders:
			v.HeaderCount++
			if onHeader != nil {
				onHeader(splitHeader(value))
			}
		case fieldProducerTime:
			millis, _ := protowire.ConsumeVarint(value)
			v.ProducerTime, v.HasProducerTime = int64(millis), true
		case fieldRoute:
			v.Route = value
		}
	}
}

// Key returns the record's key, or nil if it has none.
func (e Encoded) Key() []byte {
	key, _ := e.KeyAndRoute()
	return key
}

// KeyAndRoute is Key with the record's route.
func (e Encoded) KeyAndRoute() (key, route []byte) {
	var v View
	v.Parse(e, nil)
	return v.Key, v.Route
}

// Headers yields the record's headers in order.
func (e Encoded) Headers(yield func(name, value []byte) bool) {
	for len(e) > 0 {
		number, value, rest := nextField(e)
		e = rest
		if number == fieldHeaders && !yield(splitHeader(value)) {
			return
		}
	}
}

// HasHeader reports whether any of the record's headers has this name and value.
func (e Encoded) HasHeader(name, value string) bool {
	for itsName, itsValue := range e.Headers {
		if string(itsName) == name && string(itsValue) == value {
			return true
		}
	}
	return false
}

// Decode returns the record's fields. Its key and values alias e, as a View's do. It allocates for the route and
// the headers, so a loop over many records uses a View.
func (e Encoded) Decode() (r Record) {
	var v View
	v.Parse(e, func(name, value []byte) {
		r.Headers = append(r.Headers, RecordHeader{string(name), value})
	})
	r.Key, r.Value, r.Route = v.Key, v.Value, string(v.Route)
	r.ProducerTime, r.HasProducerTime = v.ProducerTime, v.HasProducerTime
	return r
}

// splitHeader returns a nil value only for a null one.
func splitHeader(header []byte) (name, value []byte) {
	value, null := []byte{}, false
	for len(header) > 0 {
		number, contents, rest := nextField(header)
		header = rest
		switch number {
		case fieldHeaderName:
			name = contents
		case fieldHeaderValue:
			value = contents
		case fieldHeaderNull:
			flag, _ := protowire.ConsumeVarint(contents)
			null = flag != 0
		}
	}
	if null && len(value) == 0 {
		return name, nil
	}
	return name, value
}

// nextField splits the first field off a message that has been checked. The value is the contents of a
// length-delimited field, and the encoding of any other. All three results are zero if the field is malformed.
//
// A scanner would do, but it keeps its results in memory. These stay in registers, which makes decoding faster.
func nextField(b []byte) (number protowire.Number, value, rest []byte) {
	start, end := shortBytesField(b)
	if end <= len(b) {
		return protowire.Number(b[0] >> 3), b[start:end:end], b[end:]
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
