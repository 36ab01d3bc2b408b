package tests

import (
	"fmt"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/feature"
)

// checkCompaction checks that compaction and erasure wait for level 2, since release 1 cannot read a rewritten log.
func (u *upgrade) checkCompaction(n *node, level feature.Level) {
	u.t.Helper()
	_, updateErr := ask(u.t, n.admin.UpdateTopic, &arusv1.UpdateTopicRequest{Name: "missing", Config: &arusv1.TopicConfig{Compact: new(true)}})
	_, eraseErr := ask(u.t, n.admin.EraseKey, &arusv1.EraseKeyRequest{Name: "missing"})
	want := "there is no topic"
	if level == feature.Release1 {
		want = "needs feature level 2"
	}
	contains(u.t, fmt.Sprint(updateErr), want)
	contains(u.t, fmt.Sprint(eraseErr), want)
}

func TestRelease1sClientReadsATopicWithHoles(t *testing.T) {
	t.Parallel()
	old, b := release1(t), newBroker(t)
	b.run("topic", "create", "t", "--compact")
	b.produce("a=1\nb=1\na=2\nc=1\nd=1\n", "t", "--key-separator", "=")
	b.run("topic", "compact", "t")
	b.run("topic", "erase", "t", "--key", "d", "--yes")
	for _, flags := range [][]string{nil, {"--group", "stream"}, {"--group", "queue", "--mode", "queue"}} {
		// It ends only once it has passed the hole at the end.
		equal(t, fmt.Sprint("the values with ", flags), old.run(t, b.Addr, append([]string{"consume", "t"}, flags...)...), "1\n2\n1\n")
	}
}
