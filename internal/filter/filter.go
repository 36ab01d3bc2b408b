// Package filter matches records by key, route and headers, without copying them out of their batch. It reads records
// through batch, and of this module otherwise calls only errs and gen.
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

// A Filter is an arus.v1.Filter that has been checked. The zero value matches every record.
type Filter struct {
	key       []byte  // nil for any
	route     pattern // nil for any
	headers   []header
	anyHeader bool
	within    Any // the record must match this too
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
	if m.KeyForm != nil { // The key is given as text or as bytes, so at most one of the two is not empty.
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

// Canonical checks a filter and normalises it, so that two filters which differ only in form are equal. Bytes that are
// valid UTF-8 become text, and headers are sorted. A filter that matches everything becomes nil.
func Canonical(m *arusv1.Filter) (*arusv1.Filter, error) {
	f, err := New(m)
	if err != nil || f.matchesAll() {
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

// rank returns a sort key of the name and the value. A header that matches any value sorts before one whose value is
// empty.
func (h header) rank() [][]byte {
	if h.value == nil {
		return [][]byte{[]byte(h.name)}
	}
	return [][]byte{[]byte(h.name), h.value}
}

func (f Filter) matchesAll() bool { return f.key == nil && f.route == nil && len(f.headers) == 0 }

func (f Filter) matches(record batch.Encoded, key, route []byte) bool {
	if f.key != nil && (key == nil || !bytes.Equal(key, f.key)) || f.route != nil && !f.route.matches(route) || !f.within.Matches(record) {
		return false
	}
	for _, h := range f.headers {
		if h.in(record) == f.anyHeader {
			return f.anyHeader
		}
	}
	return !f.anyHeader
}

// in reports whether a record has the header. A null value equals an empty one, which is how release 1's brokers and
// libraries read it.
func (h header) in(record batch.Encoded) bool {
	for name, value := range record.Headers {
		if string(name) == h.name && (h.value == nil || bytes.Equal(value, h.value)) {
			return true
		}
	}
	return false
}

// Any matches a record if one of its filters does. A nil Any matches every record without parsing it.
type Any []Filter

// NewAny checks filters. It returns nil if there are none, or if one of them matches everything.
func NewAny(messages []*arusv1.Filter) (Any, error) {
	var filters Any
	for _, m := range messages {
		f, err := New(m)
		if err != nil {
			return nil, err
		}
		filters = append(filters, f)
	}
	if slices.ContainsFunc(filters, Filter.matchesAll) {
		return nil, nil
	}
	return filters, nil
}

// Within returns the filters that match a record only if both a and limit do.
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

// Matches reports whether a record matches.
func (a Any) Matches(record batch.Encoded) bool {
	if a == nil {
		return true
	}
	key, route := record.KeyAndRoute()
	for i := range a {
		if a[i].matches(record, key, route) {
			return true
		}
	}
	return false
}
