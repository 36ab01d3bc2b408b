package batch

import "google.golang.org/protobuf/encoding/protowire"

// Field numbers of arus.v1.Record and arus.v1.Header.
const (
	fieldKey protowire.Number = iota + 1
	fieldValue
	fieldHeaders
	fieldProducerTime
	fieldRoute

	fieldHeaderName  protowire.Number = 1
	fieldHeaderValue protowire.Number = 2
	fieldHeaderNull  protowire.Number = 3
)

// A Record is a record's fields. A nil Key or Value is absent; an empty one is not.
type Record struct {
	Key, Value      []byte
	Headers         []RecordHeader
	Route           string
	ProducerTime    int64 // Unix milliseconds
	HasProducerTime bool
}

// A RecordHeader is one of a record's headers. A nil Value is null; an empty one is not.
type RecordHeader struct {
	Name  string
	Value []byte
}

// NewRecordHeader converts a header as the API has it, where a nil value is an empty one. The null flag counts only if
// the value is empty.
func NewRecordHeader(name string, value []byte, null bool) RecordHeader {
	switch {
	case len(value) > 0:
		return RecordHeader{name, value}
	case null:
		return RecordHeader{name, nil}
	}
	return RecordHeader{name, []byte{}}
}

// Size is what a topic's record limit applies to.
func (r *Record) Size() int {
	size := len(r.Key) + len(r.Value) + len(r.Route)
	for _, h := range r.Headers {
		size += len(h.Name) + len(h.Value)
	}
	return size
}

// EncodedSize is how many bytes the record takes in a batch.
func (r *Record) EncodedSize() int { return sizeBytes(r.bodySize()) }

// sizeBytes is the size of a bytes field of n bytes. Every tag here takes one byte.
func sizeBytes(n int) int { return 1 + protowire.SizeBytes(n) }

// bodySize holds for a null value too, whose field takes two bytes as an empty one does.
func (h RecordHeader) bodySize() int { return sizeBytes(len(h.Name)) + sizeBytes(len(h.Value)) }

func (r *Record) bodySize() int {
	size := 0
	if r.Key != nil {
		size += sizeBytes(len(r.Key))
	}
	if r.Value != nil {
		size += sizeBytes(len(r.Value))
	}
	for _, h := range r.Headers {
		size += sizeBytes(h.bodySize())
	}
	if r.HasProducerTime {
		size += 1 + protowire.SizeVarint(uint64(r.ProducerTime))
	}
	if r.Route != "" {
		size += sizeBytes(len(r.Route))
	}
	return size
}

func (r *Record) appendBody(dst []byte) []byte {
	if r.Key != nil {
		dst = append(openField(dst, fieldKey, len(r.Key)), r.Key...)
	}
	if r.Value != nil {
		dst = append(openField(dst, fieldValue, len(r.Value)), r.Value...)
	}
	for _, h := range r.Headers {
		dst = openField(dst, fieldHeaders, h.bodySize())
		dst = append(openField(dst, fieldHeaderName, len(h.Name)), h.Name...)
		if h.Value == nil {
			dst = append(protowire.AppendTag(dst, fieldHeaderNull, protowire.VarintType), 1)
		} else {
			dst = append(openField(dst, fieldHeaderValue, len(h.Value)), h.Value...)
		}
	}
	if r.HasProducerTime {
		dst = protowire.AppendTag(dst, fieldProducerTime, protowire.VarintType)
		dst = protowire.AppendVarint(dst, uint64(r.ProducerTime))
	}
	if r.Route != "" {
		dst = append(openField(dst, fieldRoute, len(r.Route)), r.Route...)
	}
	return dst
}

// openField appends the tag and length of a bytes field.
func openField(dst []byte, number protowire.Number, size int) []byte {
	return protowire.AppendVarint(append(dst, byte(number)<<3|byte(protowire.BytesType)), uint64(size))
}
