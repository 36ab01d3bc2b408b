package flagval

import (
	"errors"
	"strconv"
	"strings"
	"unicode"

	"github.com/arusmq/arus/internal/input"
)

// NotEmpty refuses the empty string, which usually comes from a shell variable that was not set.
func NotEmpty(s string) (string, error) {
	if s == "" {
		return "", errors.New("it cannot be empty")
	}
	return s, nil
}

// Name parses text that has no invisible characters and no space at its ends, and is not empty.
func Name(s string) (string, error) {
	name, err := input.Clean(s)
	if err != nil {
		return "", err
	}
	return NotEmpty(name)
}

// Items parses one or more words, with commas, semicolons or white space between and around them.
func Items(s string) ([]string, error) {
	isDivider := func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) }
	var items []string
	for field := range strings.FieldsFuncSeq(s, isDivider) {
		item, err := input.Clean(field)
		if err != nil {
			return nil, err
		}
		if item != "" {
			items = append(items, item)
		}
	}
	if len(items) == 0 {
		return nil, errors.New("it cannot be empty")
	}
	return items, nil
}

// Separator parses the separator between a line's key and its value. Escapes such as \t and \x1f stand for their
// characters. Text that is not a valid escape, such as a lone backslash, stands for itself.
func Separator(s string) ([]byte, error) {
	s = strings.TrimSuffix(s, "\r")
	if s == "t" {
		return nil, errors.New(`that is what a shell makes of \t without quotes; write '\t' for a tab, or '\x74' for the letter`)
	}
	unescaped, err := strconv.Unquote(`"` + s + `"`)
	if err == nil {
		s = unescaped
	}
	if strings.Contains(s, "\n") {
		return nil, errors.New("a line cannot hold a line feed")
	}
	s, err = NotEmpty(s)
	return []byte(s), err
}
