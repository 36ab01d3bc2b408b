package recordio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"pgregory.net/rapid"

	arus "github.com/arusmq/arus/clients/go"
)

// readAll returns each record as key=value, and then the error and its line.
func readAll(in io.Reader, options Options) string {
	options.MaxRecordBytes = 1024
	var got strings.Builder
	for r := NewReader(in, options); ; {
		record, err := r.Next()
		switch {
		case errors.Is(err, io.EOF):
			return got.String()
		case err != nil:
			return fmt.Sprintf("%s%d: %v", &got, r.Line(), err)
		}
		fmt.Fprintf(&got, "%s=%s ", show(record.Key), show(record.Value))
	}
}

func show(b []byte) string {
	if b == nil {
		return "nil"
	}
	return fmt.Sprintf("%q", b)
}

func TestReader(t *testing.T) {
	lines, jsonl, raw := Options{Format: Lines}, Options{Format: JSONL}, Options{Format: Raw}
	keyed := Options{Format: Lines, KeySeparator: []byte("::")}
	for _, c := range []struct {
		options     Options
		input, want string // A want that ends in … is a prefix.
	}{
		{lines, "", ""},
		{lines, "\ufeff", ""},
		{lines, "\n", `nil="" `},
		{lines, "\ufeffa\r\n\r\n\ufeffb\r\r\n\xff\r", `nil="a" nil="" nil="\ufeffb\r" nil="\xff\r" `},
		{lines, "\xff\xfea\x00\n\x00", `nil="a" `},
		{lines, "\xff\xfe\x00\x00a\x00\x00\x00", "1: the input begins as UTF-16 text does, but is not…"},
		{lines, "\xff", `nil="\xff" `},
		{lines, "a\n" + strings.Repeat("x", 1<<20), `nil="a" 2: the record is over the topic's limit of 1024 bytes…`},
		{lines, "a\rb\r", "1: it has a CR but no LF…"},
		{lines, strings.Repeat("x\r", 1<<20), "1: it has a CR but no LF…"},
		{keyed, "k::v::w\n::\n\n \r\nkeyless", `"k"="v::w" ""="" 5: it has no "::" to end its key`},
		{keyed, "\ufeffa::1\r\n\ufeffb\r::\u00a02\r\n\r\n\x1a", `"a"="1" "b"="\u00a02" `},
		{keyed, "k\u00a0::v", `1: the key "k\u00a0": it has a no-break space…`},
		{keyed, `"a"::v` + "\n" + `"a::b"::v`, `"\"a\""="v" 2: the key "\"a" ends inside quotes…`},
		{Options{Format: Lines, KeySeparator: []byte("\t")}, "k\t\n\t\n\tv\n\t\t\r\n", `"k"="" ""="v" `},
		{raw, "", `nil="" `},
		{raw, "\ufeffa\r\n", `nil="\ufeffa\r\n" `},
		{raw, strings.Repeat("x", 1025), "0: the record is over…"},
		{jsonl, "\ufeff{}\r\n \r\n" + `{"key":"","value_base64":"","offset":7}`, `nil=nil ""="" `},
		{Options{Format: JSONL, Key: []byte("k")}, "{}\n" + `{"key":"own"}`, `"k"=nil "own"=nil `},
		{jsonl, "\xfe\xff\x00{", "1: the JSON object does not end…"},
		{jsonl, "\ufeff{}\n\ufeff{}\u200b\n", "nil=nil nil=nil "},
		{jsonl, `{"producer_time":"2026-03-04 09:30"}`, "nil=nil "},
		{jsonl, "\nnull", "2: it is not a JSON object…"},
		{jsonl, "{\n}", "1: the JSON object does not end…"},
		{jsonl, "{} \n{}{}", "nil=nil 2: something follows…"},
		{jsonl, "{\"value\":\"\xe9\"}", "1: it is not UTF-8…"},
		{jsonl, `{"key":"\\ud800","value":"\uD83D\ude00\ufffd"}`, `"\\ud800"="😀�" `},
		{jsonl, `{"value":"\ud83d\ud83d\ude00"}`, `1: \ud83d is half of a character…`},
		{jsonl, `{"value":{"a":1}}`, `1: "value" must be a string or null…`},
		{jsonl, `{"key":"a","key_base64":"YQ=="}`, `1: give "key" or "key_base64", not both`},
		{jsonl, `{"route":1}`, `1: "route" cannot be a JSON number`},
		{jsonl, `{"attempts":"1"}`, `1: "attempts" cannot be a JSON string`},
		{jsonl, `{"headers":[{"name":"h","value":1}]}`, `1: header "h": "value" must be a string or null…`},
		{jsonl, `{"key_base64":"!"}`, "1: it is not a record in JSON: illegal base64…"},
		{jsonl, `{"headers":{"a":"b"}}`, `1: "headers" must be a list of objects…`},
		{jsonl, `{"headers":[{"key":"a"}]}`, `1: "headers" must be a list of objects that have a "name"…`},
		{jsonl, `{"headers":[],"id":1}`, `1: it is not a record in JSON: unknown field "id"; to store each line as it is, use --input lines`},
		{jsonl, `{"producer_time":"today"}`, `1: it is not a record in JSON: "today" is not a time…`},
	} {
		got := readAll(iotest.OneByteReader(strings.NewReader(c.input)), c.options)
		if prefix, open := strings.CutSuffix(c.want, "…"); got != c.want && (!open || !strings.HasPrefix(got, prefix)) {
			t.Errorf("%s %.40q:\n got %s\nwant %s", c.options.Format, c.input, got, c.want)
		}
	}
}

