package tests

import (
	"strings"
	"testing"
	"time"
)

func TestRecordsAreScheduledAndCancelledFromTheCommandLine(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "t", "--partitions", "1")
	tomorrow := time.Now().UTC().Add(24 * time.Hour).Truncate(time.Second).Format(time.RFC3339)
	b.produce("a:1\nb:2\nb:3\n", "t", "--key-separator", ":", "--at", tomorrow, "--atomic")
	contains(t, b.run("schedule", "list", "t", "--key", "a"), "0@0  "+tomorrow+"  a")
	contains(t, b.run("topic", "describe", "t"), "Scheduled", "3 records")
	equal(t, "what can be read", b.run("consume", "t"), "")

	for want, args := range map[string][]string{
		"at most 366d":                 {"produce", "t", "--delay", "367d"},
		"one of --delay and --at":      {"produce", "t", "--delay", "1s", "--at", tomorrow},
		"one of --id, --key and --all": {"schedule", "cancel", "t"},
		"PARTITION@OFFSET":             {"schedule", "cancel", "t", "--id", "7"},
	} {
		misused := b.start(nil, args...)
		equal(t, "exit status", misused.Wait(), 2)
		contains(t, misused.Stderr.String(), want)
	}
	unanswered := b.start(nil, "schedule", "cancel", "t", "--all")
	unanswered.Fails("--yes")
	contains(t, unanswered.Stderr.String(), "This discards 3 scheduled records")
	growing := b.start(nil, "topic", "update", "t", "--partitions", "2")
	growing.Fails("--yes")
	contains(t, growing.Stderr.String(), "It has 3 scheduled records")

	contains(t, b.run("schedule", "cancel", "t", "--id", "0@1", "--output", "json"), `"cancelled":1`)
	b.start(nil, "schedule", "cancel", "t", "--id", "0@1").Fails("cancelled 0 of 1 record")
	contains(t, b.run("topic", "erase", "t", "--key", "a", "--yes", "--output", "json"), `"scheduled":1`)
	left := b.run("schedule", "list", "t", "--output", "json")
	equal(t, "the records left", strings.Count(left, "\n"), 1)
	contains(t, left, `"offset":2`, `"value":"3"`)
}
