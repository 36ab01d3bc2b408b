package tests

import (
	"strings"
	"testing"
)

func TestACommandsOutputIsItsReply(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	request := func(input string, flags ...string) *process {
		return b.start(strings.NewReader(input), append([]string{"request", "t"}, flags...)...)
	}
	request("x").Fails("t")
	b.run("topic", "create", "t")
	request("x").Fails("matches no group's binding")
	b.run("group", "create", "g", "--mode", "queue", "--bind", "t", "--max-attempts", "1")
	worker := b.start(nil, "consume", "--group", "g", "--reply", "--follow", "--max", "6", "--exec", `case $ARUS_RECORD_ROUTE in
		fail) echo no such price >&2; exit 3;;
		key) echo "$ARUS_RECORD_KEY";;
		*) cat;;
		esac`)

	equal(t, "a binary reply", request("\x00\xff\n\n").Succeeds(), "\x00\xff\n\n")
	equal(t, "a line", request("line\n").Succeeds(), "line\n")
	equal(t, "an empty reply", request("").Succeeds(), "")
	equal(t, "a reply as JSON", request("x", "--route", "key", "--key", "k", "--output", "json").Succeeds(), `{"value":"k","headers":[]}`+"\n")
	request("x", "--route", "fail").Fails("group g gave up on the request: exit status 3: no such price")
	request(strings.Repeat("x", 1<<20+1)).Fails("over the topic's limit")
	b.produce("not a request\n", "t")
	equal(t, "the worker's stdout", worker.Succeeds(), "")
	contains(t, worker.Stderr.String(), "the record is not a request")

	request("x", "--timeout", "500ms").Fails("no reply came within")
}
