package tests

import (
	"regexp"
	"strings"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// hasLines fails unless each pattern matches the start of a line.
func hasLines(t testing.TB, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)^" + pattern).MatchString(text) {
			t.Errorf("no line begins with %#q in\n%s", pattern, text)
		}
	}
}

func TestCommandsShowAnOfflinePartitionAsUnknown(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	first := c.node(1)
	first.run("topic", "create", "t", "--partitions", "3", "--replicas", "1")
	lost := c.node(c.partitions("t")[0].GetReplicas()[0])
	first.produce("a\nb\n", "t", "--partition", "0")
	first.run("group", "create", "stream", "--bind", "t")
	first.run("group", "create", "queue", "--bind", "t", "--mode", "queue")
	lost.Terminate()
	c.awaitStatus("a partition is offline", func(s *arusv1.DescribeClusterResponse) bool { return s.GetOffline() == 1 })
	b := c.others(lost)[0]

	hasLines(t, b.run("topic", "describe", "t"), `0 +\? +\? +\? `, `1 +0 +0 `, `Held by +unknown in 1 offline partition`)
	contains(t, b.run("topic", "describe", "t", "--output", "json"), `"partition":0,"leader":0,"start_offset":null,"end_offset":null,"bytes":null`)
	b.declined("topic delete t", "in 2 partitions, an unknown number of records in 1 offline partition")

	hasLines(t, b.run("group", "list"), `stream +stream +t +0 +0\+\? +\? `)
	hasLines(t, b.run("group", "describe", "stream"), `Lag +an unknown number of records \(1 partition cannot be read\)`)
	hasLines(t, b.run("group", "describe", "queue"), `Ready +\d\+\?`, `Oldest +\?`)
	const unknownLag = `"end_offset":null,"lag":null,"lag_at_most":false,"lag_seconds":null`
	contains(t, b.run("group", "describe", "stream", "--output", "json"), unknownLag, `"unreadable_partitions":1`)
	contains(t, b.run("group", "describe", "queue", "--output", "json"), unknownLag, `"ready":null`)
	b.declined("group update stream --unbind t", "an unknown number of records")
	b.declined("group update queue --retains=false", "will no longer keep records", "an unknown number of records")

	b.start(nil, "consume", "t", "--group", "stream", "--follow")
	eventually(t, "the member's lag is unknown", func() bool {
		return strings.Contains(b.run("group", "describe", "stream"), ", lag an unknown number of records (1 partition cannot be read)")
	})
}

func TestCommandsLeaveATopicThatWasCreatedAgainWhileTheyAsked(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "t")
	for _, command := range []string{"topic delete t", "topic update t --partitions 2"} {
		stdin, answer := pipe(t)
		asking := b.start(stdin, strings.Fields(command)...)
		asking.Await(&asking.Stderr, `topic t\?`)
		b.run("topic", "delete", "t", "--yes")
		b.run("topic", "create", "t")
		_, err := answer.WriteString("y\n")
		check(t, err)
		asking.Fails("was deleted and made again")
		hasLines(t, b.run("topic", "list"), `t +1 `)
	}
}
