// Package input parses text, keys, paths and times as people type, paste and save them. Its own errors never quote the
// text, because it may be a secret that was pasted by mistake. It calls no other package of this module.
package input

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	zeroWidthNonJoiner = '\u200c'
	zeroWidthJoiner    = '\u200d'
	ideographicSpace   = '\u3000'
	firstEmojiTag      = '\U000e0020'
	lastEmojiTag       = '\U000e007f'
)

var characterNames = map[rune]string{
	0:        "a NUL",
	'\n':     "a line feed",
	'\r':     "a carriage return",
	'\u00a0': "a no-break space",
	'\u00ad': "a soft hyphen",
	'\u200b': "a zero-width space",
	'\u202f': "a narrow no-break space",
	'\ufeff': "a byte-order mark",
}

// isInvisible reports whether r shows as nothing, or passes for a plain space.
func isInvisible(r rune) bool {
	switch r {
	case ' ', '\t', ideographicSpace:
		return false
	}
	return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Z, unicode.Other_Default_Ignorable_Code_Point)
}

// isJoiner reports whether r is one of the invisible characters with which
// emoji and scripts such as Persian are spelled.
func isJoiner(r rune) bool {
	return r == zeroWidthJoiner || r == zeroWidthNonJoiner || firstEmojiTag <= r && r <= lastEmojiTag
}

// Invisibles returns the invisible characters of s, except for joiners that follow a non-ASCII character.
func Invisibles(s string) []rune {
	var found []rune
	var previous rune
	for _, r := range s {
		printableASCII := ' ' <= r && r <= '~'
		spelling := isJoiner(r) && previous >= utf8.RuneSelf
		if !printableASCII && !spelling && isInvisible(r) {
			found = append(found, r)
		}
		previous = r
	}
	return found
}

// InvisibleError returns the error that names an invisible character.
func InvisibleError(r rune) error {
	name, known := characterNames[r]
	if !known {
		return fmt.Errorf("it has the invisible character %U; remove it", r)
	}
	return fmt.Errorf("it has %s (%U), which is invisible; remove it", name, r)
}

// CheckVisible returns an error that names the first invisible character in s.
// Spaces, tabs and bytes that are not UTF-8 pass.
func CheckVisible(s string) error {
	found := Invisibles(s)
	if len(found) == 0 {
		return nil
	}
	return InvisibleError(found[0])
}

// Trim removes white space and invisible characters from both ends of s.
func Trim(s string) string { return strings.TrimFunc(s, isBlank) }

// TrimBytes is Trim for bytes.
func TrimBytes(b []byte) []byte { return bytes.TrimFunc(b, isBlank) }

func isBlank(r rune) bool { return unicode.IsSpace(r) || isInvisible(r) }

// Clean trims s, and refuses an invisible character in what is left.
func Clean(s string) (string, error) {
	s = Trim(s)
	return s, CheckVisible(s)
}

// Words returns s trimmed and in lower case, with one plain space for each run
// of white space. It is for values in which neither case nor spacing has a meaning.
func Words(s string) string {
	return strings.Join(strings.Fields(strings.ToLower(Trim(s))), " ")
}

// Bool parses true or false, yes or no, on or off, and 1 or 0, in any case.
func Bool(s string) (bool, error) {
	switch Words(s) {
	case "true", "t", "yes", "y", "on", "1":
		return true, nil
	case "false", "f", "no", "n", "off", "0":
		return false, nil
	}
	return false, errors.New("use true or false")
}
