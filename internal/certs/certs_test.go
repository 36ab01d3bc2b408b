package certs

import (
	"encoding/pem"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func block(content string) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte(strings.Repeat(content, 100))}))
}

func readText(text string) ([]byte, error) {
	return PEM(func(string) ([]byte, error) { return []byte(text), nil }, "ca.pem")
}

func TestEveryBlockIsReadHoweverTheFileWasSaved(t *testing.T) {
	first, second := block("a"), block("b")
	clean := first + second
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, saved := range map[string]string{
		"UTF-16":                          utf16,
		"CRLF":                            strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                              strings.ReplaceAll(clean, "\n", "\r"),
		"indented":                        "  " + strings.ReplaceAll(clean, "\n", "\n  "),
		"no-break spaces":                 strings.ReplaceAll(clean, "\n", "\u00a0\n"),
		"with comments":                   "subject=a\n" + first + "subject=b\n" + second,
		"joined, with byte-order marks":   "\ufeff" + first + "\ufeff" + second,
		"joined, with no last line break": strings.TrimSpace(first) + "\ufeff" + second,
	} {
		data, err := readText(saved)
		var got strings.Builder
		for b, rest := pem.Decode(data); b != nil; b, rest = pem.Decode(rest) {
			got.Write(pem.EncodeToMemory(b))
		}
		if err != nil || got.String() != clean {
			t.Errorf("%s: got %d of 2 blocks, and %v", name, strings.Count(got.String(), "BEGIN"), err)
		}
	}
}

func TestADamagedBlockIsNotPassedOver(t *testing.T) {
	for _, damaged := range []string{strings.Replace(block("b"), "Y", "?", 1), block("b")[:80]} {
		_, err := readText(block("a") + damaged)
		if err == nil || !strings.Contains(err.Error(), "ca.pem has a damaged PEM block") {
			t.Errorf("got %v", err)
		}
	}
}
