package cli

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func bindingOf(t *testing.T, text string) *arusv1.Binding {
	t.Helper()
	cmd := new(cobra.Command)
	flags := newFilterFlags(cmd, "")
	if err := cmd.ParseFlags(strings.Fields(text)); err != nil {
		t.Fatal(err)
	}
	bindings, err := parseBindings(cmd.Flags().Args(), flags)
	if err != nil {
		t.Fatal(err)
	}
	if got := bindingText(bindings[0]); got != text {
		t.Errorf("%s is shown as %s", text, got)
	}
	return bindings[0]
}

func TestAWiderBindingCoversANarrowerOne(t *testing.T) {
	for _, pair := range [][2]string{
		{"t", "t:a --key k --header h"},
		{"t:#", "t:"},
		{"t:a.#", "t:a"},
		{"t:a.#", "t:a.*.#.b"},
		{"t:#.z", "t:*.z"},
		{"t:a.*", "t:a.b"},
		{"t:*.#", "t:a.#"},
		{"t --key k", "t:a --key k"},
		{"t --header h", "t --header h=1"},
		{"t --header a=1", "t --header a=1 --header b"},
		{"t --header a --header b --match any", "t --header a"},
		{"t --header a --header b --match any", "t --header a --header b"},
		{"t --header a", "t --header a=1 --header a=2 --match any"},
	} {
		wide, narrow := bindingOf(t, pair[0]).GetFilter(), bindingOf(t, pair[1]).GetFilter()
		if !covers(wide, narrow) || !covers(narrow, narrow) || covers(narrow, wide) {
			t.Errorf("%s should cover %s, and not the other way round", pair[0], pair[1])
		}
	}
	for _, pair := range [][2]string{
		{"t:a", "t:b"},
		{"t:*", "t:"},
		{"t:a.*", "t:*.a"},
		{"t:*.*", "t:a.#"},
		{"t --key a", "t --key b"},
		{"t --header h=", "t --header h=1"},
		{"t --header a --header b --match any", "t --header a --header c --match any"},
	} {
		a, b := bindingOf(t, pair[0]).GetFilter(), bindingOf(t, pair[1]).GetFilter()
		if covers(a, b) || covers(b, a) {
			t.Errorf("neither of %q should cover the other", pair)
		}
	}
}
