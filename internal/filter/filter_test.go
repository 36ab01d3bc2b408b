package filter

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
)

func matches(t rapid.TB, text, route string) bool {
	p, err := parsePattern(text)
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return p.matches([]byte(route))
}

func TestPatternsMatchAsInAMQP(t *testing.T) {
	for _, c := range []struct {
		pattern string
		yes, no []string
	}{
		{"*.stock.#", []string{"usd.stock", "eur.stock.db"}, []string{"stock.nasdaq", "stock", "a.b.stock"}},
		{"a.b.c", []string{"a.b.c"}, []string{"a.b", "a.b.c.d", "a.b.C", "a.b.cc", ""}},
		{"", []string{""}, []string{"a", "."}},
		{"*", []string{"a", "*", "#"}, []string{"", ".", "a.b"}},
		{"#", []string{"", "a", ".", "a.b.c"}, nil},
		{"*.*", []string{"a.b", ".", "a.", ".b"}, []string{"", "a", "a.b.c", ".."}},
		{"a..c", []string{"a..c"}, []string{"a.c", "a.b.c"}},
		{"a.*.c", []string{"a.b.c", "a..c"}, []string{"a.c", "a.b.b.c"}},
		{"a.", []string{"a."}, []string{"a", "a.b"}},
		{"a.#", []string{"a", "a.", "a.b.c"}, []string{"", "ab", "b.a"}},
		{"#.c", []string{"c", ".c", "c.c", "a.b.c"}, []string{"", "c.", "c.d"}},
		{"#.", []string{".", "a."}, []string{"", "a"}},
		{"a.#.c", []string{"a.c", "a..c", "a.c.c", "a.b.c.b.c"}, []string{"a", "a.c.b", "c"}},
		{"#.b.#", []string{"b", "a.b", "b.c", "a.b.c"}, []string{"", "a.c"}},
		{"#.#.#", []string{"", "a", "a.b.c.d"}, nil},
		{"#.*.#", []string{"a", ".", "a.b"}, []string{""}},
		{"#.a.b.#.a.c", []string{"a.a.b.a.b.a.c", "a.b.a.c"}, []string{"a.b.c", "a.c.a.b"}},
		{"städte.*", []string{"städte.köln"}, []string{"stadte.köln"}},
	} {
		for _, route := range slices.Concat(c.yes, c.no) {
			if got, want := matches(t, c.pattern, route), slices.Contains(c.yes, route); got != want {
				t.Errorf("%q against the route %q: got %v", c.pattern, route, got)
			}
		}
	}
}

// byDefinition is AMQP's rule word for word, and takes exponential time.
func byDefinition(pattern, route []string) bool {
	switch {
	case len(pattern) == 0:
		return len(route) == 0
	case pattern[0] == "#":
		return byDefinition(pattern[1:], route) || len(route) > 0 && byDefinition(pattern, route[1:])
	}
	return len(route) > 0 && (pattern[0] == "*" || pattern[0] == route[0]) && byDefinition(pattern[1:], route[1:])
}

func split(text string) []string {
	if text == "" {
		return nil
	}
	return strings.Split(text, ".")
}

func TestPatternsAgreeWithTheDefinition(t *testing.T) {
	dotted := func(words ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(words), 0, 7), func(w []string) string { return strings.Join(w, ".") })
	}
	rapid.Check(t, func(t *rapid.T) {
		pattern := dotted("#", "*", "a", "b", "").Draw(t, "pattern")
		for _, route := range rapid.SliceOfN(dotted("a", "b", "", "ab", "#"), 100, 100).Draw(t, "routes") {
			if got := matches(t, pattern, route); got != byDefinition(split(pattern), split(route)) {
				t.Fatalf("%q against the route %q: got %v", pattern, route, got)
			}
		}
	})
}

// The longest pattern and route that there can be. A matcher that tried each way to
// share the words among the "#" would need over 10^30 steps, and so never end.
var (
	manyHashes = strings.Repeat("#.a.", 63) + "b"
	longTail   = "#." + strings.Repeat("a.", 63) + "b"
	manyWords  = strings.Repeat("a.", 127) + "a"
)

func TestTheWorstPatternsEnd(t *testing.T) {
	for _, pattern := range []string{manyHashes, longTail, strings.Repeat("#.", 127) + "b"} {
		if matches(t, pattern, manyWords) || !matches(t, pattern, manyWords[:254]+"b") {
			t.Errorf("%q: wrong result", pattern)
		}
	}
}

func BenchmarkPattern(b *testing.B) {
	for name, c := range map[string][2]string{
		"usual": {"orders.*.paid", "orders.eu.paid"}, "hashes": {manyHashes, manyWords}, "worst": {longTail, manyWords},
	} {
		p, _ := parsePattern(c[0])
		b.Run(name, func(b *testing.B) {
			for route := []byte(c[1]); b.Loop(); {
				p.matches(route)
			}
		})
	}
}

