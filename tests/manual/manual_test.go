package manual

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var repository = os.DirFS("../..")

var (
	codeBlock = regexp.MustCompile("(?ms)^ *```.*?^ *```$")
	codeSpan  = regexp.MustCompile("`([^`\n]+)`")
	link      = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInSlug = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestLinksAndAnchorsResolve(t *testing.T) {
	for _, page := range filesEndingIn(t, ".md") {
		for _, target := range linksOf(t, page) {
			file, anchor, _ := strings.Cut(target, "#")
			if !exists(file) {
				t.Errorf("%s links to %s, which does not exist", page, file)
			} else if anchor != "" && !anchorsOf(t, file)[anchor] {
				t.Errorf("%s links to %s, which has no heading #%s", page, file, anchor)
			}
		}
	}
}

func TestTheIndexListsEveryPage(t *testing.T) {
	const index = "docs/README.md"
	listed := linksOf(t, index)
	for _, page := range filesEndingIn(t, ".md") {
		if strings.HasPrefix(page, "docs/") && page != index && !slices.Contains(listed, page) {
			t.Errorf("%s does not list %s", index, page)
		}
	}
}

var (
	testName        = regexp.MustCompile(`\bTest[A-Z]\w+`)
	testDeclaration = regexp.MustCompile(`(?m)^func (Test\w+)\(`)
	sourcePath      = regexp.MustCompile(`^(bench|clients|cluster|cmd|console|consumergroup|deploy|docs|examples|gen|internal|partitions|proto|replication|server|tests|tools|transactions)/[\w./-]*$`)
)

// TestNamedFilesAndTestsExist checks the code spans that are a path from the top of the repository or a test's name.
func TestNamedFilesAndTestsExist(t *testing.T) {
	tests := map[string]bool{}
	for _, file := range filesEndingIn(t, "_test.go") {
		for _, match := range testDeclaration.FindAllStringSubmatch(read(t, file), -1) {
			tests[match[1]] = true
		}
	}
	for _, page := range filesEndingIn(t, ".md") {
		if !strings.HasPrefix(page, "docs/") && page != "README.md" && page != "CONTRIBUTING.md" {
			continue
		}
		for _, match := range codeSpan.FindAllStringSubmatch(prose(t, page), -1) {
			span := match[1]
			if sourcePath.MatchString(span) && !exists(path.Clean(span)) {
				t.Errorf("%s names %s, which does not exist", page, span)
			}
			if testName.FindString(span) == span && !tests[span] {
				t.Errorf("%s names the test %s, which does not exist", page, span)
			}
		}
	}
}

// citedFunction matches "`Type.method` in `file.go`" and "`function` in `file.go`".
var citedFunction = regexp.MustCompile("`(?:(\\w+)\\.)?(\\w+)` in `([\\w/]+\\.go)`")

func TestArchitectureCitesFunctionsInTheirFiles(t *testing.T) {
	citations := citedFunction.FindAllStringSubmatch(read(t, "docs/internals/architecture.md"), -1)
	if len(citations) == 0 {
		t.Fatal("the page cites no function")
	}
	for _, citation := range citations {
		receiver, name, file := citation[1], citation[2], citation[3]
		if receiver != "" {
			receiver = `\((\w+ )?\*?` + receiver + `(\[\w+\])?\) `
		}
		if !regexp.MustCompile(`(?m)^func ` + receiver + name + `\(`).MatchString(read(t, file)) {
			t.Errorf("there is no %s", citation[0])
		}
	}
}

// linksOf returns a page's relative links, as paths from the top of the repository with their anchors.
func linksOf(t *testing.T, page string) (targets []string) {
	for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(prose(t, page), ""), -1) {
		switch target := match[1]; {
		case strings.HasPrefix(target, "#"):
			targets = append(targets, page+target)
		case !strings.Contains(target, ":"):
			targets = append(targets, path.Join(path.Dir(page), target))
		}
	}
	return targets
}

// anchorsOf returns the anchors that GitHub gives a page's headings.
func anchorsOf(t *testing.T, page string) map[string]bool {
	anchors := map[string]bool{}
	for _, match := range heading.FindAllStringSubmatch(prose(t, page), -1) {
		slug := strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		anchor := slug
		for n := 1; anchors[anchor]; n++ {
			anchor = fmt.Sprint(slug, "-", n)
		}
		anchors[anchor] = true
	}
	return anchors
}

// filesEndingIn leaves out hidden folders, and those of dependencies, builds and test data.
func filesEndingIn(t *testing.T, suffix string) (files []string) {
	skipped := []string{"node_modules", "target", "bin", "dist", "testdata"}
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case entry.IsDir() && (strings.HasPrefix(entry.Name(), ".") || slices.Contains(skipped, entry.Name())):
			return fs.SkipDir
		case strings.HasSuffix(name, suffix):
			files = append(files, name)
		}
		return nil
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("found %d files that end in %s: %v", len(files), suffix, err)
	}
	return files
}

// prose returns a page without its code blocks.
func prose(t *testing.T, page string) string { return codeBlock.ReplaceAllString(read(t, page), "") }

func read(t *testing.T, file string) string {
	text, err := fs.ReadFile(repository, file)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func exists(file string) bool {
	_, err := fs.Stat(repository, file)
	return err == nil
}
