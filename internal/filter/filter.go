// Package filter chooses records by key, route and headers, as they lie in a batch.
package filter

import (
	"bytes"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
)

const (
	maxBytes   = 4 << 10
	maxHeaders = 32
)

// A Filter is an arus.v1.Filter that has been checked. The zero value chooses every record.
type Filter struct {
	key       []byte  // nil for any
	route     pattern // nil for any
	headers   []header
	anyHeader bool
	within    Any // must choose the record too
}

type header struct {
	name  string
	value []byte // nil for any
}

// New checks a filter, which may be nil.
func New(m *arusv1.Filter) (f Filter, err error) {
	switch size := proto.Size(m); {
	case size == 0:
		return f, nil
	case size > maxBytes:
		return f, errs.LimitExceeded.New("a filter has at most %d bytes, not %d", maxBytes, size)
	case len(m.Headers) > maxHeaders:
		return f, errs.LimitExceeded.New("a filter names at most %d headers, not %d", maxHeaders, len(m.Headers))
	case m.AnyHeader && len(m.Headers) == 0:
		return f, errs.InvalidRequest.New("the filter asks for any one of its headers, and names none")
	}
	if m.KeyForm != nil { // Of the two forms, at most one is not empty.
		f.key = append([]byte(m.GetKey()), m.GetKeyBase64()...)
	}
	for _, h := range m.Headers {
		match := header{name: h.GetName()}
		if h.GetValueForm() != nil {
			match.value = append([]byte(h.GetValue()), h.GetValueBase64()...)
		}
		f.headers = append(f.headers, match)
	}
	f.anyHeader = m.AnyHeader && len(m.Headers) > 1
	if m.Route != nil {
		f.route, err = parsePattern(m.GetRoute())
	}
	return f, err
}

// Canonical checks a filter, and returns it with text wherever its bytes are UTF-8 and with
// its headers in order, so that two which differ only in form are equal. One that chooses all is nil.
func Canonical(m *arusv1.Filter) (*arusv1.Filter, error) {
	f, err := New(m)
	if err != nil || f.choosesAll() {
		return nil, err
	}
	out := &arusv1.Filter{Route: m.Route, AnyHeader: f.anyHeader}
	if !utf8.Valid(f.key) {
		out.KeyForm = &arusv1.Filter_KeyBase64{KeyBase64: f.key}
	} else if f.key != nil {
		out.KeyForm = &arusv1.Filter_Key{Key: string(f.key)}
	}
	slices.SortStableFunc(f.headers, func(a, b header) int {
		return slices.CompareFunc(a.rank(), b.rank(), bytes.Compare)
	})
	for _, h := range f.headers {
		match := &arusv1.HeaderMatch{Name: h.name}
		if !utf8.Valid(h.value) {
			match.ValueForm = &arusv1.HeaderMatch_ValueBase64{ValueBase64: h.value}
		} else if h.value != nil {
			match.ValueForm = &arusv1.HeaderMatch_Value{Value: string(h.value)}
		}
		out.Headers = append(out.Headers, match)
	}
	return out, nil
}

// rank orders headers by name and value, with any value before the empty one.
func (h header) rank() [][]byte {
	if h.value == nil {
		return [][]byte{[]byte(h.name)}
	}
	return [][]byte{[]byte(h.name), h.value}
}

func (f Filter) choosesAll() bool { return f.key == nil && f.route == nil && len(f.headers) == 0 }

func (f Filter) chooses(record batch.Encoded, key, route []byte) bool {
	if f.key != nil && (key == nil || !bytes.Equal(key, f.key)) || f.route != nil && !f.route.matches(route) || !f.within.Chooses(record) {
		return false
	}
	for _, h := range f.headers {
		if h.in(record) == f.anyHeader {
			return f.anyHeader
		}
	}
	return !f.anyHeader
}

func (h header) in(record batch.Encoded) bool {
	for name, value := range record.Headers {
		if string(name) == h.name && (h.value == nil || bytes.Equal(value, h.value)) {
			return true
		}
	}
	return false
}

// Any chooses the records that one of its filters does. Nil chooses all, with no look at them.
type Any []Filter

// NewAny checks filters. It gives nil if there are none, or if one chooses all.
func NewAny(messages []*arusv1.Filter) (Any, error) {
	var filters Any
	for _, m := range messages {
		f, err := New(m)
		if err != nil {
			return nil, err
		}
		filters = append(filters, f)
	}
	if slices.ContainsFunc(filters, Filter.choosesAll) {
		return nil, nil
	}
	return filters, nil
}

// Within returns filters that choose only what limit does too.
func (a Any) Within(limit Any) Any {
	if a == nil {
		return limit
	}
	a = slices.Clone(a)
	for i := range a {
		a[i].within = a[i].within.Within(limit)
	}
	return a
}

// Chooses reports whether a record passes.
func (a Any) Chooses(record batch.Encoded) bool {
	if a == nil {
		return true
	}
	key, route := record.KeyAndRoute()
	for i := range a {
		if a[i].chooses(record, key, route) {
			return true
		}
	}
	return false
}
