package secret

import (
	"encoding/binary"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"
)

func asUTF16(order binary.AppendByteOrder, text string) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		b = order.AppendUint16(b, unit)
	}
	return string(b)
}

// FuzzRead checks that a secret stays the same however it is saved again.
func FuzzRead(f *testing.F) {
	for _, file := range []string{"s3cret", " two\twords\r\n", "\ufeffé😀\n", "\xff\xfea\x00\r\x00\n\x00", "\xfe\xff\x00", "\xff\x00binary", "\n"} {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file string) {
		want, err := Read(strings.NewReader(file))
		if err != nil {
			return
		}
		if want == "" || want != strings.TrimSpace(want) || strings.ContainsAny(want, "\r\n") {
			t.Fatalf("the secret is %q", want)
		}
		if len(want) > MaxBytes/2 {
			return
		}
		text := " " + strings.ReplaceAll(want, " ", "\r\n") + "\r\n"
		saved := []string{text}
		if utf8.ValidString(text) {
			saved = append(saved, "\ufeff"+text, asUTF16(binary.LittleEndian, text), asUTF16(binary.BigEndian, text))
		}
		for _, file := range saved {
			if got, err := Read(strings.NewReader(file)); got != want {
				t.Fatalf("%q gives %q, %v; want %q", file, got, err, want)
			}
		}
	})
}
