package input

import (
	"bytes"
	"unicode"
	"unicode/utf8"
)

// Key returns a record's key without what an editor may have added when saving it: a leading byte-order mark and a
// trailing CR or CRLF. Other invisible characters are refused and not trimmed, because a key may well end in a space.
// Binary keys, with control characters or bytes that are not UTF-8, pass.
func Key(key []byte) ([]byte, error) {
	key = bytes.TrimPrefix(key, []byte("\ufeff"))
	if !utf8.Valid(key) {
		return key, nil
	}
	for bytes.HasSuffix(key, []byte("\r")) || bytes.HasSuffix(key, []byte("\r\n")) {
		key = key[:bytes.LastIndexByte(key, '\r')]
	}
	for _, r := range Invisibles(string(key)) {
		if r == '\r' || !unicode.IsControl(r) {
			return nil, InvisibleError(r)
		}
	}
	return key, nil
}
