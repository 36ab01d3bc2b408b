package tests

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestPoisonRecordIsTriedThreeTimesThenRedriven(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "orders", "--partitions", "2", "--partitioner", "java-hashcode")
	stored := b.produce("pelanggan-7:one\npelanggan-7:two\npelanggan-7:three\npelanggan-2:four\npelanggan-7:poison\npelanggan-2:five\n",
		"orders", "--key-separator", ":", "--output", "json")
	var places []string
	for _, r := range parse[record](t, stored) {
		places = append(places, fmt.Sprintf("%d@%d", r.Partition, r.Offset))
	}
	equal(t, "partition@offset", strings.Join(places, " "), "1@0 1@1 1@2 0@0 1@3 0@1")

	tried := map[string]string{}
	for line := range strings.Lines(b.run("consume", "orders", "--group", "billing", "--exec", `
		value=$(cat)
		echo "$ARUS_RECORD_KEY $value#$ARUS_RECORD_ATTEMPT"
		[ "$value" != poison ] || { echo "cannot bill this" >&2; exit 3; }`)) {
		key, attempt, _ := strings.Cut(line, " ")
		tried[key] += attempt
	}
	equal(t, "pelanggan-7", tried["pelanggan-7"], "one#1\ntwo#1\nthree#1\npoison#1\npoison#2\npoison#3\n")
	equal(t, "pelanggan-2", tried["pelanggan-2"], "four#1\nfive#1\n")

	letters := parse[record](t, b.run("dlq", "list", "billing", "--output", "json"))
	equal(t, "dead letters", len(letters), 1)
	equal(t, "the dead letter", letters[0], record{
		Topic: "_dlq.billing", Key: "pelanggan-7", Value: "poison",
		SourceTopic: "orders", SourcePartition: 1, SourceOffset: 3,
		Attempts: 3, Error: "exit status 3: cannot bill this",
	})
	contains(t, b.run("dlq", "list", "billing"), "pelanggan-7", "poison", "exit status 3: cannot bill this")

	equal(t, "records for another group", strings.Count(b.run("consume", "orders", "--group", "audit"), "\n"), 6)
	b.run("dlq", "redrive", "billing")
	equal(t, "redriven to another group", b.run("consume", "orders", "--group", "audit"), "")
	equal(t, "records in the topic", strings.Count(b.run("consume", "orders"), "\n"), 6)
	again := parse[record](t, b.run("consume", "orders", "--group", "billing", "--output", "json"))
	equal(t, "redriven records", len(again), 1)
	equal(t, "the redriven record", again[0], record{Topic: "orders", Partition: 1, Offset: 3, Key: "pelanggan-7", Value: "poison"})
	equal(t, "dead letters left", b.run("dlq", "list", "billing", "--output", "json"), "")
}

func TestGoSourcesSurviveAKill(t *testing.T) {
	t.Parallel()
	files := netSources(t)
	var input strings.Builder
	for name, text := range files {
		for line := range strings.Lines(text) {
			fmt.Fprintf(&input, "%s:%s\n", name, strings.TrimSuffix(line, "\n"))
		}
	}

	b := newBroker(t)
	b.run("topic", "create", "sources", "--partitions", "8", "--segment-bytes", "64KiB")
	b.produce(input.String(), "sources", "--key-separator", ":")
	b.Kill()
	for partition := range 8 {
		segments, err := filepath.Glob(filepath.Join(b.Dir, fmt.Sprint("sources-", partition), "*.log"))
		if len(segments) < 2 {
			t.Fatalf("partition %d has the segments %q (%v); want several", partition, segments, err)
		}
	}

	lines := map[string][]string{}
	for _, r := range parse[record](t, serve(t, b.Dir).run("consume", "sources", "--output", "json")) {
		lines[r.Key] = append(lines[r.Key], r.Value)
	}
	equal(t, "files", len(lines), len(files))
	for name, text := range files {
		equal(t, name, strings.Join(lines[name], "\n"), strings.TrimSuffix(text, "\n"))
	}
}

// netSources returns the text of the standard library's net packages, by file name.
func netSources(t *testing.T) map[string]string {
	root := strings.TrimSpace(start(t, exec.Command("go", "env", "GOROOT")).Succeeds())
	tree, files := os.DirFS(filepath.Join(root, "src", "net")), map[string]string{}
	check(t, fs.WalkDir(tree, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(name) != ".go" {
			return err
		}
		text, err := fs.ReadFile(tree, name)
		files[name] = string(text)
		return err
	}))
	if len(files) < 100 {
		t.Fatalf("found only %d files under %s", len(files), root)
	}
	return files
}
