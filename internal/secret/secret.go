// Package secret reads secrets from files as editors and shells save them, and refuses to send a token unencrypted to
// another machine. Of this module it calls only input.
package secret

import (
	"errors"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/arusmq/arus/internal/input"
)

// MaxBytes is the longest secret, which leaves room for a large JWT.
const MaxBytes = 16 << 10

// Read gives the same secret however an editor or a shell has saved it: a byte-order mark, line endings,
// the space around words and invisible characters at the ends do not count. No error quotes it.
func Read(r io.Reader) (string, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), MaxBytes+1))
	if err != nil {
		return "", err
	}
	if len(text) > MaxBytes {
		return "", errors.New("it is over 16 KiB, too large for a secret")
	}
	secret := strings.Join(strings.Fields(string(text)), " ")
	if !utf8.ValidString(secret) { // A binary secret is not cleaned, because its bytes may look like invisible characters.
		return secret, nil
	}
	secret, err = input.Clean(secret)
	if err != nil {
		return "", err
	}
	if secret == "" {
		return "", errors.New("it is empty; make a secret with `openssl rand -hex 32`")
	}
	return secret, nil
}

// ReadFile is Read for a file.
func ReadFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return Read(file)
}
