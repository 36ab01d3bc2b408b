package recordio

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	arus "github.com/arusmq/arus/clients/go"
	typed "github.com/arusmq/arus/internal/input"
)

// asUTF8 gives input that would pass for UTF-16 a first byte that does not. TestReader covers UTF-16.
func asUTF8(input string) string {
	if strings.HasPrefix(input, "\xff\xfe") || strings.HasPrefix(input, "\xfe\xff") {
		return " " + input
	}
	return input
}

// splitLines is the manual's rule for lines. It reports false for input that is refused whole.
func splitLines(input string) (lines []string, ok bool) {
	if strings.Contains(input, "\r") && !strings.Contains(input, "\n") {
		return nil, false
	}
	for line := range strings.Lines(strings.TrimPrefix(input, "\ufeff")) {
		if text, ended := strings.CutSuffix(line, "\n"); ended {
			line = strings.TrimSuffix(text, "\r")
		}
		lines = append(lines, line)
	}
	return lines, true
}

// FuzzLines checks that each line becomes its record, until one is refused by its number.
func FuzzLines(f *testing.F) {
	f.Add("\ufeffa\r\n\r\n\x00b\rc\nlast\r", "")
	f.Add("k::v::w\n::\nkeyless\nk::later", "::")
	f.Add("one\rtwo\r", "")
	f.Add("\xff\xfea\x00\n\x00", "")
	f.Fuzz(func(t *testing.T, input, separator string) {
		input = asUTF8(input)
		options := Options{Format: Lines, MaxRecordBytes: len(input)}
		if separator != "" {
			options.KeySeparator = []byte(separator)
		}
		r := NewReader(iotest.HalfReader(strings.NewReader(input)), options)
		lines, whole := splitLines(input)
		next := int64(1)
		for _, line := range lines {
			written, value, found := strings.Cut(line, separator)
			if separator != "" && strings.TrimSpace(line) == "" || !found && typed.Trim(line) == "" {
				next++
				continue
			}
			key, err := cleanKey([]byte(written))
			if whole = found && err == nil; !whole {
				break
			}
			got, err := r.Next()
			if err != nil || r.Line() != next || !bytes.Equal(got.Key, key) || string(got.Value) != value ||
				got.Value == nil || (got.Key == nil) != (separator == "") {
				t.Fatalf("line %d, %q: got %s=%s at line %d, %v", next, line, show(got.Key), show(got.Value), r.Line(), err)
			}
			next++
		}
		if _, err := r.Next(); err == nil || errors.Is(err, io.EOF) != whole || r.Line() != next {
			t.Fatalf("at line %d, got %v for line %d", next, err, r.Line())
		}
	})
}

func FuzzRaw(f *testing.F) {
	f.Add([]byte("\ufeff\r\n\x00"), uint8(6))
	f.Add([]byte("\xff\xfe\r"), uint8(2))
	f.Fuzz(func(t *testing.T, input []byte, limit uint8) {
		in := bytes.NewReader(input)
		r := NewReader(iotest.OneByteReader(in), Options{Format: Raw, MaxRecordBytes: int(limit)})
		got, err := r.Next()
		if len(input) > int(limit) {
			if read := len(input) - in.Len(); err == nil || read > int(limit)+1 {
				t.Fatalf("over the limit, got %v after %d bytes", err, read)
			}
			return
		}
		if _, end := r.Next(); err != nil || got.Value == nil || !bytes.Equal(got.Value, input) || !errors.Is(end, io.EOF) {
			t.Fatalf("got %s, %v and then %v", show(got.Value), err, end)
		}
	})
}

var replacementCharacter = regexp.MustCompile(`(?i)\x{fffd}|\\ufffd`)

// FuzzJSONL checks that a record is what the stock decoder finds on its line
// alone, has no character that the line lacks, and can be printed and read again.
func FuzzJSONL(f *testing.F) {
	f.Add("\ufeff" + `{"key":"k","value_base64":"/w==","route":"a.b","producer_time":-1}` + "\r\n \n" + `{"value":"\ud83d\ude00"}`)
	f.Add(`{"headers":[{"name":"h","value":"1"},{}],"producer_time":"2026-01-02T03:04:05+01:00"}` + "\n{}{}\n{}")
	f.Add(`{"value":"caf\udce9"}`)
	f.Add(`{"route":"\ud83d"}`)
	f.Fuzz(func(t *testing.T, input string) {
		input = asUTF8(input)
		lines, _ := splitLines(input)
		r := NewReader(strings.NewReader(input), Options{Format: JSONL, MaxRecordBytes: 1 << 20})
		for i, line := range lines {
			if line = typed.Trim(line); line == "" {
				continue
			}
			got, err := r.Next()
			if errors.Is(err, io.EOF) || r.Line() != int64(i+1) {
				t.Fatalf("at line %d, got %v for line %d", i+1, err, r.Line())
			} else if err != nil {
				return
			}
			wantStockFields(t, line, got)
			printed := printed(t, got)
			if strings.ContainsRune(printed, utf8.RuneError) && !replacementCharacter.MatchString(line) && !strings.Contains(strings.ToLower(line), "base64") {
				t.Fatalf("%s was changed to %s", line, printed)
			}
			wantReadBack(t, printed)
		}
		if got, err := r.Next(); err == nil {
			t.Fatalf("got %v after the last line", got)
		}
	})
}

func wantStockFields(t *testing.T, line string, got arus.Record) {
	var want struct {
		Key, Value  *string
		KeyBase64   []byte `json:"key_base64"`
		ValueBase64 []byte `json:"value_base64"`
		Route       string
		Headers     []struct{}
	}
	either := func(text *string, binary []byte) []byte {
		if text != nil {
			return []byte(*text)
		}
		return binary
	}
	err := json.Unmarshal([]byte(line), &want)
	if err != nil || !reflect.DeepEqual(got.Key, either(want.Key, want.KeyBase64)) || !reflect.DeepEqual(got.Value, either(want.Value, want.ValueBase64)) ||
		got.Route != want.Route || len(got.Headers) != len(want.Headers) {
		t.Fatalf("%s: got %+v; the stock decoder has %+v, %v", line, got, want, err)
	}
}

func printed(t *testing.T, r arus.Record) string {
	var line strings.Builder
	if err := NewEncoder(&line).Encode(ObjectOf(&r)); err != nil {
		t.Fatal(err)
	}
	return line.String()
}

func wantReadBack(t *testing.T, line string) {
	again, err := NewReader(strings.NewReader(line), Options{Format: JSONL, MaxRecordBytes: 1 << 20}).Next()
	if got := printed(t, again); err != nil || got != line {
		t.Fatalf("%s was read back as %s, %v", line, got, err)
	}
}
