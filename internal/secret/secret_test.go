package secret

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestASecretIsTheSameHoweverItWasSaved(t *testing.T) {
	for _, saved := range []string{"a b", "a b\n", " a\r\nb \r\n", "\ufeffa b", "\ufeff\ufeffa\u00a0b\u200b\n", "\xff\xfea\x00 \x00b\x00\r\x00\n\x00", "\xfe\xff\x00a\x00 \x00b"} {
		if got, err := Read(strings.NewReader(saved)); got != "a b" || err != nil {
			t.Errorf("%q: got %q and %v", saved, got, err)
		}
	}
}

func TestAnUnfitSecretIsRefusedUnquoted(t *testing.T) {
	longest := strings.Repeat("q", MaxBytes)
	if got, err := Read(strings.NewReader(longest)); got != longest {
		t.Errorf("the longest: %v", err)
	}
	for saved, want := range map[string]string{"": "empty", "\ufeff \n": "empty", "qq\u200bqq": "zero-width space", "q\x00q\x00": "NUL", longest + "q": "over 16 KiB"} {
		if got, err := Read(strings.NewReader(saved)); got != "" || err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "qq") {
			t.Errorf("%.20q: got %.20q and %v, want %q", saved, got, err, want)
		}
	}
	if _, err := ReadFile(filepath.Join(t.TempDir(), "absent")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("with no file: %v", err)
	}
}
