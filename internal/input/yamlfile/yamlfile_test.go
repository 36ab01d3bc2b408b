package yamlfile

import (
	"reflect"
	"strings"
	"testing"
)

func TestYAMLIsTheSameHoweverItWasSaved(t *testing.T) {
	want := map[string]any{"a": 1, "b": "x"}
	for _, file := range []string{
		"a: 1\nb: x", "\ufeffa: 1\r\nb: x\r\n", "a: 1\rb: x\r", "\ufeffa: 1\n\ufeffb: x\n",
		"---\na: 1\nb: x\n---\n", "---\n---\na: 1\nb: x\n...\n", "a: 1\nb: x\n---\n# the end\n",
		"a: 1\u00a0\nb: \u200bx # no\u00a0matter\n", "\xff\xfea\x00:\x00 \x001\x00\n\x00b\x00:\x00 \x00x\x00",
	} {
		var got map[string]any
		root, err := Parse([]byte(file))
		if err == nil {
			err = root.Decode(&got)
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %v, %v", file, got, err)
		}
	}
}

func TestYAMLMayBeEmptyOrHaveEscapes(t *testing.T) {
	for _, file := range []string{"", "# nothing\n", "---\n"} {
		root, err := Parse([]byte(file))
		if root != nil || err != nil {
			t.Errorf("%q gives %v, %v", file, root, err)
		}
	}
	root, err := Parse([]byte(`"a\u00a0\r"` + "\r\n"))
	if err != nil || root.Value != "a\u00a0\r" {
		t.Errorf("escapes give %v, %v", root, err)
	}
}

func TestYAMLNamesWhatItRefuses(t *testing.T) {
	for file, cause := range map[string]string{
		"a: 1\n---\nb: 2":        "line 3: a second YAML document",
		"a:\n\u00a0\u00a0b: 2":   "line 2: it has a no-break space",
		"a:\u00a01":              "line 1: it has a no-break space",
		"a: 1\nb:\u00a02\nc: 3":  "line 2: it has a no-break space",
		"a: 'x\u200b'":           "line 1: it has a zero-width space",
		"a: [x, y\u00a0z]\nb: 1": "line 1: it has a no-break space",
	} {
		_, err := Parse([]byte(file))
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want an error with %q", file, err, cause)
		}
	}
}
