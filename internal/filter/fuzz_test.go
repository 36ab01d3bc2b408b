package filter

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
)

// byTheManual decides on a decoded record. FuzzPattern covers the route.
func byTheManual(t *testing.T, m *arusv1.Filter, r *arusv1.Record) bool {
	met := 0
	for _, want := range m.GetHeaders() {
		if slices.ContainsFunc(r.GetHeaders(), func(h *arusv1.Header) bool {
			return h.GetName() == want.GetName() && (want.GetValueForm() == nil || string(h.GetValue()) == want.GetValue()+string(want.GetValueBase64()))
		}) {
			met++
		}
	}
	return (m.GetKeyForm() == nil || r.Key != nil && string(r.GetKey()) == m.GetKey()+string(m.GetKeyBase64())) &&
		(m.Route == nil || matches(t, m.GetRoute(), r.GetRoute())) &&
		(met == len(m.GetHeaders()) || m.GetAnyHeader() && met > 0)
}

// FuzzFilter checks that a filter and its canonical form choose, from a record's
// bytes, as the manual does from what a stock stub decodes.
func FuzzFilter(f *testing.F) {
	record, _ := proto.Marshal(&arusv1.Record{Key: []byte{}, Route: "a.b", Headers: []*arusv1.Header{{Name: "h"}, {Name: "h", Value: []byte{0xff}}}})
	for _, m := range []*arusv1.Filter{
		{KeyForm: &arusv1.Filter_KeyBase64{KeyBase64: []byte{}}, Route: new("a.#")},
		{AnyHeader: true, Headers: []*arusv1.HeaderMatch{{Name: "i"}, {Name: "h", ValueForm: &arusv1.HeaderMatch_ValueBase64{ValueBase64: []byte{0xff}}}}},
		{Headers: []*arusv1.HeaderMatch{{Name: "h", ValueForm: &arusv1.HeaderMatch_Value{}}, {Name: "h"}}},
	} {
		seed, _ := proto.Marshal(m)
		f.Add(seed, record)
	}
	f.Fuzz(func(t *testing.T, filter, record []byte) {
		var b batch.Builder
		b.AddEncoded(record)
		m, r := new(arusv1.Filter), new(arusv1.Record)
		if _, err := batch.Check(b.Frame(batch.Header{}), 1<<16); err != nil || proto.Unmarshal(filter, m) != nil || proto.Unmarshal(record, r) != nil {
			return
		}
		canonical, err := Canonical(m)
		if err != nil {
			return
		}
		for _, form := range []*arusv1.Filter{m, canonical} {
			filters, err := NewAny([]*arusv1.Filter{form})
			if want := byTheManual(t, m, r); err != nil || filters.Matches(record) != want {
				t.Fatalf("%v on %v: want %v; the error is %v", form, r, want, err)
			}
		}
		slices.Reverse(m.Headers)
		if other, _ := Canonical(m); !proto.Equal(other, canonical) {
			t.Fatalf("the order of the headers makes %v of %v", other, canonical)
		}
	})
}
