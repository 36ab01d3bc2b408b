package tests

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func TestAFlippedByteIsFoundAndRepaired(t *testing.T) {
	t.Parallel()
	// Start-up reads the last segment, so damage there is met sooner than damage in a sealed one.
	for name, segmentBytes := range map[string]string{"last segment": "1GiB", "sealed segment": "4KiB"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBroker(t)
			b.run("topic", "create", "t", "--partitions", "2", "--segment-bytes", segmentBytes)
			after := strings.Repeat("x", 5000) + "\n"
			for _, batch := range []string{"before\n", "doomed\n", after, after} {
				b.produce(batch, "t", "--partition", "0")
			}
			b.produce("elsewhere\n", "t", "--partition", "1")
			b.Terminate()
			offline(t, "inspect", b.Dir).Succeeds()
			segment := filepath.Join(b.Dir, "t-0", "00000000000000000000.log")
			flipByteOf(t, segment, "doomed")

			b = serve(t, b.Dir)
			equal(t, "the other partition", b.run("consume", "t", "--partition", "1"), "elsewhere\n")
			b.produce("meanwhile\n", "t", "--partition", "1")
			b.start(nil, "consume", "t", "--partition", "0").Fails(segment, "arus repair")
			member := b.start(nil, "consume", "t", "--group", "g")
			member.Fails(segment, "arus repair")
			early := strings.NewReplacer("elsewhere\n", "", "meanwhile\n", "").Replace(member.Stdout.String())
			contains(t, member.Stdout.String(), "elsewhere\n", "meanwhile\n")

			inspect := offline(t, "inspect", b.Dir)
			inspect.Fails("damage in 1 partition", "arus repair")
			contains(t, inspect.Stdout.String(), segment, "1 to 1")
			b.Terminate()
			unanswered := offline(t, "repair", b.Dir)
			unanswered.Fails("--yes")
			contains(t, unanswered.Stderr.String(), segment, "gives up 1 record")
			offline(t, "inspect", b.Dir).Fails()
			contains(t, offline(t, "repair", filepath.Dir(segment), "--yes", "--output", "json").Succeeds(),
				`"state":"repaired"`, `"lost":{"start_offset":1,"end_offset":2}`)
			contains(t, offline(t, "inspect", b.Dir).Succeeds(), "1 gap")

			b = serve(t, b.Dir)
			const notice = "Gap: offsets 1 to 1 of t partition 0"
			reader := b.start(nil, "consume", "t", "--partition", "0")
			equal(t, "what a reader gets", reader.Succeeds(), "before\n"+after+after)
			contains(t, reader.Stderr.String(), notice)
			member = b.start(nil, "consume", "t", "--group", "g")
			equal(t, "what the group got", early+member.Succeeds(), "before\n"+after+after)
			contains(t, member.Stderr.String(), notice)
			contains(t, b.produce("next\n", "t", "--partition", "0", "--output", "json"), `"offset":4`)
		})
	}
}

func flipByteOf(t *testing.T, file, text string) {
	data, err := os.ReadFile(file)
	check(t, err)
	data[bytes.Index(data, []byte(text))] ^= 1
	check(t, os.Chmod(file, 0o600)) // A sealed segment is read-only.
	check(t, os.WriteFile(file, data, 0o600))
}

func TestAGroupThatRetentionOvertakesIsTold(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "t", "--retention", "1s")
	b.run("group", "create", "g", "--bind", "t")
	b.produce("a\nb\nc\n", "t")
	s := b.stub()
	eventually(t, "retention has removed the records", func() bool {
		topic, err := call[arusv1.DescribeTopicResponse](s, "AdminService/DescribeTopic", &arusv1.DescribeTopicRequest{Name: "t"})
		check(t, err)
		return topic.GetPartitions()[0].GetStartOffset() == 3
	})
	member := b.start(nil, "consume", "--group", "g")
	equal(t, "records", member.Succeeds(), "")
	contains(t, member.Stderr.String(), "Gap: offsets 0 to 2 of t partition 0")
}
