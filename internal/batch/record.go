package batch

import (
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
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

// A Record is a record's fields. A nil Key or Value is absent; an empty one is not.
type Record struct {
	Key, Value      []byte
	Headers         []RecordHeader
	Route           string
	ProducerTime    int64 // Unix milliseconds
	HasProducerTime bool
}

// A RecordHeader is one of a record's headers.
type RecordHeader struct {
	Name  string
	Value []byte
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
		dst = append(openField(dst, fieldHeaderValue, len(h.Value)), h.Value...)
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

// Key returns the record's key, or nil if it has none.
func (e Encoded) Key() []byte {
	key, _ := e.KeyAndRoute()
	return key
}

// KeyAndRoute is Key with the record's route.
func (e Encoded) KeyAndRoute() (key, route []byte) {
	for s := (scanner{rest: e}); s.next(); {
		switch s.number {
		case fieldKey:
			key = s.bytes
		case fieldRoute:
			route = s.bytes
		}
	}
	return key, route
}

// Headers yields the record's headers in order.
func (e Encoded) Headers(yield func(name, value []byte) bool) {
	for s := (scanner{rest: e}); s.next(); {
		if s.number == fieldHeaders && !yield(splitHeader(s.bytes)) {
			return
		}
	}
}

// Decode returns the record's fields. Their bytes alias e. Their capacity is clipped, so an append cannot overwrite e.
func (e Encoded) Decode() (r Record) {
	for s := (scanner{rest: e}); s.next(); {
		switch s.number {
		case fieldKey:
			r.Key = s.bytes
		case fieldValue:
			r.Value = s.bytes
		case fieldHeaders:
			name, value := splitHeader(s.bytes)
			r.Headers = append(r.Headers, RecordHeader{string(name), value})
		case fieldProducerTime:
			r.ProducerTime, r.HasProducerTime = int64(s.value), true
		case fieldRoute:
			r.Route = string(s.bytes)
		}
	}
	return r
}

func splitHeader(b []byte) (name, value []byte) {
	for s := (scanner{rest: b}); s.next(); {
		switch s.number {
		case fieldHeaderName:
			name = s.bytes
		case fieldHeaderValue:
			value = s.bytes
		}
	}
	return name, value
}
