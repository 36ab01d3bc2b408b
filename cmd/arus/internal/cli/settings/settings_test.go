package settings

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
)

var names = []string{"from-flag", "from-variable", "from-file", "untouched", "switch"}

func load(t *testing.T, file string, args ...string) (*pflag.FlagSet, error) {
	t.Helper()
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	for _, name := range names[:4] {
		flags.String(name, "default", "")
	}
	flags.Bool("switch", false, "")
	flagval.AcceptYesAndNo(flags)
	path := filepath.Join(t.TempDir(), "arus.yaml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	if err := FromEnv(flags, names...); err != nil {
		return nil, err
	}
	return flags, FromFile(flags, path, names...)
}

func TestPrecedence(t *testing.T) {
	t.Setenv("ARUS_FROM_FLAG", "variable")
	t.Setenv("ARUS_FROM_VARIABLE", "variable")
	t.Setenv("ARUS_FROM_FILE", "")
	flags, err := load(t, "\ufefffrom-flag: file\r\nfrom-variable: file\r\nfrom-file: 007 # kept as text\r\n", "--from-flag=flag")
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []string{"flag", "variable", "007", "default"} {
		if got := flags.Lookup(names[i]).Value.String(); got != want {
			t.Errorf("%s = %q, want %q", names[i], got, want)
		}
	}
}

func TestAFileMaySetNothing(t *testing.T) {
	if _, err := load(t, "# from-file: x\n"); err != nil {
		t.Error(err)
	}
}

func TestBadFiles(t *testing.T) {
	for file, want := range map[string]string{
		"switch: true\nfrom_file: x":        `line 2: unknown key "from_file"; the keys are from-flag,`,
		"switch: maybe":                     `line 1: switch: invalid value "maybe": use true or false`,
		"from-file:":                        "from-file needs one plain value",
		"from-file: [a, b]":                 "from-file needs one plain value",
		"from-file: a\nfrom-file: b":        `"from-file" already defined at line 1`,
		"from-file: a\n---\nswitch: true":   "a second YAML document",
		"from-file: a\u00a0b":               "line 1: it has a no-break space",
		"from-file=a":                       "write one `flag-name: value` a line",
		strings.Repeat("#\n", maxFileBytes): "over 1 MiB",
	} {
		if _, err := load(t, file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", file, err, want)
		}
	}
}

func TestAListMayBeASequence(t *testing.T) {
	for _, file := range []string{"origins: [a, b]", "origins:\n  - a\n  - b", "origins: a, b"} {
		var origins flagval.List
		flags, path := pflag.NewFlagSet("test", pflag.ContinueOnError), filepath.Join(t.TempDir(), "arus.yaml")
		flags.Var(&origins, "origins", "")
		if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := FromFile(flags, path, "origins"); err != nil || origins.String() != "a,b" {
			t.Errorf("%q gives %q, %v", file, origins.Items, err)
		}
	}
}

func TestPeersMayBeAStringASequenceOrAMapping(t *testing.T) {
	for _, file := range []string{
		"peers: 1=a:1, 2=[::1]:2", "peers:\n  - 1=a:1\n  - 2=[::1]:2", "peers:\n  2: '[0::1]:2'\n  1: A:01", `peers: {"1": "a:1", 2: "[::1]:2"}`,
	} {
		var peers flagval.Peers
		flags, path := pflag.NewFlagSet("test", pflag.ContinueOnError), filepath.Join(t.TempDir(), "arus.yaml")
		flags.Var(&peers, "peers", "")
		if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := FromFile(flags, path, "peers"); err != nil || peers.String() != "1=a:1,2=[::1]:2" {
			t.Errorf("%q gives %v, %v", file, peers, err)
		}
	}
}

func TestSettingsAsSaved(t *testing.T) {
	t.Setenv("\ufeffARUS_FROM_VARIABLE", "variable")
	t.Setenv("ARUS_UNTOUCHED", "\r")
	flags, err := load(t, "---\nswitch: Yes\nfrom-file: file\u00a0\n---\n")
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"switch": "true", "from-file": "file", "from-variable": "variable", "untouched": "default"} {
		if got := flags.Lookup(name).Value.String(); got != want {
			t.Errorf("%s = %q, want %q", name, got, want)
		}
	}
}
