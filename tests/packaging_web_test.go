package tests

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testtool"
)

// TestThePackedWebClientWorksElsewhere compiles and runs the manual's program
// in a project that has nothing of the checkout but the tarball.
func TestThePackedWebClientWorksElsewhere(t *testing.T) {
	t.Parallel()
	testtool.Need(t, testtool.Browser)
	b, project := newBroker(t), t.TempDir()
	b.run("topic", "create", "orders")
	web, err := filepath.Abs("../clients/web")
	check(t, err)

	manual, err := os.ReadFile("../docs/guides/web-client.md")
	check(t, err)
	block := regexp.MustCompile("(?ms)^```ts\n(.*?)^```$").FindStringSubmatch(string(manual))
	if block == nil {
		t.Fatal("the manual has no program")
	}
	const documentedAddress = "127.0.0.1:7450"
	contains(t, block[1], documentedAddress)
	check(t, os.WriteFile(filepath.Join(project, "main.ts"), []byte(strings.ReplaceAll(block[1], documentedAddress, b.Addr)), 0o600))
	check(t, os.WriteFile(filepath.Join(project, "package.json"), []byte(`{"type": "module"}`), 0o600))

	// It is built already, and building again would rewrite files that a driver may be reading.
	tarball := strings.TrimSpace(runIn(t, project, nil, "npm", "pack", "--ignore-scripts", web))
	runIn(t, project, nil, "npm", "install", "--prefer-offline", "--no-audit", "--no-fund", "./"+tarball)
	runIn(t, project, nil, filepath.Join(web, "node_modules/.bin/tsc"), "--strict", "--target", "es2022", "--module", "nodenext", "main.ts")
	equal(t, "output", runIn(t, project, nil, "node", "main.js"), "stored at 0:0\nread 2 coffees\nhandled 2 coffees at attempt 1\n")
	equal(t, "committed", b.stub().describeGroup("kitchen").GetPartitions()[0].GetCommittedOffset(), 1)
}
