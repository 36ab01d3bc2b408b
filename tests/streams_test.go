package tests

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
)

func TestLinesFlowAsTheyArrive(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "t")
	followers := []*process{b.start(nil, "consume", "t", "--follow"), b.start(nil, "consume", "t", "--follow", "--group", "g")}
	r, w := pipe(t)
	producer := b.start(r, "produce", "t", "--output", "json")
	for n := range 3 {
		fmt.Fprintln(w, n)
		producer.Await(&producer.Stdout, fmt.Sprintf(`"offset":%d\}\n`, n))
		for _, follower := range followers {
			follower.Await(&follower.Stdout, "^"+numbers(0, n+1)+"$")
		}
	}

	producer.Signal(os.Interrupt)
	producer.Fails("interrupted; 3 records stored")
	for _, follower := range followers {
		follower.Terminate()
	}
	group := b.stub().describeGroup("g").GetSummary()
	equal(t, "members", group.GetMembers(), 0)
	equal(t, "lag", group.GetLag(), 0)
}

func TestReceiptsFollowTheInput(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "t", "--partitions", "8")
	var input strings.Builder
	const lines = 10_000
	for n := range lines {
		fmt.Fprintf(&input, "%d:%d\n", n, n)
	}
	receipts := parse[record](t, b.produce(input.String(), "t", "--key-separator", ":", "--output", "json"))
	records := parse[record](t, b.run("consume", "t", "--output", "json"))
	equal(t, "receipts", len(receipts), lines)
	equal(t, "records", len(records), lines)
	for _, r := range records {
		n, err := strconv.Atoi(r.Value)
		check(t, err)
		equal(t, "receipt", receipts[n], record{Partition: r.Partition, Offset: r.Offset})
	}
}

func TestTheLargestRecordMakesTheWholeRound(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "t", "--max-record-bytes", "16MiB")
	b.run("group", "create", "g", "--bind", "t", "--max-attempts", "1")
	line := strings.Repeat("x", 16<<20) + "\n"
	b.produce(line, "t")
	b.run("consume", "--group", "g", "--exec", "exit 1")
	contains(t, b.run("dlq", "list", "g"), "xxx…")
	b.run("dlq", "redrive", "g")
	equal(t, "the record", b.run("consume", "--group", "g"), line)
}

func TestAClosedStdoutEndsConsumeQuietly(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "t")
	b.produce(numbers(0, 3), "t")
	s := b.stub()
	consume := func(stdout *os.File, flags ...string) *process {
		cmd := testbroker.Command(t, b.Addr, append([]string{"consume", "t", "--follow"}, flags...)...)
		cmd.Stdout = stdout
		return start(t, cmd)
	}

	for _, flags := range [][]string{nil, {"--group", "g"}, {"--group", "g", "--exec", "cat"}} {
		r, w := pipe(t)
		r.Close()
		p := consume(w, flags...)
		p.Succeeds()
		equal(t, "stderr", p.Stderr.String(), "")
	}
	// As under `| head`, the reader goes while a command is writing.
	r, w := pipe(t)
	p := consume(w, "--group", "g", "--exec", "yes")
	_, err := bufio.NewReader(r).ReadString('\n')
	check(t, err)
	r.Close()
	p.Succeeds()
	group := s.describeGroup("g")
	equal(t, "members", len(group.GetMembers()), 0)
	equal(t, "committed", group.GetPartitions()[0].GetCommittedOffset(), 0)
	equal(t, "failures", group.GetPartitions()[0].GetFailures(), 0)

	// With nothing more to write, it still notices.
	r, w = pipe(t)
	p = consume(w, "--group", "g")
	_, err = io.ReadFull(r, make([]byte, len(numbers(0, 3))))
	check(t, err)
	eventually(t, "all is committed", func() bool { return s.describeGroup("g").GetSummary().GetLag() == 0 })
	r.Close()
	p.Succeeds()
}

func TestASignalUsesNoAttempt(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "t")
	b.produce("quick\nslow\n", "t")
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		member := b.start(nil, "consume", "t", "--group", "g", "--exec", `grep -q quick || { echo working; sleep 600; }`)
		member.Await(&member.Stdout, "working")
		member.Signal(signal)
		member.Succeeds()
		group := b.stub().describeGroup("g")
		equal(t, "members", len(group.GetMembers()), 0)
		equal(t, "committed", group.GetPartitions()[0].GetCommittedOffset(), 1)
		equal(t, "failures", group.GetPartitions()[0].GetFailures(), 0)
	}
}

func TestARunWaitsForADeadMembersPartition(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "t")
	b.produce("a\n", "t")
	s := b.stub()
	join := joinOf("g", "t")
	join.GetJoin().MemberId, join.GetJoin().SessionTimeout = "dead", durationpb.New(time.Hour)
	dieHoldingTheRecord := func() {
		dying := b.stub()
		dying.open(join).receive(1)
		dying.conn.Close()
	}
	dieHoldingTheRecord()
	eventually(t, "the member is disconnected", func() bool { return !s.describeGroup("g").GetMembers()[0].GetConnected() })

	successor := b.start(nil, "consume", "t", "--group", "g")
	successor.Await(&successor.Stderr, "Waiting for the session timeout of member dead")
	join.GetJoin().SessionTimeout = durationpb.New(100 * time.Millisecond)
	dieHoldingTheRecord()
	equal(t, "records", successor.Succeeds(), "a\n")
}

func TestARunWaitsForARetry(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "t")
	b.run("group", "create", "g", "--bind", "t", "--backoff", "1h")
	b.produce("poison\nfine\n", "t")
	member := b.start(nil, "consume", "--group", "g", "--exec", `grep -v poison || { echo "no good" >&2; exit 1; }`)
	member.Await(&member.Stderr, "Waiting to retry offset 0 of t partition 0")
	contains(t, b.run("group", "describe", "g"), "exit status 1: no good")
	b.run("group", "seek", "g", "--to", "1", "--yes")
	equal(t, "records", member.Succeeds(), "fine\n")
}
