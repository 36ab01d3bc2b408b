package tests

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testtool"
)

// TestDocumentedCommands runs the console blocks of each page, in order and
// against a new broker, and compares what they print with what the page shows.
func TestDocumentedCommands(t *testing.T) {
	t.Parallel()
	for _, page := range []string{
		"README.md", "docs/tutorial.md", "docs/guides/cli.md", "docs/guides/compaction.md", "docs/guides/erasing.md",
		"docs/guides/from-rabbitmq.md", "docs/guides/protocol.md", "docs/guides/queues.md",
		"docs/guides/request-reply.md", "docs/guides/scheduling.md",
	} {
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			markdown, err := os.ReadFile("../" + page)
			check(t, err)
			examples := examplesIn(string(markdown))
			if len(examples) == 0 {
				t.Fatal("the page has no examples")
			}
			if slices.ContainsFunc(examples, func(e example) bool { return strings.Contains(e.command, "curl ") }) {
				testtool.Need(t, testtool.Curl)
			}
			b, dir := newBroker(t), t.TempDir()
			for _, e := range examples {
				shell := exec.Command("sh", "-c", "exec 2>&1\n"+strings.ReplaceAll(e.command, "127.0.0.1:7450", b.Addr))
				shell.Dir, shell.Env = dir, testbroker.Environment(t, b.Addr)
				if got := start(t, shell).Succeeds(); normal(got) != normal(e.output) {
					t.Fatalf("$ %sprinted\n%s\nbut the page shows\n%s", e.command, got, e.output)
				}
			}
		})
	}
}

type example struct{ command, output string }

var consoleBlock = regexp.MustCompile("(?ms)^```console\n(.*?)^```$")

// examplesIn reads commands that begin with "$ " and go on past a final
// backslash or pipe, each followed by its output.
func examplesIn(markdown string) (examples []example) {
	for _, block := range consoleBlock.FindAllStringSubmatch(markdown, -1) {
		for line := range strings.Lines(block[1]) {
			if command, ok := strings.CutPrefix(line, "$ "); ok {
				examples = append(examples, example{command: command})
			} else if e := &examples[len(examples)-1]; strings.HasSuffix(e.command, "\\\n") || strings.HasSuffix(e.command, "|\n") {
				e.command += line
			} else {
				e.output += line
			}
		}
	}
	return examples
}

var timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+Z`)

// sizeChange depends on how a producer happened to batch its records.
var sizeChange = regexp.MustCompile(`from \d+ B to \d+ B`)

// normal drops what differs from run to run: times, a compaction's sizes, and the spacing of JSON.
func normal(output string) string {
	output = sizeChange.ReplaceAllString(timestamp.ReplaceAllString(output, "TIME"), "SIZES")
	var compact bytes.Buffer
	if json.Compact(&compact, []byte(output)) == nil {
		return compact.String()
	}
	return output
}
