package arus

import (
	"slices"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// A Filter chooses records on the broker. A record must meet each condition
// that is set, so the zero value chooses all.
type Filter struct {
	// Key is the key that the record must have. Nil matches any record, and an empty slice matches only the empty key.
	Key []byte
	// Route is a pattern that the record's route must match, as in an AMQP topic exchange:
	// "*" stands for one word and "#" for any number. Empty is any route.
	Route string
	// Headers are those that the record must have: at most 32.
	Headers []HeaderMatch
	// AnyHeader makes one of Headers enough.
	AnyHeader bool
}

// A HeaderMatch matches a record that has a header with this name and value. The record can also have other headers of
// that name.
type HeaderMatch struct {
	Name  string
	Value []byte // nil is any value
}

// Proto returns a copy of the filter as a protobuf message, for use in the bindings that [Admin] takes.
func (f Filter) Proto() *arusv1.Filter {
	m := &arusv1.Filter{AnyHeader: f.AnyHeader}
	if f.Key != nil {
		m.KeyForm = &arusv1.Filter_KeyBase64{KeyBase64: slices.Clone(f.Key)}
	}
	if f.Route != "" {
		m.Route = &f.Route
	}
	for _, h := range f.Headers {
		match := &arusv1.HeaderMatch{Name: h.Name}
		if h.Value != nil {
			match.ValueForm = &arusv1.HeaderMatch_ValueBase64{ValueBase64: slices.Clone(h.Value)}
		}
		m.Headers = append(m.Headers, match)
	}
	return m
}
