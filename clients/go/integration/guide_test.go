package integration

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var goBlock = regexp.MustCompile("(?ms)^```go\n(.*?)^```$")

// Each Go block of a guide must be in one declaration of its test file, line for line and in order. The
// declaration may have more lines, such as the checks of err that the guide leaves out.
func TestTheGuidesSnippetsAreCompiled(t *testing.T) {
	checkSnippets(t, "go-client.md", "snippets_test.go")
	checkSnippets(t, "from-rabbitmq.md", "rabbitmq_test.go")
}

func checkSnippets(t *testing.T, page, file string) {
	guide := string(must(os.ReadFile("../../../docs/guides/" + page)))
	source := string(must(os.ReadFile(file)))
	// The test's broker has a free port, and not the default one.
	source = strings.ReplaceAll(source, "brokerAddress", `"127.0.0.1:7450"`)
	declarations := strings.Split(source, "\nfunc ")

	blocks := goBlock.FindAllStringSubmatch(guide, -1)
	if len(blocks) == 0 {
		t.Fatalf("%s has no Go block", page)
	}
	for _, block := range blocks {
		for snippet := range strings.SplitSeq("\n"+strings.TrimPrefix(block[1], "import "), "\nfunc ") {
			if !slices.ContainsFunc(declarations, func(d string) bool { return hasLinesInOrder(d, snippet) }) {
				t.Errorf("%s lacks this block of %s:\n%s", file, page, block[1])
			}
		}
	}
}

// hasLinesInOrder ignores blank lines and the amount of space between words.
func hasLinesInOrder(text, lines string) bool {
	wanted := normalizedLines(lines)
	for _, line := range normalizedLines(text) {
		if len(wanted) > 0 && line == wanted[0] {
			wanted = wanted[1:]
		}
	}
	return len(wanted) == 0
}

func normalizedLines(text string) (lines []string) {
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 0 {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	return lines
}
