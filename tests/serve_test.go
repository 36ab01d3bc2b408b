package tests

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
)

// draining returns a broker that has had SIGTERM while a member holds two records.
func draining(t *testing.T) (b *broker, member stubMember, epoch uint64) {
	b = newBroker(t, "--drain-timeout", "1h")
	b.run("topic", "create", "t")
	b.produce("a\nb\n", "t")
	member = b.stub().join("g", "t")
	_, epoch = member.receive(2)
	b.Signal(syscall.SIGTERM)
	next(member, (*arusv1.Event).GetDraining)
	return b, member, epoch
}

func TestADrainWaitsForCommits(t *testing.T) {
	t.Parallel()
	b, member, epoch := draining(t)
	equal(t, "refusal", member.commit(epoch, 2), nil)
	b.Succeeds()
	equal(t, "committed", serve(t, b.Dir).stub().describeGroup("g").GetPartitions()[0].GetCommittedOffset(), 2)
}

func TestASecondSignalCutsTheDrainShort(t *testing.T) {
	t.Parallel()
	b, member, epoch := draining(t)
	equal(t, "refusal", member.commit(epoch, 1), nil)
	b.Signal(os.Interrupt)
	b.Succeeds()
	equal(t, "committed", serve(t, b.Dir).stub().describeGroup("g").GetPartitions()[0].GetCommittedOffset(), 1)
}

func TestAFlagBeatsAVariableWhichBeatsTheFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	config := "data-dir: from-file\nlog-level: error\nauto-create-topics: true\ndisk-reserve: 1MiB\n"
	check(t, os.WriteFile(filepath.Join(dir, "arus.yaml"), []byte(config), 0o600))
	cmd := testbroker.Command(t, anyPort, "serve", "--config", "arus.yaml", "--listen", anyPort, "--data-dir", "from-flag", "--output", "json")
	cmd.Dir, cmd.Env = dir, append(cmd.Env, "ARUS_DATA_DIR=from-variable", "ARUS_LOG_LEVEL=info")
	p := start(t, cmd)
	b := brokerAt(t, p, p.Await(&p.Stdout, `^\{"address":"(.+)"\}\n`)[1])

	b.produce("a\n", "made-on-demand")
	b.Terminate()
	contains(t, b.Stderr.String(), `"msg":"listening"`)
	folders, err := filepath.Glob(filepath.Join(dir, "from-*"))
	check(t, err)
	equal(t, "data folders", strings.Join(folders, " "), filepath.Join(dir, "from-flag"))
}