func TestALineCutShortByAnErrorIsNoRecord(t *testing.T) {
	in := io.MultiReader(strings.NewReader("whole\nhal"), iotest.ErrReader(errors.New("disk fault")))
	if got := readAll(in, Options{Format: Lines}); got != `nil="whole" 2: disk fault` {
		t.Error(got)
	}
}

func TestTheLargestRecordFitsInEveryFormat(t *testing.T) {
	const limit = 1 << 20
	value := make([]byte, limit)
	for format, input := range map[string]string{
		Lines: "\ufeff" + string(value) + "\r\n",
		JSONL: `{"value":"` + strings.Repeat(`\u0000`, limit) + `"}`,
		Raw:   string(value),
	} {
		record, err := NewReader(strings.NewReader(input), Options{Format: format, MaxRecordBytes: limit}).Next()
		if !bytes.Equal(record.Value, value) {
			t.Errorf("%s: got %d bytes, %v", format, len(record.Value), err)
		}
	}
}

func TestOnlyAnExplicitNullMakesAHeaderNull(t *testing.T) {
	const line = `{"headers":[{"name":"a"},{"name":"b","value":null},{"name":"c","value":null,"value_base64":"/w=="}]}`
	got, err := NewReader(strings.NewReader(line), Options{Format: JSONL, MaxRecordBytes: 1024}).Next()
	want := []arus.Header{{Name: "a"}, {Name: "b", Null: true}, {Name: "c", Value: []byte{0xff}}}
	if err != nil || !reflect.DeepEqual(got.Headers, want) {
		t.Errorf("got %#v, %v; want %#v", got.Headers, err, want)
	}
}

func TestJSONLosesNothing(t *testing.T) {
	present := rapid.OneOf(rapid.SliceOf(rapid.Byte()), rapid.Map(rapid.String(), func(s string) []byte { return []byte(s) }))
	optional := rapid.OneOf(rapid.Just([]byte(nil)), present)
	rapid.Check(t, func(t *rapid.T) {
		want := arus.Record{Key: optional.Draw(t, "key"), Value: optional.Draw(t, "value"), Route: rapid.String().Draw(t, "route")}
		if rapid.Bool().Draw(t, "timed") {
			want.ProducerTime = time.UnixMilli(rapid.Int64Range(math.MinInt64, math.MaxInt64).Draw(t, "time")).UTC()
		}
		for range rapid.IntRange(0, 3).Draw(t, "headers") {
			value := optional.Draw(t, "header")
			want.Headers = append(want.Headers, arus.Header{Name: rapid.String().Draw(t, "name"), Value: value, Null: value == nil})
		}
		var line bytes.Buffer
		if err := NewEncoder(&line).Encode(ObjectOf(&want)); err != nil {
			t.Fatal(err)
		}
		got, err := NewReader(&line, Options{Format: JSONL, MaxRecordBytes: 1 << 20}).Next()
		if got.ProducerTime = got.ProducerTime.UTC(); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %#v, %v; want %#v", got, err, want)
		}
	})
}

func TestAShortFirstLineDoesNotWaitForMore(t *testing.T) {
	rest := strings.NewReader("later")
	record, err := NewReader(io.MultiReader(strings.NewReader("a\n"), rest), Options{Format: Lines, MaxRecordBytes: 10}).Next()
	if string(record.Value) != "a" || err != nil || rest.Len() != len("later") {
		t.Errorf("got %q, %v, with %d bytes unread", record.Value, err, rest.Len())
	}
}
