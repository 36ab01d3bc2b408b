package arus

import (
	"go/build"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const thisModule = "github.com/arusmq/arus"

// linkedModules are the modules that the client may import. Every user of the client downloads them.
var linkedModules = []string{
	"connectrpc.com/connect/v2",
	"github.com/klauspost/compress",
	"github.com/pierrec/lz4/v4",
	"go.opentelemetry.io/otel",
	"go.opentelemetry.io/otel/trace",
	"golang.org/x/text",
	"google.golang.org/protobuf",
}

// testModules may be imported by tests as well.
var testModules = []string{"go.uber.org/goleak", "pgregory.net/rapid"}

// In a program that imports the client, `go mod tidy` downloads what the client's packages import, and also what their
// tests import. So a test that needs a broker belongs in ./integration.
func TestTheClientAndItsTestsImportFewModules(t *testing.T) {
	linked := importWalk{t: t, allowed: linkedModules, seen: map[string]*build.Package{}}
	linked.visit("a program", thisModule+"/clients/go")
	if linked.seen[thisModule+"/internal/batch"] == nil {
		t.Fatal("the walk did not reach internal/batch, which the client imports")
	}

	tested := importWalk{t: t, allowed: slices.Concat(linkedModules, testModules), seen: map[string]*build.Package{}}
	for path, pkg := range linked.seen {
		for _, imported := range slices.Concat(pkg.TestImports, pkg.XTestImports) {
			tested.visit("the tests of "+path, imported)
		}
	}
}

// An importWalk follows imports through this module's source, and fails at the first that leaves the allowed modules.
type importWalk struct {
	t       *testing.T
	allowed []string
	seen    map[string]*build.Package // this module's packages, by import path
}

// visit checks the package at path. chain says what led to it.
func (w importWalk) visit(chain, path string) {
	chain += "\n\t-> " + path
	dir, ours := strings.CutPrefix(path, thisModule+"/")
	if !ours {
		if !isStandard(path) && !w.allows(path) {
			w.t.Fatalf("every user of the client would download another module:\n%s", chain)
		}
		return
	}
	if w.seen[path] != nil {
		return
	}
	context := build.Default
	context.UseAllFiles = true // `go mod tidy` reads the files of every platform.
	pkg, err := context.ImportDir(filepath.Join("..", "..", dir), 0)
	if err != nil {
		w.t.Fatal(err)
	}
	w.seen[path] = pkg
	for _, imported := range pkg.Imports {
		w.visit(chain, imported)
	}
}

func (w importWalk) allows(path string) bool {
	// The SDK and the exporters are modules of their own, under the path of OpenTelemetry's API.
	if strings.Contains(path, "/otel/sdk") || strings.Contains(path, "/otel/exporters") {
		return false
	}
	return slices.ContainsFunc(w.allowed, func(module string) bool { return strings.HasPrefix(path+"/", module+"/") })
}

func isStandard(path string) bool {
	first, _, _ := strings.Cut(path, "/")
	return !strings.Contains(first, ".")
}
