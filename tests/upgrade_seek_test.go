package tests

import (
	"fmt"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/feature"
)

// checkSeekAndReject checks that the command line can seek at any level, and that counts and rejections wait for level 2.
func (u *upgrade) checkSeekAndReject(n *node, level feature.Level) {
	u.t.Helper()
	name := fmt.Sprint("sought-", u.jobs.poisoned, "-", n.id)
	n.run("topic", "create", name)
	n.run("group", "create", name, "--bind", name)
	n.produce("a\nb\n", name)
	moved := n.run("group", "seek", name, "--to", "latest", "--yes")
	_, err := ask(u.t, n.admin.RejectRecord, &arusv1.RejectRecordRequest{Group: name, Topic: name, Offset: new(int64(2))})
	if level == feature.Release1 {
		contains(u.t, moved, "unknown")
		contains(u.t, fmt.Sprint(err), "needs feature level 2")
		return
	}
	contains(u.t, moved, "skips 2")
	contains(u.t, fmt.Sprint(err), "no record at offset 2")
}

// checkTrim checks that a trim waits for level 2, since a coordinator of release 1 has no such call.
func (u *upgrade) checkTrim(n *node, level feature.Level) {
	u.t.Helper()
	_, err := ask(u.t, n.admin.TrimTopic, &arusv1.TrimTopicRequest{Name: "missing"})
	if level == feature.Release1 {
		contains(u.t, fmt.Sprint(err), "needs feature level 2")
		return
	}
	contains(u.t, fmt.Sprint(err), "there is no topic")
}
