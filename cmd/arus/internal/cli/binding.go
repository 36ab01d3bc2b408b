package cli

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/input"
)

// parseBindings reads each TOPIC[:PATTERN], and gives it the conditions of the filter flags.
func parseBindings(specs []string, flags *filterFlags) (bindings []*arusv1.Binding, _ error) {
	conditions, err := flags.filter()
	if err != nil {
		return nil, err
	}
	for _, spec := range specs {
		topic, pattern, hasPattern := strings.Cut(spec, ":")
		topic, pattern = input.Trim(topic), input.Trim(pattern)
		if err := input.CheckVisible(topic + ":" + pattern); err != nil {
			return nil, usagef("the binding %.64q: %w", spec, err)
		}
		if topic == "" {
			return nil, usagef("the binding %.64q names no topic; use TOPIC or TOPIC:PATTERN", spec)
		}
		filter := conditions.Proto()
		if hasPattern { // An empty pattern is valid: it matches records that have no route.
			filter.Route = &pattern
		}
		if filter, err = checkFilter(filter); err != nil {
			return nil, err
		}
		bindings = append(bindings, &arusv1.Binding{Topic: topic, Filter: filter})
	}
	return bindings, nil
}

// topicsOf names each topic of these bindings once.
func topicsOf(bindings []*arusv1.Binding) []string {
	topics := mapped(bindings, (*arusv1.Binding).GetTopic)
	slices.Sort(topics)
	return slices.Compact(topics)
}

func bindingsTo(topic string, bindings []*arusv1.Binding) []*arusv1.Binding {
	return slices.DeleteFunc(slices.Clone(bindings), func(b *arusv1.Binding) bool { return b.GetTopic() != topic })
}

// bindingText writes a binding as --bind and the filter flags take it.
func bindingText(b *arusv1.Binding) string {
	filter, spec := b.GetFilter(), b.GetTopic()
	if filter != nil && filter.Route != nil {
		spec += ":" + filter.GetRoute()
	}
	words := []string{word(spec)}
	if filter.GetKeyForm() != nil {
		words = append(words, "--key", word(filter.GetKey()+string(filter.GetKeyBase64())))
	}
	for _, h := range filter.GetHeaders() {
		match := h.GetName()
		if h.GetValueForm() != nil {
			match += "=" + h.GetValue() + string(h.GetValueBase64())
		}
		words = append(words, "--header", word(match))
	}
	if filter.GetAnyHeader() {
		words = append(words, "--match", "any")
	}
	return strings.Join(words, " ")
}

var plainWord = regexp.MustCompile(`^[\w.:=*#/@+-]+$`)

// word quotes s unless it has only characters that are safe in one word.
func word(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return strconv.Quote(s)
}

// A bindingObject is a binding as JSON, with null for a condition that is not set. As in a record, bytes that are not
// UTF-8 go in a separate base64 field.
type bindingObject struct {
	Topic string  `json:"topic"`
	Route *string `json:"route"`
	keyField
	Headers  []headerMatchObject `json:"headers"`
	Match    string              `json:"match"`
	Priority int32               `json:"priority,omitempty"`
}

type keyField struct {
	Key       *string `json:"key"`
	KeyBase64 []byte  `json:"key_base64,omitempty"`
}

type headerMatchObject struct {
	Name        string  `json:"name"`
	Value       *string `json:"value"`
	ValueBase64 []byte  `json:"value_base64,omitempty"`
}

func bindingObjectOf(b *arusv1.Binding) bindingObject {
	filter := b.GetFilter()
	o := bindingObject{Topic: b.GetTopic(), Headers: mapped(filter.GetHeaders(), headerMatchObjectOf), Match: "all", Priority: b.GetPriority()}
	if filter == nil {
		return o
	}
	o.Route, o.KeyBase64 = filter.Route, filter.GetKeyBase64()
	if text, ok := filter.GetKeyForm().(*arusv1.Filter_Key); ok {
		o.Key = &text.Key
	}
	if filter.GetAnyHeader() {
		o.Match = "any"
	}
	return o
}

func headerMatchObjectOf(h *arusv1.HeaderMatch) headerMatchObject {
	o := headerMatchObject{Name: h.GetName(), ValueBase64: h.GetValueBase64()}
	if text, ok := h.GetValueForm().(*arusv1.HeaderMatch_Value); ok {
		o.Value = &text.Value
	}
	return o
}
