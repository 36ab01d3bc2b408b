package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/arusmq/arus/internal/errs"
)

// explainJSON returns the error for a request that protojson could not decode into m. protojson gives only a line and a
// column, so the text is read again to name the field and what it takes.
func explainJSON(text []byte, m protoreflect.Message, decodeErr error) error {
	switch {
	case len(bytes.TrimSpace(text)) == 0:
		return errs.InvalidRequest.New("the request is empty; send a JSON object, even if it is only {}")
	case !utf8.Valid(text):
		return errs.InvalidRequest.New("the request is not UTF-8; save it as UTF-8, and give other bytes as base64")
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err := checkObject(decoder, m, "")
	if errors.Is(err, errs.InvalidRequest) {
		return err
	}
	// Quoting the cause shows any invisible character in it.
	cause := strings.TrimLeftFunc(strings.TrimPrefix(decodeErr.Error(), "proto:"), unicode.IsSpace)
	return errs.InvalidRequest.New("the request is not one valid JSON object: %+.200q", cause)
}

// checkObject reads the next JSON value, and checks it against the fields of m's type. It returns the decoder's syntax
// errors unchanged. path is where the value is in the request, such as "records[2]", or empty for the whole request.
func checkObject(decoder *json.Decoder, m protoreflect.Message, path string) error {
	where, prefix := path, path+"."
	if path == "" {
		where, prefix = "the request", ""
	}
	fields := m.Descriptor().Fields()
	opening, err := decoder.Token()
	if err != nil || opening == nil {
		return err
	}
	if opening != json.Delim('{') {
		return errs.InvalidRequest.New("%s must be an object; its fields are %s", where, fieldNames(fields))
	}

	seen := map[protoreflect.FieldNumber]bool{}
	for decoder.More() {
		key, err := decoder.Token()
		if err != nil {
			return err
		}
		name, _ := key.(string)
		field := fields.ByJSONName(name)
		if field == nil {
			field = fields.ByTextName(name)
		}
		if field == nil {
			return errs.InvalidRequest.New("%s has the unknown field %+.64q; its fields are %s", where, name, fieldNames(fields))
		}
		if seen[field.Number()] {
			return errs.InvalidRequest.New("%s has the field %q twice", where, name)
		}
		seen[field.Number()] = true
		if err := checkField(decoder, m, field, prefix+name); err != nil {
			return err
		}
	}
	_, err = decoder.Token() // the closing brace
	return err
}

func checkField(decoder *json.Decoder, m protoreflect.Message, field protoreflect.FieldDescriptor, path string) error {
	hasObjects := field.Message() != nil && field.Message().FullName().Parent() == apiPackage
	switch {
	case hasObjects && field.IsList():
		return checkList(decoder, m.NewField(field).List().NewElement().Message(), path)
	case hasObjects:
		return checkObject(decoder, m.NewField(field).Message(), path)
	}
	var value json.RawMessage
	if err := decoder.Decode(&value); err != nil {
		return err
	}
	alone := fmt.Appendf(nil, `{"%s":%s}`, field.JSONName(), value)
	if protojson.Unmarshal(alone, m.New().Interface()) != nil {
		return errs.InvalidRequest.New("%s cannot be %.64s; use %s", path, strings.Join(strings.Fields(fmt.Sprintf("%.200s", value)), " "), describeField(field))
	}
	return nil
}

func checkList(decoder *json.Decoder, element protoreflect.Message, path string) error {
	opening, err := decoder.Token()
	if err != nil || opening == nil {
		return err
	}
	if opening != json.Delim('[') {
		return errs.InvalidRequest.New("%s must be a list of objects, whose fields are %s", path, fieldNames(element.Descriptor().Fields()))
	}
	for i := 0; decoder.More(); i++ {
		if i == maxElements {
			return errTooManyElements
		}
		if err := checkObject(decoder, element, fmt.Sprintf("%s[%d]", path, i)); err != nil {
			return err
		}
	}
	_, err = decoder.Token() // the closing bracket
	return err
}

func fieldNames(fields protoreflect.FieldDescriptors) string {
	if fields.Len() == 0 {
		return "none"
	}
	names := make([]string, fields.Len())
	for i := range names {
		names[i] = fields.Get(i).JSONName()
	}
	return strings.Join(names, ", ")
}

// describeField says what a field takes in JSON.
func describeField(field protoreflect.FieldDescriptor) string {
	if field.IsList() {
		return "a list, with each item " + describeValue(field)
	}
	return describeValue(field)
}

func describeValue(field protoreflect.FieldDescriptor) string {
	switch field.Kind() {
	case protoreflect.BoolKind:
		return "true or false"
	case protoreflect.StringKind:
		return "a string"
	case protoreflect.BytesKind:
		return "a string of base64"
	case protoreflect.EnumKind:
		values := field.Enum().Values()
		names := make([]string, values.Len())
		for i := range names {
			names[i] = string(values.Get(i).Name())
		}
		return "one of " + strings.Join(names, ", ")
	case protoreflect.MessageKind:
		return describeWellKnown(field.Message().FullName())
	default:
		return "a number that fits the type " + field.Kind().String()
	}
}

func describeWellKnown(name protoreflect.FullName) string {
	switch name {
	case "google.protobuf.Duration":
		return `a string of seconds, such as "90s"`
	case "google.protobuf.Timestamp":
		return `a time such as "2026-01-31T09:00:00Z"`
	default:
		return "the JSON form of " + string(name)
	}
}
