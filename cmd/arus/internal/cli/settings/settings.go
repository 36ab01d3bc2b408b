// Package settings fills in flags from variables and from a file. Each source sets only what is still unset, so calling
// them in order gives the precedence: flag, variable, file. Of this module it calls only input and yamlfile.
package settings

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/arusmq/arus/internal/input"
	"github.com/arusmq/arus/internal/input/yamlfile"
)

const maxFileBytes = 1 << 20

// The variables that hold secrets. They have no flags, since every user of the machine can read a command line.
const (
	Token      = "ARUS_TOKEN"
	PeerSecret = "ARUS_PEER_SECRET"
)

// IsSecret reports whether an entry of the environment, as NAME=VALUE, sets one of the variables that hold secrets.
func IsSecret(entry string) bool {
	name, _, _ := strings.Cut(entry, "=")
	name = input.Trim(name)
	return strings.EqualFold(name, Token) || strings.EqualFold(name, PeerSecret) // Windows ignores case.
}

// OnCommandLine reports whether a flag has a value that did not come from its variable.
func OnCommandLine(flag, value string) bool { return value != "" && value != Getenv(Variable(flag)) }

// Variable names the variable of a flag: ARUS_DATA_DIR for --data-dir.
func Variable(flag string) string {
	return "ARUS_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// Getenv returns a variable's value, or "" if the value is blank. It also finds a variable whose name begins with a
// byte-order mark, which can happen to the first variable in an env file.
func Getenv(name string) string {
	value := cmp.Or(os.Getenv(name), os.Getenv("\ufeff"+name))
	if input.Trim(value) == "" {
		return ""
	}
	return value
}

// FromEnv sets the named flags from their variables. An empty variable is unset.
func FromEnv(flags *pflag.FlagSet, names ...string) error {
	for _, name := range names {
		if value := Getenv(Variable(name)); value != "" {
			if err := fill(flags.Lookup(name), value); err != nil {
				return fmt.Errorf("%s: %w", Variable(name), err)
			}
		}
	}
	return nil
}

// FromFile sets the named flags from a YAML file that has no other keys.
func FromFile(flags *pflag.FlagSet, path string, names ...string) error {
	values, err := read(path)
	if err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		node := values[key]
		if items, ok := itemsOf(&node, flags.Lookup(key)); ok {
			if len(items) == 0 {
				continue
			}
			node.SetString(strings.Join(items, ","))
		}
		var value string
		switch {
		case !slices.Contains(names, key):
			err = fmt.Errorf("unknown key %.64q; the keys are %s", key, strings.Join(names, ", "))
		case node.Kind != yaml.ScalarNode || node.Tag == "!!null" || node.Decode(&value) != nil:
			err = fmt.Errorf("%s needs one plain value", key)
		default:
			if err = fill(flags.Lookup(key), value); err != nil {
				err = fmt.Errorf("%s: %w", key, err)
			}
		}
		if err != nil {
			return fmt.Errorf("%s, line %d: %w", path, values[key].Line, err)
		}
	}
	return nil
}

// itemsOf reads a sequence for a flag that takes several values, or a mapping
// for one whose values are KEY=VALUE.
func itemsOf(node *yaml.Node, flag *pflag.Flag) (items []string, ok bool) {
	if flag == nil {
		return nil, false
	}
	switch kind := flag.Value.Type(); {
	case node.Kind == yaml.SequenceNode && (kind == "list" || kind == "map"):
		err := node.Decode(&items)
		return items, err == nil
	case node.Kind == yaml.MappingNode && kind == "map":
		for pair := range slices.Chunk(node.Content, 2) {
			items = append(items, pair[0].Value+"="+pair[1].Value)
		}
		return items, true
	}
	return nil, false
}

// read returns a file's values by key.
func read(path string) (map[string]yaml.Node, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()

	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is over 1 MiB, too large for a file of settings", path)
	}
	values, err := parse(data)
	if err != nil {
		cause := strings.Join(strings.Fields(err.Error()), " ")
		return nil, fmt.Errorf("%s: %s; write one `flag-name: value` a line, and indent with spaces", path, cause)
	}
	return values, nil
}

func parse(data []byte) (map[string]yaml.Node, error) {
	root, err := yamlfile.Parse(data)
	if root == nil {
		return nil, err
	}
	if root.Kind != yaml.MappingNode {
		return nil, fmt.Errorf("line %d is not a name, a colon, a space and a value", root.Line)
	}
	// The library would drop a null key with its value.
	for pair := range slices.Chunk(root.Content, 2) {
		if pair[0].ShortTag() == "!!null" {
			return nil, fmt.Errorf("line %d: a value has no key", pair[0].Line)
		}
	}
	var values map[string]yaml.Node
	err = root.Decode(&values)
	return values, err
}

func fill(flag *pflag.Flag, value string) error {
	if flag.Changed {
		return nil
	}
	if err := flag.Value.Set(value); err != nil {
		return fmt.Errorf("invalid value %.64q: %w", value, err)
	}
	flag.Changed = true
	return nil
}
