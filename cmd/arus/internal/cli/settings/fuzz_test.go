package settings

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/internal/input"
	"github.com/arusmq/arus/internal/input/yamlfile"
)

// FuzzFile checks that a file is refused by its name on one line, or else sets
// every flag that the stock decoder finds in it, to what that finds.
func FuzzFile(f *testing.F) {
	for _, text := range []string{
		"\ufefftext: 007 # kept\r\nlist: [a, b]\r\npeers: {1: 'a:1', 2: 'b:1'}\r\n",
		"list: a, b\npeers:\n- 1=a:1\n", "text: a\ntext: b", "text:", "other: 1", "text: a\n---\ntext: b",
		"text: !!binary YQ==", "~: lost", "list: [a, ~]", "text: &a b:1\npeers: {1: *a}",
	} {
		f.Add(text)
	}
	path := filepath.Join(f.TempDir(), "arus.yaml")
	f.Fuzz(func(t *testing.T, file string) {
		if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
		got := threeKinds()
		if err := FromFile(got, path, "text", "list", "peers"); err != nil {
			if !strings.HasPrefix(err.Error(), path) || strings.Contains(err.Error(), "\n") {
				t.Fatalf("the error is %q", err)
			}
			return
		}
		root, _ := yamlfile.Parse([]byte(file))
		root = cmp.Or(root, new(yaml.Node))
		var keys map[any]any
		var values map[string]yaml.Node
		if err := root.Decode(&values); err != nil || root.Decode(&keys) == nil && len(keys) != len(values) {
			t.Fatalf("of the keys in %v, only %d were read: %v", keys, len(values), err)
		}
		want := threeKinds()
		for name, node := range values {
			for _, item := range stockItems(t, &node) {
				if name != "text" && strings.Trim(input.Trim(item), ",;") == "" {
					continue // A blank item adds nothing to a list.
				}
				if err := want.Set(name, item); err != nil {
					t.Fatal(err)
				}
			}
		}
		want.VisitAll(func(flag *pflag.Flag) {
			if value := got.Lookup(flag.Name).Value.String(); value != flag.Value.String() {
				t.Errorf("%s is %q, want %q", flag.Name, value, flag.Value)
			}
		})
	})
}

func threeKinds() *pflag.FlagSet {
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	flags.String("text", "default", "")
	flags.Var(new(flagval.List), "list", "")
	flags.Var(new(flagval.Peers), "peers", "")
	return flags
}

// stockItems returns what one would give on the command line, one flag for each.
func stockItems(t *testing.T, node *yaml.Node) (items []string) {
	var (
		one   string
		pairs map[string]string
	)
	switch {
	case node.Decode(&one) == nil:
		return []string{one}
	case node.Decode(&items) == nil:
		return items
	}
	if err := node.Decode(&pairs); err != nil {
		t.Fatal(err)
	}
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		items = append(items, key+"="+pairs[key])
	}
	return items
}
