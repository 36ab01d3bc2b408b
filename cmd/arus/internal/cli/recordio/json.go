// Package recordio turns a command's input into records, and records into its output. The JSON form is the same both
// ways, so output can be input again. Of this module it calls only input and the Go client.
package recordio

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/internal/input"
)

// TimeLayout is RFC 3339 to the millisecond, which is what a broker keeps.
const TimeLayout = "2006-01-02T15:04:05.000Z07:00"

// An Object is a record as JSON.
type Object struct {
	Topic        string         `json:"topic"`
	Partition    int32          `json:"partition"`
	Offset       int64          `json:"offset"`
	Time         instant        `json:"time"`
	ProducerTime instant        `json:"producer_time"`
	Key          any            `json:"key,omitempty"`
	KeyBase64    []byte         `json:"key_base64,omitempty"`
	Value        any            `json:"value,omitempty"`
	ValueBase64  []byte         `json:"value_base64,omitempty"`
	Route        string         `json:"route"`
	Headers      []headerObject `json:"headers"`
}

type headerObject struct {
	Name        string `json:"name"`
	Value       any    `json:"value,omitempty"`
	ValueBase64 []byte `json:"value_base64,omitempty"`
}

// jsonNull is written as null, where omitempty would leave out a plain nil.
var jsonNull any = (*string)(nil)

// An inputObject is a line of input: an Object or a DeadLetter.
type inputObject struct {
	DeadLetter
	Headers []inputHeader `json:"headers"`
}

// An inputHeader is a headerObject that tells a null value from one that is left out, which is empty.
type inputHeader struct {
	Name        string     `json:"name"`
	Value       inputValue `json:"value"`
	ValueBase64 []byte     `json:"value_base64"`
}

type inputValue struct {
	given bool
	text  any
}

func (v *inputValue) UnmarshalJSON(b []byte) error {
	v.given = true
	return json.Unmarshal(b, &v.text)
}

// A DeadLetter is a dead letter as JSON: its record, and what its headers say.
type DeadLetter struct {
	Object
	SourceTopic     string `json:"source_topic"`
	SourcePartition int32  `json:"source_partition"`
	SourceOffset    int64  `json:"source_offset"`
	Attempts        int32  `json:"attempts"`
	Error           string `json:"error"`
}

// ObjectOf returns r's JSON form, which shares its bytes.
func ObjectOf(r *arus.Record) Object {
	o := Object{
		Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Route: r.Route,
		Time: instant(r.Time), ProducerTime: instant(r.ProducerTime),
		Headers: make([]headerObject, len(r.Headers)),
	}
	o.Key, o.KeyBase64 = split(r.Key)
	o.Value, o.ValueBase64 = split(r.Value)
	for i, h := range r.Headers {
		o.Headers[i] = headerObject{Name: h.Name, Value: ""}
		if len(h.Value) > 0 {
			o.Headers[i].Value, o.Headers[i].ValueBase64 = split(h.Value)
		} else if h.Null {
			o.Headers[i].Value = jsonNull
		}
	}
	return o
}

// A Reply is a reply as JSON. It is not stored, so it has no topic, offset or time.
type Reply struct {
	Value       any            `json:"value,omitempty"`
	ValueBase64 []byte         `json:"value_base64,omitempty"`
	Headers     []headerObject `json:"headers"`
}

// ReplyOf returns the JSON form of a reply, which shares its bytes.
func ReplyOf(r *arus.Record) Reply {
	o := ObjectOf(r)
	return Reply{Value: o.Value, ValueBase64: o.ValueBase64, Headers: o.Headers}
}

// split returns bytes as text if they are UTF-8, and otherwise as binary. The other field of the pair is left out of
// the JSON, so that null always means absent.
func split(b []byte) (text any, binary []byte) {
	switch {
	case b == nil:
		return jsonNull, nil
	case utf8.Valid(b):
		return string(b), nil
	}
	return nil, b
}

// join is the inverse of split.
func join(field string, text any, binary []byte) ([]byte, error) {
	s, isString := text.(string)
	switch {
	case text == nil:
		return binary, nil
	case !isString:
		return nil, fmt.Errorf("%q must be a string or null; to store each line as it is, use --input lines", field)
	case binary != nil:
		return nil, fmt.Errorf(`give "%s" or "%[1]s_base64", not both`, field)
	}
	return []byte(s), nil
}

// NewEncoder returns an encoder that writes one object a line, with text left readable.
func NewEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder
}

// An objectParser parses lines of JSON. It reuses one decoder, since a new decoder for each line is about a quarter
// slower. It cannot be used after an error.
type objectParser struct {
	line    bytes.Reader
	decoder *json.Decoder
}

func newObjectParser() *objectParser {
	p := new(objectParser)
	p.decoder = json.NewDecoder(&p.line)
	p.decoder.DisallowUnknownFields()
	return p
}

