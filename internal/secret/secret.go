// Package secret reads secrets as people save them.
package secret

import (
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxBytes is the longest secret, which leaves room for a large JWT.
const MaxBytes = 16 << 10

// Read gives the same secret however an editor or a shell has saved it: a byte-order
// mark, line endings and the space around words do not count. No error quotes it.
func Read(r io.Reader) (string, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), MaxBytes+1))
	secret := strings.Join(strings.Fields(string(text)), " ")
	switch {
	case err != nil:
		return "", err
	case len(text) > MaxBytes:
		return "", errors.New("it is over 16 KiB, too large for a secret")
	case secret == "":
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
