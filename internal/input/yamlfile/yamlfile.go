// Package yamlfile parses a YAML file as editors save it. It is separate from input, the only package of this module
// that it calls, so that the Go client does not depend on a YAML library.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/arusmq/arus/internal/input"
)

// Parse returns the root of a file's one document, or nil if it has none. Empty documents, such as
// the one after a closing ---, do not count. Invisible characters are trimmed from the ends of
// values that have no quotes, and are refused elsewhere unless they are in a comment or written as escapes.
//
// A syntax error is the YAML library's own, and may quote the file.
func Parse(data []byte) (*yaml.Node, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	// Files that were joined have a byte-order mark at the start of each part.
	text = bytes.ReplaceAll(text, []byte("\n\ufeff"), []byte("\n"))

	root, err := onlyDocument(text)
	if err != nil {
		return nil, withInvisibleCause(err, text)
	}
	if root == nil {
		return nil, nil
	}
	err = cleanNode(root, text, false)
	if err != nil {
		return nil, err
	}
	return root, nil
}

func onlyDocument(text []byte) (*yaml.Node, error) {
	var root *yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return root, nil
		}
		if err != nil {
			return nil, err
		}
		content := document.Content[0]
		if content.ShortTag() == "!!null" && content.Value == "" {
			continue
		}
		if root != nil {
			return nil, fmt.Errorf("line %d: a second YAML document begins", content.Line)
		}
		root = content
	}
}

// withInvisibleCause names the file's first invisible character in a syntax error, because that character is a likely
// cause of the error.
func withInvisibleCause(syntaxErr error, text []byte) error {
	for i, line := range bytes.Split(text, []byte("\n")) {
		for _, r := range input.Invisibles(string(line)) {
			if r != '\r' {
				return fmt.Errorf("%w; line %d: %w", syntaxErr, i+1, input.InvisibleError(r))
			}
		}
	}
	return syntaxErr
}

// cleanNode trims and checks every scalar under node. A mapping's key is not trimmed: a no-break space before it was
// meant as an indent that the parser did not see, and must be reported.
func cleanNode(node *yaml.Node, text []byte, isKey bool) error {
	for i, child := range node.Content {
		childIsKey := node.Kind == yaml.MappingNode && i%2 == 0
		err := cleanNode(child, text, childIsKey)
		if err != nil {
			return err
		}
	}
	if node.Kind != yaml.ScalarNode {
		return nil
	}

	// A scalar in column 1 is not trimmed either. Such a scalar is the whole document, which means that it was meant as
	// a "key: value" line and the parser did not recognise its colon.
	trimmed := input.Trim(node.Value)
	plainValue := node.Style == 0 && !isKey && node.Column > 1
	if plainValue && trimmed != node.Value {
		node.Value = trimmed
		node.Tag = ""
		node.Tag = node.ShortTag() // What is left may be a number, a date or nothing.
	}
	for _, r := range input.Invisibles(node.Value) {
		// The parser turns every line ending into LF, so a CR in a value is an escape.
		written := r != '\n' && r != '\r' && bytes.ContainsRune(text, r)
		if written {
			return fmt.Errorf("line %d: %w", node.Line, input.InvisibleError(r))
		}
	}
	return nil
}