// parse reads a line that consume or dlq list could have printed. It drops the fields that say where the record was
// stored.
func (p *objectParser) parse(line []byte) (r arus.Record, err error) {
	var o inputObject
	if err := p.decode(line, &o); err != nil {
		return r, err
	}
	r.Route, r.ProducerTime = o.Route, time.Time(o.ProducerTime)
	if r.Key, err = join("key", o.Key, o.KeyBase64); err != nil {
		return r, err
	}
	if r.Value, err = join("value", o.Value, o.ValueBase64); err != nil {
		return r, err
	}
	for _, h := range o.Headers {
		value, err := join("value", h.Value.text, h.ValueBase64)
		if err != nil {
			return r, fmt.Errorf("header %.64q: %w", h.Name, err)
		}
		r.Headers = append(r.Headers, arus.Header{Name: h.Name, Value: value, Null: h.Value.given && value == nil})
	}
	return r, nil
}

func (p *objectParser) decode(line []byte, into any) error {
	switch {
	case !utf8.Valid(line): // The decoder would put U+FFFD in place of the bytes.
		return errors.New("it is not UTF-8; put other bytes in key_base64 or value_base64")
	case line[0] != '{':
		return fmt.Errorf(`it is not a JSON object, but begins %.12q; write one a line, such as {"key":"k","value":"v"}`, line)
	}
	p.line.Reset(line)
	end := p.decoder.InputOffset() + int64(len(line))
	err := p.decoder.Decode(into)
	if err != nil && hasBadHeaders(line) {
		return errors.New(`"headers" must be a list of objects that have a "name" and a "value" or "value_base64", such as [{"name":"source","value":"shop"}]`)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := strings.TrimPrefix(strings.TrimPrefix(mismatch.Field, "DeadLetter."), "Object.")
		return fmt.Errorf("%q cannot be a JSON %.32s", field, mismatch.Value)
	}
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the JSON object does not end on this line; write one a line")
	case err != nil && strings.HasPrefix(err.Error(), "json: unknown field"):
		return fmt.Errorf("it is not a record in JSON: %.200s; to store each line as it is, use --input lines", strings.TrimPrefix(err.Error(), "json: "))
	case err != nil:
		return fmt.Errorf("it is not a record in JSON: %.200s", strings.TrimPrefix(err.Error(), "json: "))
	case p.decoder.InputOffset() < end:
		return errors.New("something follows the JSON object; write one a line")
	}
	return checkSurrogates(line)
}

// hasBadHeaders reports whether a line is a JSON object whose headers have the wrong form. It is needed because the
// decoder's error names an unknown field, but does not say that the field is in a header.
func hasBadHeaders(line []byte) bool {
	var record struct{ Headers json.RawMessage }
	err := json.Unmarshal(line, &record)
	if err != nil || record.Headers == nil {
		return false
	}
	decoder := json.NewDecoder(bytes.NewReader(record.Headers))
	decoder.DisallowUnknownFields()
	return decoder.Decode(new([]inputHeader)) != nil
}

// checkSurrogates refuses valid JSON that escapes half of a UTF-16 pair, which the decoder would turn into U+FFFD.
// Python writes that for a byte that is not UTF-8, and JavaScript for an emoji that was cut in two.
func checkSurrogates(text []byte) error {
	const size = len(`\u0000`)
	for at := bytes.IndexByte(text, '\\'); at >= 0; at = bytes.IndexByte(text, '\\') {
		switch first := escapedUnit(text[at:]); {
		case !utf16.IsSurrogate(first):
			text = text[at+len(`\n`):]
		case utf16.DecodeRune(first, escapedUnit(text[at+size:])) != utf8.RuneError:
			text = text[at+2*size:]
		default:
			return fmt.Errorf("%s is half of a character; put bytes that are not text in key_base64 or value_base64", text[at:at+size])
		}
	}
	return nil
}

// escapedUnit returns the value of the \u escape that starts text, or 0.
func escapedUnit(text []byte) rune {
	digits, ok := bytes.CutPrefix(text, []byte(`\u`))
	if !ok {
		return 0
	}
	unit, _ := strconv.ParseUint(string(digits[:4]), 16, 16)
	return rune(unit)
}

// An instant is a time in RFC 3339, or null if it is zero. A producer's time may
// lie outside the years that RFC 3339 can write; it is then Unix milliseconds.
type instant time.Time

func (i instant) MarshalJSON() ([]byte, error) {
	switch t := time.Time(i).UTC(); {
	case t.IsZero():
		return []byte("null"), nil
	case t.Year() < 0 || t.Year() > 9999:
		return strconv.AppendInt(nil, t.UnixMilli(), 10), nil
	default:
		return t.AppendFormat(make([]byte, 0, len(TimeLayout)), `"`+TimeLayout+`"`), nil
	}
}

func (i *instant) UnmarshalJSON(b []byte) error {
	if (*time.Time)(i).UnmarshalJSON(b) == nil {
		return nil
	}
	var text string
	if json.Unmarshal(b, &text) == nil {
		t, err := input.Time(text)
		if err != nil {
			return fmt.Errorf("%.64s is not a time: %w", b, err)
		}
		*i = instant(t)
		return nil
	}
	ms, err := strconv.ParseInt(string(b), 10, 64)
	if err != nil {
		return fmt.Errorf("%.64s is not a time; use RFC 3339 or Unix milliseconds", b)
	}
	*i = instant(time.UnixMilli(ms))
	return nil
}
