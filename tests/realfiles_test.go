package tests

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
)

// A realFile is input for produce, as some program or person saves it.
type realFile struct {
	name, flags, content string
	stored               []string // from a pipe, each as VALUE or KEY→VALUE
	line                 int      // that is refused, or 0
	cause                string   // part of the refusal, if there is one
}

// The files' topic takes more than a pipe or the reader's buffer holds.
const realFileLimit = 128 << 10

func realFiles() []realFile {
	const keyed, jsonl, raw = "--key-separator :", "--input jsonl", "--input raw"
	full, png := strings.Repeat("x", realFileLimit), "\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR\xff"
	over := fmt.Sprint("limit of ", realFileLimit)
	return []realFile{
		{name: "empty"},
		{name: "notepad", content: "\ufeffcafé \r\n\r\n\r\n\tlast", stored: []string{"café ", "", "", "\tlast"}},
		{name: "not text", content: "caf\xe9\n\x00\na\x00b\rc\n\x1a", stored: []string{"caf\xe9", "\x00", "a\x00b\rc", "\x1a"}},
		{name: "powershell", content: asPowerShell("é\r\nb\r\n"), stored: []string{"é", "b"}},
		{name: "old mac", content: "a\rb\r", line: 1, cause: "CR but no LF"},
		{name: "the limit", content: "\ufeff" + full + "\r\n" + full, stored: []string{full, full}},
		{name: "one over", content: "a\n\n" + full + "x\nlater\n", stored: []string{"a", ""}, line: 3, cause: over},
		{name: "far over", content: "a\n" + strings.Repeat(full, 8), stored: []string{"a"}, line: 2, cause: over},

		{name: "keys", flags: keyed, content: "\ufeffk:a:b\r\n:\r\n\x00:\xff", stored: []string{"k→a:b", "→", "\x00→\xff"}},
		{name: "keys and a blank line", flags: keyed, content: "k:a\r\n\r\nk:b\r\n\r\n", stored: []string{"k→a", "k→b"}},
		{name: "keys from two files", flags: keyed, content: "\ufeffk:a\n\ufeffk:b\n", stored: []string{"k→a", "k→b"}},
		{name: "keys from a web page", flags: keyed, content: "k:a\u00a0\nk\u00a0:b\n", stored: []string{"k→a\u00a0"}, line: 2, cause: "no-break space"},
		{name: "keys count", flags: keyed, content: "k:" + full[1:] + "\nk:" + full, stored: []string{"k→" + full[1:]}, line: 2, cause: over},

		{name: "objects", flags: jsonl, content: "\ufeff" + `{"key":"k","value":"\ud83d\ude00\u0000"}` + "\r\n \r\n" + `{"value":"b"}`, stored: []string{"k→😀\x00", "b"}},
		{name: "objects from powershell", flags: jsonl, content: asPowerShell(`{"value":"é"}` + "\r\n"), stored: []string{"é"}},
		{name: "objects in latin-1", flags: jsonl, content: "\n{\"value\":\"caf\xe9\"}\n", line: 2, cause: "not UTF-8"},
		{name: "objects with half an emoji", flags: jsonl, content: `{"value":"\ud83d"}`, line: 1, cause: `\ud83d`},
		{name: "objects of another kind", flags: jsonl, content: `{"id":7}`, line: 1, cause: "--input lines"},
		{name: "objects from two files", flags: jsonl, content: strings.Repeat("\ufeff"+`{"value":"a"}`+"\n", 2), stored: []string{"a", "a"}},
		{name: "objects cut short", flags: jsonl, content: `{"value":"a"}` + "\n" + `{"value":"b`, stored: []string{"a"}, line: 2, cause: "does not end"},
		{name: "objects at the limit", flags: jsonl, content: `{"value":"` + full + "\"}\n" + `{"value":"x` + full + `"}`, stored: []string{full}, line: 2, cause: over},

		{name: "raw picture", flags: raw, content: png, stored: []string{png}},
		{name: "raw powershell", flags: raw, content: asPowerShell("a\r\n"), stored: []string{asPowerShell("a\r\n")}},
		{name: "raw at the limit", flags: raw, content: full, stored: []string{full}},
		{name: "raw one over", flags: raw, content: full + "\n", cause: over},
	}
}

// asPowerShell returns what Windows PowerShell's > writes.
func asPowerShell(text string) string {
	b, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+text)))
	return string(b)
}

// Each file goes to a partition of its own twice: through a pipe, and by its name.
func TestRealFilesAreStoredOrRefusedByLine(t *testing.T) {
	t.Parallel()
	b, files := newBroker(t), realFiles()
	b.run("topic", "create", "files", "--partitions", fmt.Sprint(len(files)), "--max-record-bytes", fmt.Sprint(realFileLimit))
	for i, f := range files {
		path := filepath.Join(t.TempDir(), f.name+".txt")
		check(t, os.WriteFile(path, []byte(f.content), 0o600))
		args := strings.Fields(fmt.Sprintf("produce files --partition %d %s", i, f.flags))
		f.wantOutcome(t, b.start(strings.NewReader(f.content), args...), "")
		f.wantOutcome(t, b.start(nil, append(args, path)...), path)
	}
	got := make([][]string, len(files))
	for _, r := range parse[binaryRecord](t, b.run("consume", "files", "--output", "json")) {
		got[r.Partition] = append(got[r.Partition], r.String())
	}
	for i, f := range files {
		if want := slices.Concat(f.stored, f.storedByName()); !slices.Equal(got[i], want) {
			t.Errorf("%s: stored %.40q, want %.40q", f.name, got[i], want)
		}
	}
}

// storedByName returns what is stored when produce can check the whole file first.
func (f realFile) storedByName() []string {
	if f.cause != "" {
		return nil
	}
	return f.stored
}

// wantOutcome checks that produce says what it has stored, and where and why it stopped.
func (f realFile) wantOutcome(t *testing.T, p *process, path string) {
	t.Helper()
	if path != "" {
		f.stored = f.storedByName()
	}
	count := fmt.Sprint(len(f.stored), " record")
	if f.cause == "" {
		p.Succeeds()
		contains(t, p.Stderr.String(), "Stored "+count)
		return
	}
	if count = "; " + count; len(f.stored) == 0 {
		count = "; nothing was stored"
	}
	if p.Fails(path, f.cause, count); f.line > 0 {
		p.Fails(fmt.Sprintf("line %d: ", f.line))
	}
}

// A binaryRecord is a line of consume's JSON whose key and value may be any bytes.
type binaryRecord struct {
	Partition   int
	Key         *string
	Value       string
	KeyBase64   []byte `json:"key_base64"`
	ValueBase64 []byte `json:"value_base64"`
}

func (r binaryRecord) String() string {
	value := r.Value + string(r.ValueBase64)
	switch {
	case r.Key != nil:
		return *r.Key + "→" + value
	case r.KeyBase64 != nil:
		return string(r.KeyBase64) + "→" + value
	}
	return value
}
