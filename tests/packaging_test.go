package tests

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testtool"
)

// runIn runs a program in a folder, with the binary under test on its PATH, and returns its stdout.
func runIn(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	// The user's proxy settings stay, since these programs fetch what they depend on.
	cmd.Dir, cmd.Env = dir, append(append(os.Environ(), "ARUS_BINARY="+testbroker.Binary(t)), env...)
	p := start(t, cmd)
	if p.Wait() != 0 {
		t.Fatalf("%q failed:\n%.8000s", args, &p.Stdout)
	}
	return p.Stdout.String()
}

// javaProject copies an example out of the checkout, so that it has only the installed artifacts.
func javaProject(t *testing.T, name string) string {
	testtool.Need(t, testtool.Java)
	from, to := filepath.Join("..", "examples", "java", name), t.TempDir()
	check(t, os.CopyFS(filepath.Join(to, "src"), os.DirFS(filepath.Join(from, "src"))))
	pom, err := os.ReadFile(filepath.Join(from, "pom.xml"))
	check(t, err)
	check(t, os.WriteFile(filepath.Join(to, "pom.xml"), pom, 0o600))
	return to
}

func TestTheInstalledJavaLibraryWorksElsewhere(t *testing.T) {
	t.Parallel()
	contains(t, runIn(t, javaProject(t, "orders"), nil, "mvn", "--batch-mode", "test"), "Tests run: 2, Failures: 0, Errors: 0, Skipped: 0")
}

func TestTheInstalledJavaStubsWorkAlone(t *testing.T) {
	t.Parallel()
	testtool.Need(t, testtool.Java)
	b := newBroker(t, "--auto-create-topics")
	contains(t, runIn(t, javaProject(t, "stubs-only"), nil,
		"mvn", "--batch-mode", "--quiet", "compile", "exec:java", "-Dexec.mainClass=example.stubs.Greetings", "-Dexec.args="+b.Addr), "hello\n")
	equal(t, "committed", b.stub().describeGroup("greeters").GetPartitions()[0].GetCommittedOffset(), 1)
}

const goProgram = `package main

import (
	"context"
	"fmt"
	"os"

	arus "github.com/arusmq/arus/clients/go"
)

func main() {
	client, _ := arus.NewClient(arus.Config{Servers: os.Args[1:]})
	producer, err := client.NewProducer(context.Background(), arus.ProducerConfig{Topic: "t"})
	if err != nil {
		panic(err)
	}
	fmt.Println(producer.SendSync(context.Background(), &arus.Record{Value: []byte("from afar")}))
}
`

func TestTheGoClientWorksFromAGitURL(t *testing.T) {
	testtool.Need(t, testtool.Git)
	b, repository, project := newBroker(t, "--auto-create-topics"), t.TempDir(), t.TempDir()
	// The repository has the working tree as it is now, committed or not.
	runIn(t, repository, nil, "git", "init", "--bare", "--initial-branch=main")
	git := []string{"git", "--git-dir", repository, "--work-tree", ".", "-c", "user.name=test", "-c", "user.email=test@example.com"}
	runIn(t, "..", nil, append(git, "add", "--all")...)
	runIn(t, "..", nil, append(git, "commit", "--no-gpg-sign", "--message", "The working tree")...)

	check(t, os.WriteFile(filepath.Join(project, "main.go"), []byte(goProgram), 0o600))
	env := []string{
		"GOPRIVATE=github.com/arusmq", "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://github.com/arusmq/arus",
	}
	runIn(t, project, env, "go", "mod", "init", "example.com/elsewhere")
	runIn(t, project, env, "go", "get", "github.com/arusmq/arus/clients/go@main")
	equal(t, "output", runIn(t, project, env, "go", "run", ".", b.Addr), "{t 0 0} <nil>\n")
	equal(t, "the topic", b.run("consume", "t"), "from afar\n")
}
