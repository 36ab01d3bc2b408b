package cli

import (
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/filter"
	"github.com/arusmq/arus/internal/input"
)

// typedBinding parses a binding and its flags, one argument a line. It returns nil if they are refused.
func typedBinding(arguments string) *arusv1.Binding {
	cmd, args := new(cobra.Command), strings.Split(arguments, "\n")
	flags := newFilterFlags(cmd, "")
	if cmd.ParseFlags(args[1:]) != nil {
		return nil
	}
	bindings, err := parseBindings(args[:1], flags)
	if err != nil {
		return nil
	}
	return bindings[0]
}

// FuzzBindings checks that a binding has the topic and pattern that were typed,
// and that one which is said to cover another chooses whatever that does.
func FuzzBindings(f *testing.F) {
	f.Add("t:a.#", "t:a.*\n--key=k", "a.b", "k", "h", "1")
	f.Add("t:\n--header=h", "t:\n--header=h=\n--header=h=a=b\n--match=any", "", "", "h", "a=b")
	f.Add("t:*.#\n--key=\xff", "t:#.\n--key=\xff", ".", "\xff", "", "")
	f.Fuzz(func(t *testing.T, wideText, narrowText, route, key, name, value string) {
		wide, narrow := typedBinding(wideText), typedBinding(narrowText)
		if wide == nil || narrow == nil {
			return
		}
		typed, _, _ := strings.Cut(wideText, "\n")
		topic, pattern, hasPattern := strings.Cut(typed, ":")
		m := wide.GetFilter()
		if wide.GetTopic() != input.Trim(topic) || m.GetRoute() != input.Trim(pattern) || hasPattern != (m != nil && m.Route != nil) {
			t.Fatalf("%q was read as %v", typed, wide)
		}
		record := batch.Record{Route: route, Key: []byte(key), Headers: []batch.RecordHeader{{Name: name, Value: []byte(value)}}}
		encoded := slices.Collect(batch.Records(batch.New(batch.Header{}, record).Payload()))[0]
		chooses := func(b *arusv1.Binding) bool {
			filters, err := filter.NewAny([]*arusv1.Filter{b.GetFilter()})
			if err != nil {
				t.Fatalf("the broker would refuse %v: %v", b, err)
			}
			return filters.Matches(encoded)
		}
		if chooses(narrow) && !chooses(wide) && covers(wide.GetFilter(), narrow.GetFilter()) {
			t.Fatalf("%v is said to cover %v, but leaves out %v", wide, narrow, record)
		}
	})
}

// FuzzEscape checks that no bytes reach a terminal as anything but visible text.
func FuzzEscape(f *testing.F) {
	f.Add("é\x1b[2J\r\n\u202e\ufffd\xff\x9b")
	f.Fuzz(func(t *testing.T, s string) {
		visible := func(s string) bool {
			return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsGraphic(r) })
		}
		if got := ui.Escape(s); !visible(got) || visible(s) != (got == s) {
			t.Fatalf("%q is shown as %q", s, got)
		}
	})
}
