package auth

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/arusmq/arus/internal/input"
	"github.com/arusmq/arus/internal/input/yamlfile"
)

// rulesFile is the file's form. It has no field for a secret, so it may be shared and kept in version control.
type rulesFile struct {
	Tokens  []tokenEntry
	Issuers []issuerEntry
	Grants  []*rule
	Unknown unknownFields `yaml:",inline"`
}

type tokenEntry struct {
	Name, File, Env, SHA256 string
	Expires                 expiry
	Unknown                 unknownFields `yaml:",inline"`
}

// unknownFields collects the keys of a mapping that its struct has no field for.
type unknownFields map[string]yaml.Node

// An expiry is a time in any form that input.Time takes, with or without quotes.
type expiry time.Time

func (e *expiry) UnmarshalYAML(node *yaml.Node) error {
	parsed, err := input.Time(node.Value)
	if err != nil {
		return valueError{node.Line, err}
	}
	*e = expiry(parsed)
	return nil
}

// A boolean is true or false in any form that input.Bool takes, with or without quotes.
type boolean bool

func (b *boolean) UnmarshalYAML(node *yaml.Node) error {
	parsed, err := input.Bool(node.Value)
	if err != nil {
		return valueError{node.Line, err}
	}
	*b = boolean(parsed)
	return nil
}

// A valueError is about one value, and quotes nothing of the file.
type valueError struct {
	line  int
	cause error
}

func (e valueError) Error() string { return fmt.Sprintf("line %d: %v", e.line, e.cause) }

var errNoGrants = errors.New("the file has no grants, so nobody could do anything")

// parse decodes a file of rules. It must have the section of grants, even if that is empty:
// a file without it is more likely half written than meant to shut everyone out.
func parse(data []byte) (rulesFile, error) {
	var file rulesFile
	root, err := yamlfile.Parse(data)
	if err != nil {
		return file, withoutSecrets(err)
	}
	if root == nil {
		return file, errNoGrants
	}
	fillEmptySections(root)
	if err := root.Decode(&file); err != nil {
		return file, withoutSecrets(err)
	}
	if err := checkFilled(root); err != nil {
		return file, err
	}
	if err := file.checkKnown(); err != nil {
		return file, withoutSecrets(err)
	}
	if file.Grants == nil {
		return file, errNoGrants
	}
	return file, nil
}

// fillEmptySections replaces each top-level section that has no value, as when its last entry was removed, with an
// empty list.
func fillEmptySections(root *yaml.Node) {
	if root.Kind != yaml.MappingNode {
		return
	}
	for i := 1; i < len(root.Content); i += 2 {
		if section := root.Content[i]; section.Tag == "!!null" {
			*section = yaml.Node{Kind: yaml.SequenceNode, Line: section.Line}
		}
	}
}

// checkFilled fails if a setting has no value. If such a setting were treated as unset, a grant with a blank key would
// show every record.
func checkFilled(node *yaml.Node) error {
	if node.Tag == "!!null" {
		return fmt.Errorf("line %d: a value is missing; give one, or leave the setting out", node.Line)
	}
	for _, child := range node.Content {
		if err := checkFilled(child); err != nil {
			return err
		}
	}
	return nil
}

func (f rulesFile) checkKnown() error {
	all := []unknownFields{f.Unknown}
	for _, token := range f.Tokens {
		all = append(all, token.Unknown)
	}
	for _, issuer := range f.Issuers {
		all = append(all, issuer.Unknown)
	}
	for _, grant := range f.Grants {
		all = append(all, grant.Unknown)
	}
	for _, fields := range all {
		if len(fields) > 0 {
			name := slices.Min(slices.Collect(maps.Keys(fields)))
			return fmt.Errorf("line %d: field %s not found", fields[name].Line, name)
		}
	}
	return nil
}

// revealing matches the parts of YAML's errors that quote the file, which could hold a misplaced secret, or that name
// Go types.
var revealing = regexp.MustCompile("`[^`]*`|\"[^\"]*\"|'[^']{2,}'| (in type|into) [^ ]+|[^ ]{16,}")

// withoutSecrets strips from an error whatever it may quote of the file, and adds advice if it is a YAML error.
func withoutSecrets(err error) error {
	if errors.As(err, new(valueError)) {
		return err
	}
	cause := strings.Join(strings.Fields(revealing.ReplaceAllString(err.Error(), "")), " ")
	if !strings.HasPrefix(cause, "yaml:") {
		return errors.New(cause)
	}
	return fmt.Errorf(`%s; indent with spaces; a list needs brackets, and a value with a star or braces needs quotes, as in "*" and "{sub}"`, cause)
}