func FuzzPattern(f *testing.F) {
	f.Add("a.#.*", "a..b")
	f.Add("a*", "")
	f.Fuzz(func(t *testing.T, text, route string) {
		p, err := parsePattern(text)
		if err != nil && !errors.Is(err, errs.InvalidRequest) {
			t.Fatal(err)
		}
		if cheap := strings.Count(text, "#") < 4 && len(route) < 64; err == nil && cheap && p.matches([]byte(route)) != byDefinition(split(text), split(route)) {
			t.Fatal("the match differs from the definition")
		}
	})
}

func parse(t *testing.T, text string) *arusv1.Filter {
	m := new(arusv1.Filter)
	if err := protojson.Unmarshal([]byte(text), m); err != nil {
		t.Fatal(err)
	}
	return m
}

func TestBadFiltersAreRefusedWithTheCause(t *testing.T) {
	for want, m := range map[string]*arusv1.Filter{
		`has the word "eu*"`:    {Route: new("orders.eu*")},
		`has the word "##"`:     {Route: new("##")},
		"has 256 bytes":         {Route: new(strings.Repeat("a", 256))},
		"not UTF-8":             {Route: new("\xff")},
		"at most 4096 bytes":    {KeyForm: &arusv1.Filter_Key{Key: strings.Repeat("k", 4096)}},
		"at most 32 headers":    {Headers: slices.Repeat([]*arusv1.HeaderMatch{{Name: "h"}}, 33)},
		"headers, and names no": {AnyHeader: true},
	} {
		if _, err := NewAny([]*arusv1.Filter{nil, m}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestFiltersChoose(t *testing.T) {
	header := func(name, value string) batch.RecordHeader {
		return batch.RecordHeader{Name: name, Value: []byte(value)}
	}
	plain, _ := batch.New(batch.Header{},
		batch.Record{},
		batch.Record{Key: []byte{}, Headers: []batch.RecordHeader{header("a", "")}},
		batch.Record{Key: []byte("k"), Route: "x.y", Headers: []batch.RecordHeader{header("a", "1"), header("a", "2"), header("b", "1")}},
		batch.Record{Key: []byte{0xff}, Route: "x", Headers: []batch.RecordHeader{header("b", "1")}},
		batch.Record{Route: "null", Headers: []batch.RecordHeader{{Name: "n", Value: nil}}},
	).Plain()
	for filters, want := range map[string]string{
		`{}`:                                        "01234",
		`{"key":""}`:                                "1",
		`{"key":"k"}`:                               "2",
		`{"keyBase64":"/w=="}`:                      "3",
		`{"route":""}`:                              "01",
		`{"route":"x.#"}`:                           "23",
		`{"route":"x.#","key":"k"}`:                 "2",
		`{"route":"x"} {"key":"k"}`:                 "23",
		`{"route":"x"} {}`:                          "01234",
		`{"headers":[{"name":"n"}]}`:                "4",
		`{"headers":[{"name":"n","value":""}]}`:     "4",
		`{"headers":[{"name":"n","value":"null"}]}`: "",
		`{"headers":[{"name":"a"}]}`:                "12",
		`{"headers":[{"name":"A"}]}`:                "",
		`{"headers":[{"name":"a","value":""}]}`:     "1",
		`{"headers":[{"name":"a","value":"2"},{"name":"b"}]}`:                 "2",
		`{"headers":[{"name":"a","value":""},{"name":"b"}],"anyHeader":true}`: "123",
		`{"headers":[{"name":"c"}],"anyHeader":true}`:                         "",
	} {
		var messages []*arusv1.Filter
		for text := range strings.FieldsSeq(filters) {
			m, err := Canonical(parse(t, text))
			if messages = append(messages, m); err != nil {
				t.Fatal(err)
			}
		}
		chooser, _ := NewAny(messages)
		got := ""
		for i, record := range slices.Collect(batch.Records(plain)) {
			if chooser.Matches(record) {
				got += string(rune('0' + i))
			}
		}
		if got != want {
			t.Errorf("%s chose %q, want %q", filters, got, want)
		}
	}
}

func TestFiltersThatDifferInFormAloneBecomeEqual(t *testing.T) {
	a, _ := Canonical(parse(t, `{"keyBase64":"aw==","headers":[{"name":"b"},{"name":"a","valueBase64":"MQ=="}]}`))
	if want := parse(t, `{"key":"k","headers":[{"name":"a","value":"1"},{"name":"b"}]}`); !proto.Equal(a, want) {
		t.Errorf("got %v", a)
	}
}
